"""A Slurm job's folder, which is made before the job and outlasts it. Each file is written once.

orders    what the node is to run; its existence shows that sbatch has been called
id        Slurm's id, from sbatch, the queue or the node
server    from the node, as the job starts: the node's name and the server's token
port      from the node, once the server listens
place     the node's address and accelerator
released  we have asked for the job's end
ended     Slurm has confirmed the job's end, or the job was never queued
"""

import os
import re
import shutil
import time
from contextlib import suppress
from typing import Any

from . import disk, slurm

# Each final Slurm job state, with the cause reported to callers and its wording in messages.
ENDINGS = {
    "TIMEOUT": ("walltime", "reached its time limit"),
    "DEADLINE": ("walltime", "reached its deadline"),
    "PREEMPTED": ("preemption", "was preempted"),
    "OUT_OF_MEMORY": ("out_of_memory", "ran out of memory"),
    "NODE_FAIL": ("node_failure", "lost a node"),
    "BOOT_FAIL": ("node_failure", "had a node that did not boot"),
    "CANCELLED": ("cancelled", "was cancelled"),
    "FAILED": ("job_failed", "failed"),
    "COMPLETED": ("job_failed", "ended, as its Jupyter server exited"),
}
FORGOTTEN = ("runtime_lost", "is no longer known to Slurm")
# Patterns in a job's log, and the final state that each implies. They help when Slurm has forgotten
# the job, or reports an out-of-memory kill as a plain failure.
LAST_WORDS = {
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO PREEMPTION": "PREEMPTED",
    "DUE TO NODE FAILURE": "NODE_FAIL",
    "[Ee]xceeded (job )?memory limit|oom.kill": "OUT_OF_MEMORY",
}
WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")
KEPT_SECONDS = 14 * 86400


class Job:
    def __init__(self, site: str, key: str) -> None:
        self.site = site
        self.key = key
        self.name = slurm.JOB_PREFIX + key
        self.folder = os.path.join(site, "jobs", key)

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def read(self, name: str) -> Any:
        return disk.read(self.path(name))

    def write(self, name: str, record: Any) -> None:
        disk.write(self.path(name), record)

    def has(self, name: str) -> bool:
        return name in disk.names(self.folder)

    def lock(self) -> Any:
        """The lock that is held while the job is submitted or cancelled."""
        return disk.locked(self.path("lock"))

    def cancel(self) -> slurm.Said:
        """Cancels the job by name, which needs no id and cannot hit a job that reused the id."""
        said = slurm.run("scancel", f"--user={os.getuid()}", f"--name={self.name}")
        job = self.read("id")
        if said.succeeded and job and slurm.renamed_state(job, self.key):
            return slurm.run("scancel", job)
        return said

    def judge(self, listing: Any) -> Any:
        """Records the job's end if that is certain, and returns its row in the squeue listing."""
        row = listing["rows"].get(self.name)
        if row and not self.has("id"):
            self.write("id", row["id"])
        job = self.read("id")
        if job is None or self.has("ended"):
            return row
        state = row["state"] if row else slurm.recorded_state(job, self.name)
        state = state or slurm.renamed_state(job, self.key)
        if state in WAITING and self.has("server") and self._is_requeued(job):
            self.cancel()
        if state in ENDINGS or (not row and slurm.is_forgotten(job, self.key)):
            # Ignore a full disk here, since the other jobs must still be listed and cancelled.
            with suppress(OSError):
                self._lose(job, state, row["reason"] if row else "None")
        return row

    def _is_requeued(self, job: str) -> bool:
        """Whether the site requeued the job despite --no-requeue. A listing may be stale."""
        return slurm.field("JobState", slurm.run("scontrol", "show", "job", job).output) in WAITING

    def _lose(self, job: str, state: str, reason: str) -> None:
        log = disk.tail(self.path("log"))
        if state not in LAST_WORDS.values():
            state = next((it for words, it in LAST_WORDS.items() if re.search(words, log)), state)
        cause, what = ENDINGS.get(state, FORGOTTEN)
        # Slurm's `reason` explains the end only of a failed job. For others it is still the reason
        # for which they waited in the queue.
        why = f" ({reason})" if state == "FAILED" and reason != "None" else ""
        if state == "FAILED" and not self.has("log"):
            why += f" and left no log; its node may not share {os.path.dirname(self.folder)}"
        self.end(cause, f"Slurm job {job} {what}{why}", log)

    def end(self, cause: str, message: str, log: str = "") -> None:
        self.write("ended", {"cause": cause, "message": message, "log_tail": log or None})
        with suppress(FileNotFoundError):
            os.remove(self.path("server"))  # Its token is of no more use.

    def runtime(self, row: Any) -> Any:
        """The details needed to connect to the job's server, or None if it is not listening."""
        if not self.has("port"):
            return None
        server, orders = self.read("server"), self.read("orders")
        if server is None or self.has("ended"):
            return None
        ends_at = row["ends_at"] if row else server["started_at"] + orders["seconds"]
        return {
            **(self.read("place") or self._locate(server)),
            "key": self.key,
            "job_id": self.read("id"),
            "port": self.read("port"),
            "token": server["token"],
            "nodes": server["nodes"],
            "seconds_left": ends_at and max(0, ends_at - time.time()),
            "root": orders["root"],
            "options": orders["options"],
            "log": self.path("log"),
        }

    def _locate(self, server: Any) -> Any:
        """Finds the node's address, since its name in Slurm need not be a host name."""
        node = slurm.run("scontrol", "show", "node", server["node"]).output
        model = re.search(r"gpu:([^:,(]*[a-zA-Z][^:,(]*):", slurm.field("Gres", node))
        place = {
            "address": slurm.field("NodeAddr", node) or server["host"],
            "accelerator": (model.group(1) if model else "GPU") if server["has_gpu"] else "CPU",
        }
        if node:
            self.write("place", place)
        return place

    def prune(self) -> None:
        with suppress(OSError):
            if time.time() - os.path.getmtime(self.path("ended")) > KEPT_SECONDS:
                shutil.rmtree(self.folder)


def every(site: str) -> "list[Job]":
    keys = disk.names(os.path.join(site, "jobs"))
    return [Job(site, key) for key in keys if re.fullmatch("[0-9a-f]{32}", key)]
