"""Dumps the stacks of a run's Python processes, as a text that is short enough for an alert."""

from __future__ import annotations

import asyncio
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from ..common import descendants
from ..common.allocation import Allocation
from ..common.disk import Json
from ..common.kernel_folder import KernelFolder, kernel_process
from ..common.masking import Masker
from ..common.run import Run
from . import pages, py_spy
from .private_install import InstallError

MOST_BYTES, MOST_PROCESSES, MOST_NAMED, LONGEST_LINE = 2500, 16, 4, 160
# Limits on the frames shown per stack, tried in order until all the stacks fit in MOST_BYTES.
DEPTHS = (16, 10, 6, 4)
KERNEL_FILES = re.compile(r"/(ipykernel|IPython|debugpy|google/colab)/|/ipykernel_launcher\.py$")
ENTRY_POINTS = re.compile(r"/IPython/.* \S*run_code$|/multiprocessing/process\.py \S*_bootstrap$")
THREAD_START = re.compile(r"/threading\.py$")
# A thread with frames in only these files runs none of the program's own code, and is waiting.
HELPER_FILES = re.compile(
    r"/(threading|queue|selectors|socket|socketserver)\.py$"
    r"|/(asyncio|concurrent/futures|multiprocessing|tornado|zmq|tqdm|tensorboardX?)/"
    # IPython wraps its history thread with the `decorator` library, a single file or a package.
    r"|/decorator[./]"
)


async def dump(allocation: Allocation, run: Run, wait: float, secrets: list[str]) -> str | None:
    """The run's stacks, or why there are none. None while py-spy is being installed."""
    processes = await asyncio.to_thread(_python_processes, run, pages.state_of(run))
    if not processes:
        return "There are no stacks, as the run has no Python process."
    try:
        program = await py_spy.program(allocation, wait)
    except InstallError as error:
        return f"There are no stacks, as {str(error).rstrip('.')}."
    if program is None:
        return None
    return await asyncio.to_thread(_dump, program, run, processes, secrets)


def _python_processes(run: Run, state: Json) -> list[psutil.Process]:
    """The run's Python processes, oldest first, which puts a program before its workers."""
    family = []
    if state["status"] == "running" and "pid" in state:
        family = descendants.find(run.id, state["pid"], state["pid"])
    elif state["status"] == "running" and "argv" not in run.spec():
        record = KernelFolder(os.path.join(run.private, state["keeper"])).record() or {}
        if "pid" in record and (kernel := kernel_process(record)):
            with suppress(psutil.Error):
                family = [kernel, *kernel.children(recursive=True)]
    found = []
    for process in family:
        with suppress(psutil.Error):
            if "python" in os.path.basename(process.exe() or process.name()).lower():
                found.append((process.create_time(), process.pid, process))
    return [process for _, _, process in sorted(found)]


def _dump(program: str, run: Run, processes: list[psutil.Process], secrets: list[str]) -> str:
    with suppress(psutil.Error):
        environment = processes[0].environ()
        secrets += [environment.get(name, "") for name in run.spec().get("secret_names", [])]
    with ThreadPoolExecutor(MOST_PROCESSES) as pool:
        asked = processes[:MOST_PROCESSES]
        dumps = {it.pid: pool.submit(py_spy.threads, program, it.pid) for it in asked}
    results: dict[int, list[Json] | str] = {}
    for pid, pending in dumps.items():
        try:
            results[pid] = pending.result()
        except py_spy.DumpError as error:
            results[pid] = str(error)
    return describe(results, len(processes) - len(asked), Masker(secrets))


def describe(results: dict[int, list[Json] | str], unread: int, masker: Masker) -> str:
    """Formats stacks. `results` has, by pid, the threads or why they could not be read."""
    failures = [result for result in results.values() if isinstance(result, str)]
    if len(failures) == len(results):
        return f"There are no stacks, as {_line(failures[0], masker).rstrip('.')}."
    # Groups identical stacks: (is not a main thread, frames) maps to the pid of each such thread.
    stacks: dict[tuple[bool, tuple[str, ...]], list[int]] = {}
    for pid, result in results.items():
        if isinstance(result, str):
            stacks.setdefault((False, (_line(result, masker),)), []).append(pid)
            continue
        for thread in result:
            is_main = len(result) == 1 or thread.get("thread_name") == "MainThread"
            is_main = is_main or thread.get("os_thread_id") == pid
            if frames := _shown_frames(thread.get("frames") or [], is_main):
                lines = tuple(_line(_frame(frame), masker) for frame in frames)
                stacks.setdefault((not is_main, lines), []).append(pid)
    ordered = sorted(stacks.items(), key=lambda item: item[0][0])
    room = MOST_BYTES - len("\n(1000000 more stacks and 1000000 more processes are not shown)")
    for depth in DEPTHS:
        blocks = [_block(other, lines, pids, depth) for (other, lines), pids in ordered]
        if len("\n".join(blocks).encode()) <= room:
            break
    while len("\n".join(blocks).encode()) > room:
        blocks.pop()
    counts = {"stacks": len(ordered) - len(blocks), "processes": unread}
    if left_out := [f"{count} more {kind}" for kind, count in counts.items() if count]:
        blocks.append(f"({' and '.join(left_out)} are not shown)")
    return "\n".join(blocks) or "There are no stacks, as no thread is running Python code."


def _shown_frames(frames: list[Json], is_main: bool) -> list[Json]:
    own = frames
    # Drop the frames outside a cell's code, which are the kernel's machinery, and those outside a
    # forked worker's entry point, which only show what its parent was doing at the fork.
    for place, frame in enumerate(frames):
        if ENTRY_POINTS.search(f"{frame['filename']} {frame['name']}"):
            own = frames[:place]
            break
    own = [frame for frame in own if not KERNEL_FILES.search(frame["filename"])]
    if is_main:
        return own or frames[:1]
    if all(HELPER_FILES.search(it["filename"]) for it in own):
        return []
    while THREAD_START.search(own[-1]["filename"]):
        own.pop()
    return own


def _frame(frame: Json) -> str:
    path = frame["filename"]
    file = "cell" if "/ipykernel_" in path else frame.get("short_filename") or path
    return f"{frame['name']} ({file}:{frame['line']})"


def _line(text: str, masker: Masker) -> str:
    # Mask first, since a secret that truncation cuts in two would not be recognised.
    masked = " ".join(str(masker.mask(text)).split())
    return masked.encode(errors="replace")[:LONGEST_LINE].decode(errors="ignore")


def _block(is_other_thread: bool, lines: tuple[str, ...], pids: list[int], depth: int) -> str:
    distinct = list(dict.fromkeys(pids))
    named = ", ".join(map(str, distinct[:MOST_NAMED]))
    if len(distinct) > MOST_NAMED:
        named += f" and {len(distinct) - MOST_NAMED} more"
    threads = "main thread"
    if is_other_thread:
        threads = "another thread" if len(pids) == 1 else f"{len(pids)} other threads"
    shown = list(lines)
    if len(shown) > depth:
        # The outermost frame stays, as it is the likeliest to be in the user's own file.
        shown[depth - 2 : -1] = [f"... {len(shown) - depth + 1} more frames"]
    heading = f"{'Process' if len(distinct) == 1 else 'Processes'} {named}, {threads}:"
    return "\n  ".join([heading, *shown])
