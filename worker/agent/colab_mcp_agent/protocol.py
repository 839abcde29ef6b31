"""The types of the worker's operations and of their replies.

scripts/reference generates this file from worker/crates/agent-client/operations, where each type
is explained. Import it only under `TYPE_CHECKING`, so that it costs the agent nothing.
"""

# fmt: off
# ruff: noqa: E501

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any, Callable, Literal, TypedDict, TypeVar

from typing_extensions import NotRequired

from .common.attachments import Attachments

_Arguments = TypeVar("_Arguments")
_Reply = TypeVar("_Reply")

# A reply, and the buffers that go with it.
Answer = tuple[_Reply, list[bytes]]
Handler = Callable[[_Arguments, Attachments], Awaitable[Answer[_Reply]]]


class ActiveRun(TypedDict):
    active_run_id: str
    active_run_label: NotRequired[str | None]


class AdoptKernel(TypedDict):
    kernel: str
    kernel_id: str


class AdoptedKernel(TypedDict):
    kernel_id: str
    replaced: NotRequired[str | None]


class AnswerOffers(TypedDict):
    peer: str
    offers: list[str]
    window: int
    servers: list[str]
    usernames: dict[str, str]


class AnswerRequest(TypedDict):
    run: str
    request: int
    failure: str | None


class Attributes(TypedDict):
    modes: dict[str, int]
    folder_times: dict[str, int]
    link_times: dict[str, int]
    deleted: list[str]


class BackgroundWork(TypedDict):
    program: NotRequired[str | None]


Cause = Literal["out_of_memory", "kernel_died", "kernel_restarted", "kernel_shut_down", "kernel_unreachable", "session_stopped", "never_started", "launch_failed", "runtime_io_failed", "crashed", "killed", "process_state_lost", "keeper_died", "kernel_exited", "no_reply", "runtime_lost", "walltime", "runtime_replaced", "record_unreadable", "exit_code_not_matched", "cancelled", "max_hours", "no_runtime", "setup_failed", "start_failed", "results_not_delivered"]


class Cells(TypedDict):
    kernel: str
    cells: list[str]
    stop_on_error: bool
    may_raise: list[int]
    loop: NotRequired[Loop | None]
    title: str
    cwd: str
    output_limit: int


class Cleared(TypedDict):
    kept_in_place: bool


class CredentialRequest(TypedDict):
    id: int
    kind: str


class Cursor(TypedDict):
    data: int
    events: int
    text: int
    samples: int


class DataLinked(TypedDict):
    linked: bool


class DiscardStages(TypedDict):
    paths: list[str]


class DiscardedStages(TypedDict):
    present: list[bool]


class DiskClock(TypedDict):
    at: int


class Download(TypedDict):
    name: str
    path: str
    copy: NotRequired[str | None]


class DumpStacks(TypedDict):
    run: str
    wait: float


class EndKernel(TypedDict):
    kernel: str
    id: str
    is_restart: bool


class EndedKernel(TypedDict):
    kernel_id: str
    cancelled_runs: list[str]


class Exception(TypedDict):
    ename: str
    evalue: str


class FailedCommand(TypedDict):
    command: str
    exit_code: int
    cell: int


class FileSize(TypedDict):
    size: int


class FindBackgroundWork(TypedDict):
    seconds: float


class FindUnsaved(TypedDict):
    rules: list[tuple[str, bool | None]]
    image_folders: list[str]
    page: ListPage
    since: int | None


class FlushDrive(TypedDict):
    pass


class FolderEntry(TypedDict):
    name: str
    type: str
    size: NotRequired[int | None]
    modified: NotRequired[int | None]


class FolderListing(TypedDict):
    count: int
    entries: list[FolderEntry]


class FreeCheckpointCopies(TypedDict):
    ours: str
    home: str


class FreeJournal(TypedDict):
    run: str
    copied: Cursor | None


class FreezeCheckpoint(TypedDict):
    folder: str
    ours: str
    rules: list[tuple[str, bool | None]]
    program: Program
    wait: float
    patterns: list[str]
    usual: UsualNames | None
    run: str | None
    home: str | None


class Frozen(TypedDict):
    id: NotRequired[str | None]
    links: NotRequired[dict[str, str]]
    aliases: NotRequired[dict[str, str]]
    times: NotRequired[dict[str, int]]
    attributes: NotRequired[Attributes | None]
    newest: NotRequired[str | None]
    age: NotRequired[float]
    is_guess: NotRequired[bool]
    logs: NotRequired[list[tuple[str, int, int]]]
    newer: NotRequired[list[str]]
    is_over_limit: NotRequired[bool]
    left: NotRequired[list[tuple[str, str]]]
    into_mounts: NotRequired[list[str]]
    unsettled: NotRequired[str | None]
    is_mid_save: NotRequired[bool]
    is_whole: NotRequired[bool]


class GpuUsage(TypedDict):
    percent: NotRequired[float | None]
    memory_bytes: NotRequired[int | None]
    memory_total_bytes: NotRequired[int | None]


class Inspect(TypedDict):
    tools: list[str]
    process_limit: int


