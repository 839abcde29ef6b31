"""Slurm's commands, and the one listing of the queue that all our processes share."""

import os
import re
import subprocess
import time
from contextlib import suppress
from typing import Any, NamedTuple

from . import disk
from .caller import RefusalError

JOB_PREFIX = "colab-mcp-"
LISTING_GAP_SECONDS = 2.0
COMMAND_SECONDS = 60
# Variables to remove, as they would filter Slurm's listings or alter our job. SBATCH_ACCOUNT and
# the like are kept, as the user's defaults.
STEERING = re.compile(
    "SQUEUE_|SCANCEL_|SACCT_|SINFO_"
    "|SBATCH_(ARRAY_INX|WAIT|GRES|GPUS|CPUS_PER_GPU|TRES_PER_TASK|MEM_|ERROR|SIGNAL)"
)
CONNECTION = re.compile("SLURM_(CONF|JWT|CLUSTERS)")


class Said(NamedTuple):
    succeeded: bool
    output: str
    complaint: str


def environment() -> "dict[str, str]":
    def is_kept(name: str) -> bool:
        # colab-mcp may itself run in a Slurm job, whose resources the new job must not inherit.
        is_outer = "SLURM_JOB_ID" in os.environ and name.startswith(("SLURM_", "SRUN_"))
        return bool(CONNECTION.match(name)) or not (is_outer or STEERING.match(name))

    kept = {name: value for name, value in os.environ.items() if is_kept(name)}
    # Only sbatch reads SBATCH_CLUSTERS, so the other commands would look for the job on the wrong
    # cluster.
    if kept.get("SBATCH_CLUSTERS"):
        kept["SLURM_CLUSTERS"] = kept["SBATCH_CLUSTERS"]
    return kept


def run(*argv: str, lock: "int | None" = None, **variables: str) -> Said:
    try:
        child = subprocess.Popen(
            argv,
            env={**environment(), **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[] if lock is None else [lock],
        )
    except OSError as error:
        return Said(False, "", f"cannot run {argv[0]}: {error.strerror}")
    try:
        output, complaint = child.communicate(timeout=COMMAND_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        return Said(False, "", f"{argv[0]} timed out")
    words = complaint.decode(errors="replace").strip() or f"{argv[0]} exited {child.returncode}"
    return Said(child.returncode == 0, output.decode(errors="replace"), words[-disk.TAIL_BYTES :])


def ask(*argv: str) -> str:
    said = run(*argv)
    if not said.succeeded:
        raise RefusalError("provider_unreachable", said.complaint)
    return said.output


def field(name: str, text: str) -> str:
    """A value in what `scontrol show` prints."""
    found = re.search(rf"(?:^|\s){name} *= *(\S+)", text)
    return found.group(1) if found else ""


class Queue:
    """A shared cache of squeue. A listing has `began`, `ended`, `error`, and `rows` by job name."""

    def __init__(self, site: str) -> None:
        self._path = os.path.join(site, "queue.json")

    def last(self) -> Any:
        listing = None
        with suppress(ValueError):  # A crash of the login node may leave the file empty.
            listing = disk.read(self._path)
        return listing or {"began": 0, "ended": 0, "rows": {}, "error": None}

    def since(self, moment: float) -> Any:
        """Returns a listing begun at or after `moment`, running squeue if the cache is older."""
        with disk.locked(self._path + ".lock"):
            last = self.last()
            # Do not reuse a listing dated in the future: it was made before the clock was set back.
            if moment <= last["began"] <= time.time() + LISTING_GAP_SECONDS:
                return last
            wait = last["ended"] + LISTING_GAP_SECONDS - time.time()
            time.sleep(min(max(wait, 0), LISTING_GAP_SECONDS))
            # Record the attempt first, so that it counts towards the rate limit even if this
            # process dies while waiting for squeue. It is dated ahead, as squeue starts later than
            # now: the next process then waits a whole gap from when it finds the record.
            try:
                disk.write(self._path, {**last, "ended": time.time() + LISTING_GAP_SECONDS})
            except OSError:
                # A release needs a listing, so on a full disk just wait out the rate limit instead.
                time.sleep(LISTING_GAP_SECONDS)
            listing = _list()
            with suppress(OSError):
                disk.write(self._path, listing)
            return listing


def _list() -> Any:
    began = time.time()
    whose = ("--all", "--states=all", f"--user={os.getuid()}")
    said = run("squeue", "--noheader", *whose, "--format=%j|%i|%T|%e|%r", SLURM_TIME_FORMAT="%s")
    rows = {}
    for line in said.output.split("\n"):
        if line.startswith(JOB_PREFIX) and line.count("|") >= 4:
            name, job, state, end, reason = line.split("|", 4)
            ends_at = int(end) if re.fullmatch("[0-9]{1,18}", end) else None
            rows[name] = {"id": job, "state": state, "ends_at": ends_at, "reason": reason}
    error = None if said.succeeded else said.complaint
    return {"began": began, "ended": time.time(), "rows": rows, "error": error}


def recorded_state(job: str, name: str) -> str:
    """The job's state in Slurm's accounting, or failing that in its completion log."""
    for source in ("--allocations", "--completion"):
        columns = ("--noheader", "--parsable2", "--format=JobName,State")
        said = run("sacct", source, f"--jobs={job}", *columns)
        for line in reversed(said.output.split("\n")):
            if line.startswith(name + "|"):
                return line[len(name) + 1 :].split(" ")[0]  # As in "CANCELLED by 1000".
    return ""


def renamed_state(job: str, key: str) -> str:
    """The job's state if it has been renamed, or "". Its log's path still shows our key."""
    shown = run("scontrol", "show", "job", job).output
    is_renamed = key in shown and field("JobName", shown) != JOB_PREFIX + key
    return field("JobState", shown) if is_renamed else ""


def is_forgotten(job: str, key: str) -> bool:
    """Whether Slurm reports the job id as invalid, or has given the id to another job."""
    said = run("scontrol", "show", "job", job)
    if said.succeeded:
        return bool(field("JobName", said.output)) and key not in said.output
    return "Invalid job id" in said.complaint
