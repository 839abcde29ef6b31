"""Submits a job at most once, and waits for its server."""

import os
import re
import threading
import time
from typing import Any

from . import caller, disk, environment, slurm
from .caller import RefusalError
from .job import Job

# sbatch errors that prove that no job was queued. Any other failure may have come after queueing.
REJECTED = re.compile(r"^(sbatch: (error|unrecognized|invalid)|cannot run sbatch)", re.MULTILINE)
IN_DOUBT = re.compile("timed out|socket|transmitted|receive|send|communication", re.IGNORECASE)
# How long to look for a job that sbatch may have queued: far longer than Slurm delays a request.
DOUBT_SECONDS = 300
SLOWEST_LISTING_SECONDS = 60


def submit(home: str, code: str, job: Job, asked: Any) -> None:
    if job.has("orders") or job.has("ended"):
        return
    root = _root(home, asked)
    python = asked["python"] or environment.ensure(job.site, code, asked)
    modules = asked["options"]["modules"]
    with job.lock() as lock:
        if job.has("orders") or job.has("ended"):
            return
        caller.pause(0)
        orders = {name: asked[name] for name in ("options", "seconds", "project")}
        orders.update(root=root, store=os.path.join(home, "store"), asked_at=time.time())
        job.write("orders", orders)
        said = slurm.run(
            "sbatch",
            "--parsable",
            f"--job-name={job.name}",
            f"--chdir={code}",
            f"--output={_literal(job.path('log'))}",
            "--open-mode=append",
            "--export=ALL",
            # A requeued job would be a blank machine under the same runtime name.
            "--no-requeue",
            *asked["flags"],
            os.path.join(code, "batch.sh"),
            *modules,
            "--",
            *(python, "-B", "-m", "colab_mcp_cluster.node", job.site, job.key),
            lock=lock,
        )
        number = re.search(r"^(\d+)(;.*)?$", said.output, re.MULTILINE)
        if number:
            job.write("id", number.group(1))
            return
        job.judge(slurm.Queue(job.site).since(time.time()))
        # Slurm keeps a record even of some jobs that it rejects.
        if job.has("id") and not job.has("ended"):
            return
        if REJECTED.search(said.complaint) and not IN_DOUBT.search(said.complaint):
            job.cancel()  # In case sbatch queued the job after all, unseen in the listing.
            job.end("refused", said.complaint)
        else:
            job.write("doubt", said.complaint)


def _literal(path: str) -> str:
    """Escapes a path for a Slurm filename pattern, in which any backslash disables `%`."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _root(home: str, asked: Any) -> str:
    root: str = asked["root"] or os.path.join(home, "roots", asked["root_name"])
    if not asked["root"]:
        os.makedirs(root, 0o700, exist_ok=True)
    if not os.path.isdir(root):
        raise RefusalError("path_not_found", f"root {root} is not a folder on the cluster")
    return root


class Wait:
    """Waits for a job's server. Its start shows in the job's folder, so squeue can back off."""

    def __init__(self, job: Job) -> None:
        self._queue = slurm.Queue(job.site)
        self._job = job
        self._began = time.time()
        self._row: Any = None
        self._step = ""
        self._failure: Any = None

    def until_ready(self, limit: int) -> Any:
        """Waits for the server. `limit` counts only the seconds for which the job has run."""
        job, told, running_since = self._job, "", None
        # Poll the queue from a thread, as a busy controller may take many seconds to answer.
        threading.Thread(target=self._follow_queue, daemon=True).start()
        while not job.has("ended"):
            if self._failure:
                raise self._failure
            runtime = job.runtime(None)
            if runtime:
                return runtime
            state = self._row and self._row["state"]
            if state == "RUNNING" or (job.has("server") and state != "SUSPENDED"):
                running_since = running_since or time.monotonic()
            else:
                running_since = None
            if running_since and time.monotonic() - running_since > limit:
                message = f"Slurm job {job.read('id')} ran {limit} s and started no server"
                raise _launch_failed(message, disk.tail(job.path("log")))
            if self._step != told:
                told = self._step
                caller.tell(step=told)
            caller.pause(0.05 if running_since or time.time() - self._began < 10 else 0.25)
        ended = job.read("ended")
        if ended["cause"] == "refused":
            raise RefusalError("slurm_refused", ended["message"])
        raise _launch_failed(
            "the job ended before it was ready: " + ended["message"], ended["log_tail"]
        )

    def _follow_queue(self) -> None:
        try:
            self._step = self._describe(None)
            time.sleep(0.5)
            heard = self._began
            while True:
                self._rest(heard)
                listing = self._queue.since(heard)
                heard = listing["began"] + 0.001
                self._row = self._job.judge(listing)
                self._step = self._describe(listing["error"])
                self._settle_doubt(listing)
        except Exception as error:
            self._failure = error

    def _rest(self, heard: float) -> None:
        """Sleeps until the next squeue listing is due, or another process has made one."""
        while heard != self._began and self._queue.last()["began"] < heard:
            has_run = self._job.has("log")
            gap = 0 if has_run else min((heard - self._began) / 2, SLOWEST_LISTING_SECONDS)
            if abs(time.time() - heard) > max(gap, slurm.LISTING_GAP_SECONDS):
                return
            time.sleep(0.5)

    def _describe(self, error: "str | None") -> str:
        number, row = self._job.read("id"), self._row
        if number is None:
            doubt = self._job.read("doubt") or "it gave no answer"
            return f"looking for the job, which sbatch may have queued ({doubt})"
        if error:
            return f"Slurm job {number} is in an unknown state: {error}"
        if not row:
            return f"Slurm job {number} has been submitted"
        why = "" if row["reason"] == "None" else f" ({row['reason']})"
        return f"Slurm job {number} is {row['state'].lower()}{why}"

    def _settle_doubt(self, listing: Any) -> None:
        job = self._job
        if job.has("id") or job.has("ended") or listing["error"]:
            return
        is_overdue = listing["began"] - job.read("orders")["asked_at"] > DOUBT_SECONDS
        # A listing may miss a job that exists, so also cancel it before giving up.
        if is_overdue and job.cancel().succeeded:
            # If the job starts after all, it finds this `ended` record and exits.
            job.end("refused", f"sbatch queued no job: {job.read('doubt') or 'it did not finish'}")


def _launch_failed(message: str, log: "str | None") -> RefusalError:
    return RefusalError(
        "runtime_launch_failed", message + (f"; its log ends:\n{log}" if log else "")
    )