class InterruptKernel(TypedDict):
    kernel: str
    id: str


class Interruption(TypedDict):
    interrupted: bool
    run_id: NotRequired[str | None]
    run_status: NotRequired[Status | None]


class JobProgram(TypedDict):
    stop_in: float | None


JournalFile = Literal["data", "events", "text", "samples"]


class JournalPiece(TypedDict):
    deflated: bool


class KernelList(TypedDict):
    kernels: list[dict[str, Any]]
    memory: dict[str, Any]
    warning: NotRequired[str | None]


class Leave(TypedDict):
    pass


class LinkData(TypedDict):
    stored: str
    folder: str | None
    version: str
    files: int | None


class ListFolder(TypedDict):
    path: str
    offset: int
    limit: int


class ListKernels(TypedDict):
    pass


class ListPage(TypedDict):
    id: str
    offset: int
    length: int


class ListSize(TypedDict):
    size: int


class Loop(TypedDict):
    key: str
    first: int
    iterations: int
    batch_size: int


class MachineReport(TypedDict):
    warnings: list[str]
    os: dict[str, Any]
    python: dict[str, Any]
    cpu: dict[str, Any]
    memory: dict[str, Any]
    disk: dict[str, Any]
    gpu: list[dict[str, Any]]
    cuda: dict[str, Any]
    packages: dict[str, Any]
    tools: dict[str, Any]
    processes: list[str]
    processes_truncated: bool


class MakeFolder(TypedDict):
    path: str


NamespaceAction = Literal["variables", "free_memory"]


class NamespaceReply(TypedDict):
    busy_with: NotRequired[ActiveRun | None]
    report: NotRequired[dict[str, Any]]


class Nothing(TypedDict):
    pass


class OpenRound(TypedDict):
    round: Round


class OurKernels(TypedDict):
    kernel_ids: list[str]


class Page(TypedDict):
    state: State
    sizes: Cursor
    lengths: Cursor
    wants_room: NotRequired[bool]
    deflated: NotRequired[bool]


class PeerAnswers(TypedDict):
    answers: list[str]


class Poll(TypedDict):
    run: str
    cursor: Cursor
    revision: int
    active_run_id: NotRequired[str | None]
    wait: float
    linger: float
    cues: list[str]
    budget: int
    fence: bool
    end: NotRequired[bool]
    quiet_samples_wait: NotRequired[bool]


class Probe(TypedDict):
    pass


class Process(TypedDict):
    argv: list[str]
    environment: dict[str, str]
    script: str | None
    venv: NotRequired[str | None]
    cwd: str
    output_limit: int
    job: NotRequired[JobProgram | None]


Program = Literal["running", "finished", "broken"]


class QueryNamespace(TypedDict):
    kernel: str
    action: NamespaceAction


class RangesRead(TypedDict):
    packed: bool


class ReadDiskClock(TypedDict):
    pass


class ReadIgnoreFiles(TypedDict):
    walk: Walk


class ReadJournal(TypedDict):
    run: str
    file: JournalFile
    offset: int
    length: int


class ReadPart(TypedDict):
    path: str
    offset: int
    limit: int


class ReadRanges(TypedDict):
    folder: str
    follows_links: bool
    least_savings: float | None


class ResetCheckpoint(TypedDict):
    folder: str
    ours: str
    rules: list[tuple[str, bool | None]] | None
    usual: UsualNames | None
    carried: list[str]


class RestoreCheckpoint(TypedDict):
    folder: str
    ours: str
    links: dict[str, str]
    times: dict[str, int]
    attributes: Attributes
    logs: list[str]
    carried: list[str]


class Round(TypedDict):
    folder: str
    stage: str
    id: str


class Sample(TypedDict):
    time: int
    text: int
    events: NotRequired[int]
    output_at: NotRequired[int | None]
    usage: NotRequired[Usage | None]
    scalars: NotRequired[list[Scalars]]


class Scalars(TypedDict):
    folder: str
    name: str
    points: str


class ScanFolder(TypedDict):
    walk: Walk
    page: ListPage
    max_files: int
    max_bytes: int
    enclose_bytes: int
    empty_folders: bool


class SendSignal(TypedDict):
    run: str
    id: str
    signal: Signal
    grace: float
    program_only: NotRequired[bool]


class SignBlocks(TypedDict):
    folder: str
    follows_links: bool


Signal = Literal["TERM", "KILL", "INT"]


class Stacks(TypedDict):
    text: NotRequired[str | None]


class StageStatus(TypedDict):
    free_bytes: int
    has_stage: bool


class StartPeer(TypedDict):
    peer: str
    fingerprint: str
    stage: str | None


class State(TypedDict):
    revision: NotRequired[int]
    status: NotRequired[Status]
    started_at: NotRequired[int | None]
    message: NotRequired[str | None]
    active_run_id: NotRequired[str | None]
    active_run_label: NotRequired[str | None]
    cells_started: NotRequired[int]
    cells_done: NotRequired[int]
    iterations_done: NotRequired[int | None]
    setup_ran: NotRequired[bool]
    memory_warning: NotRequired[str | None]
    failed_cell: NotRequired[int | None]
    exception: NotRequired[Exception | None]
    failed_commands: NotRequired[list[FailedCommand]]
    failed_command_count: NotRequired[int]
    downloads: NotRequired[list[Download]]
    downloads_left_out: NotRequired[int]
    request: NotRequired[CredentialRequest | None]
    cwd: NotRequired[str | None]
    pid: NotRequired[int | None]
    total_bytes: NotRequired[Streams]
    truncated: NotRequired[list[str]]
    dropped_bytes: NotRequired[int]
    holds_end: NotRequired[bool]
    ended_at: NotRequired[int | None]
    cause: NotRequired[Cause | None]
    exit_code: NotRequired[int | None]
    signalled: NotRequired[bool]


Status = Literal["queued", "running", "succeeded", "failed", "cancelled", "lost", "unknown"]


class StatusBefore(TypedDict):
    status: Status


class StopPeer(TypedDict):
    peer: str


class StoppedPeer(TypedDict):
    failure: NotRequired[str | None]


class Streams(TypedDict):
    stdout: int
    stderr: int


class SubmitCells(TypedDict):
    work: Cells
    poll: Poll
    copied_runs: list[str]


class SubmitProcess(TypedDict):
    work: Process
    poll: Poll
    copied_runs: list[str]


class Usage(TypedDict):
    cpu_percent: NotRequired[float | None]
    memory_bytes: NotRequired[int | None]
    memory_total_bytes: NotRequired[int | None]
    gpus: NotRequired[list[GpuUsage]]
    disk_free_bytes: NotRequired[int | None]
    disk_total_bytes: NotRequired[int | None]
    quiet_seconds: NotRequired[float]


class UsualNames(TypedDict):
    since: int
    most_bytes: int
    given: list[str]


class Walk(TypedDict):
    folder: str
    rules: list[tuple[str, bool | None]]
    image_folders: list[str]
    follows_links: bool


class WriteFrame(TypedDict):
    round: Round
    frame: int
    packed: bool
    publish: bool


class FileHandlers(TypedDict):
    sync_list: Handler[ListFolder, FolderListing]
    sync_part: Handler[ReadPart, FileSize]
    sync_make_folder: Handler[MakeFolder, Nothing]
    sync_discard: Handler[DiscardStages, DiscardedStages]
    sync_link_data: Handler[LinkData, DataLinked]
    sync_mark: Handler[ReadDiskClock, DiskClock]
    sync_flush_drive: Handler[FlushDrive, Nothing]
    sync_ignores: Handler[ReadIgnoreFiles, Nothing]
    sync_scan: Handler[ScanFolder, ListSize]
    sync_survey: Handler[FindUnsaved, ListSize]
    sync_look: Handler[OpenRound, StageStatus]
    sync_sign: Handler[SignBlocks, Nothing]
    sync_read: Handler[ReadRanges, RangesRead]
    sync_write: Handler[WriteFrame, Nothing]
    sync_freeze: Handler[FreezeCheckpoint, Frozen]
    sync_free_copies: Handler[FreeCheckpointCopies, Nothing]
    sync_reset: Handler[ResetCheckpoint, Cleared]
    sync_restore: Handler[RestoreCheckpoint, Nothing]
    sync_peer_start: Handler[StartPeer, Nothing]
    sync_peer_answer: Handler[AnswerOffers, PeerAnswers]
    sync_peer_stop: Handler[StopPeer, StoppedPeer]


class Handlers(TypedDict):
    probe: Handler[Probe, Nothing]
    inspect: Handler[Inspect, MachineReport]
    background: Handler[FindBackgroundWork, BackgroundWork]
    leave: Handler[Leave, OurKernels]
    submit_process: Handler[SubmitProcess, Page]
    submit_cells: Handler[SubmitCells, Page]
    poll: Handler[Poll, Page]
    read_journal: Handler[ReadJournal, JournalPiece]
    free_journal: Handler[FreeJournal, Nothing]
    signal: Handler[SendSignal, StatusBefore]
    stacks: Handler[DumpStacks, Stacks]
    answer_request: Handler[AnswerRequest, Nothing]
    adopt_kernel: Handler[AdoptKernel, AdoptedKernel]
    list_kernels: Handler[ListKernels, KernelList]
    query_namespace: Handler[QueryNamespace, NamespaceReply]
    interrupt_kernel: Handler[InterruptKernel, Interruption]
    end_kernel: Handler[EndKernel, EndedKernel]


Name = Literal["sync_list", "sync_part", "sync_make_folder", "sync_discard", "sync_link_data", "sync_mark", "sync_flush_drive", "sync_ignores", "sync_scan", "sync_survey", "sync_look", "sync_sign", "sync_read", "sync_write", "sync_freeze", "sync_free_copies", "sync_reset", "sync_restore", "sync_peer_start", "sync_peer_answer", "sync_peer_stop", "probe", "inspect", "background", "leave", "submit_process", "submit_cells", "poll", "read_journal", "free_journal", "signal", "stacks", "answer_request", "adopt_kernel", "list_kernels", "query_namespace", "interrupt_kernel", "end_kernel"]
