"""The checks, in order. Each says what it found, or raises `Failed`."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common import check, expect
from . import on_runtime, relay
from .report import FALLBACK, SKIPPED, Finding
from .trial import LONG_SECONDS, SECRET, SESSION, Trial

MIB = 1 << 20
REMOTE_FOLDER = "/content/acceptance"
# From this size a file that does not compress is fetched by HTTP ranges.
RANGES_FROM_MIB = 4
# Users report losing runtimes that look idle after up to 35 minutes.
TELLING_MINUTES = 40


def account(trial: Trial) -> Finding:
    origin = trial.borrow_sign_in()
    eligible = trial.server.call("colab_capacity")["eligible"]
    return Finding(f"Colab accepts the sign-in ({origin}); eligible: {', '.join(eligible)}")


def start(trial: Trial) -> Finding:
    session = trial.allocate("colab_start", gpu=trial.options.accelerator)
    check("warning" not in session, session.get("warning"))
    machine = trial.server.call("colab_inspect")
    cards = [card["name"] for card in machine["gpu"]]
    check(cards or session["variant"] != "GPU", "the runtime sees no GPU")
    hardware = ", ".join(cards) or trial.options.accelerator
    return Finding(f"{hardware}, Python {machine['python']['version']}")


def execute(trial: Trial) -> Finding:
    server = trial.server
    server.execute("kept = 6 * 7")
    expect("a variable", server.execute("print(kept)"), "42\n")
    expect("a second kernel", server.execute("print('kept' in dir())", kernel="other"), "False\n")
    expect("a shell escape", server.execute("!echo out").strip(), "out")
    error = server.call("colab_execute", code="1 / 0", timeout=120)
    expect("a cell that raises", error["status"], "failed")
    return Finding("the keeper joins Colab's kernels; variables last; two kernels are apart")


def messages(trial: Trial) -> Finding:
    if b"drops our message type" in trial.log.read_bytes():
        return Finding("the proxy refuses the agent's message type, so it uses a comm", FALLBACK)
    return Finding("the proxy passes the agent's own message type")


def requests(trial: Trial) -> Finding:
    """Colab's library asks its web page for these, and here the keeper must answer."""
    secret = "import os; from google.colab import userdata\n"
    secret += f"value = userdata.get({SECRET!r}); print(value == os.environ[{SECRET!r}], value)"
    expect("userdata.get", trial.server.execute(secret, secrets=[SECRET]), "True [secret]\n")
    script = "from google.colab import output; output.eval_js('1')"
    run = trial.server.call("colab_execute", code=script, kernel="other", timeout=60)
    expect("a cell that needs a browser", run["status"], "failed")
    return Finding(
        "a secret arrives and is masked; a call for the browser fails, and does not hang"
    )


def ping(trial: Trial) -> Finding:
    health = trial.server.call("colab_keepalive")
    check(health["refresh_succeeded"], f"the ping failed: {health['last_error']}")
    return Finding("Colab accepts a keep-alive ping")


def sync(trial: Trial) -> Finding:
    options, folder = trial.options, trial.work / "project"
    (folder / "a folder").mkdir(parents=True)
    (folder / "a folder" / "naïve name.txt").write_bytes(b"one\r\ntwo\n")
    with (folder / "sent.bin").open("wb") as file:
        file.writelines(os.urandom(MIB) for _ in range(options.size_mib))

    push = _sync(trial, "push", folder)
    expect("the files pushed", push["files_transferred_count"], 2)
    expect("the files pushed again", _sync(trial, "push", folder)["files_transferred_count"], 0)
    argv = _argv(trial, on_runtime.answer, str(options.size_mib))
    hashes = trial.server.call("colab_run_command", argv=argv, cwd=REMOTE_FOLDER, timeout=600)
    pull = _sync(trial, "pull", folder)
    at_home = [_sha256(folder / name) for name in ("sent.bin", "made.bin")]
    expect("the runtime's own hashes", hashes["stdout"].split(), at_home)

    ways = [reply["data_transport"] for reply in (push, pull)]
    rates = [options.size_mib / reply["timings"]["total_seconds"] for reply in (push, pull)]
    detail = f"up {rates[0]:.1f} MiB/s by {ways[0]}, down {rates[1]:.1f} MiB/s by {ways[1]}"
    if options.transport == "webrtc":
        expect("the transports", ways, ["webrtc", "webrtc"])
        return Finding(f"{detail}; path {pull['webrtc']['path']}, {pull['webrtc']['lanes']} lanes")
    if options.size_mib >= RANGES_FROM_MIB and not ways[1].startswith("authenticated_files_proxy"):
        return Finding(f"{detail}, since HTTP ranges failed", FALLBACK)
    return Finding(detail)


def restart(trial: Trial) -> Finding:
    work = {"argv": _argv(trial, on_runtime.wait_at_gate), "request_id": "gate"}
    process = trial.server.call("colab_process_start", **work)["process_id"]
    begun = trial.server.call(
        "colab_process_output", process_id=process, until="before", timeout=120
    )
    expect("the process's first output", begun["data"].strip(), "before")

    trial.server.kill()
    server = trial.serve()
    expect("a repeat's id", server.call("colab_process_start", **work)["process_id"], process)
    expect("a variable", server.execute("open('gate', 'w').close(); print(kept)"), "42\n")
    _expect_success(trial, process, "before\nafter\n")
    trial.process_id = process
    return Finding("a process and a variable outlive a killed server; a repeat joins the process")


def export(trial: Trial) -> Finding:
    if trial.process_id is None:
        return Finding("there is no finished process", SKIPPED)
    folder = trial.work / "exported"
    paths = {"remote_path": "results", "local_path": str(folder)}
    done = trial.server.call(
        "colab_process_export", process_id=trial.process_id, timeout=600, **paths
    )
    check(done["exported"], f"the export failed: {done.get('error')}")
    expect("the record of starts", (folder / "starts").read_text(), "started\n")
    return Finding("the process's results are home, and show that it ran once")


def hold(trial: Trial) -> Finding:
    minutes = trial.options.hold_minutes
    if not minutes:
        return Finding("--hold-minutes is 0", SKIPPED)
    argv = _argv(trial, on_runtime.hold, str(minutes * 60))
    process = trial.server.call("colab_process_start", argv=argv)["process_id"]
    trial.close()
    time.sleep(minutes * 60)
    _expect_success(trial, process, "held\n")
    doubt = "" if minutes >= TELLING_MINUTES else f", though under {TELLING_MINUTES} proves little"
    return Finding(f"a silent process kept the runtime for {minutes:g} min with no server{doubt}")


def pause(trial: Trial) -> Finding:
    path, cells = str(trial.work / "paused.ipynb"), ["print('kept' in dir(), 6 * 7)"]
    trial.server.call("colab_create_notebook", path=path, code_cells=cells)
    done = trial.server.call(
        "colab_pause_notebook", session=SESSION, notebook_path=path, timeout=600
    )
    expect("runtime_released", done["runtime_released"], True)
    return Finding("the runtime is released, and the notebook remembered")


def resume(trial: Trial) -> Finding:
    accelerator = trial.session["accelerator"]
    trial.allocate("colab_resume_notebook", execute_notebook=True)
    expect("the accelerator", trial.session["accelerator"], accelerator)
    notebook = json.loads((trial.work / "paused.resumed.ipynb").read_bytes())
    printed = "".join("".join(output["text"]) for output in notebook["cells"][0]["outputs"])
    expect("the notebook's output", printed, "False 42\n")
    return Finding("a new runtime of the same kind ran the notebook")


def lost_answer(trial: Trial) -> Finding:
    trial.server.call("colab_stop", session=SESSION, timeout=600)
    upstream = trial.environment["COLAB_MCP_COLAB_URL"] or relay.COLAB
    with relay.running(upstream, trial.note_endpoint) as between:
        # A detached keepalive would go on using the relay after it has gone.
        trial.serve(COLAB_URL=between.url, DETACH="off")
        session = trial.allocate("colab_start", gpu="CPU")
        trial.close()
    check(between.lost_an_answer, "Colab does not find a runtime by the key of its request")
    expect("the runtimes assigned", between.assigned, [session["endpoint"]])
    return Finding("a runtime whose answer was lost is found by its key, and no second is made")


@dataclass(frozen=True)
class Phase:
    run: Callable[[Trial], Finding]
    # Whether the run ends if it fails.
    is_needed: bool = False


PHASES = {
    "account": Phase(account, is_needed=True),
    "start": Phase(start, is_needed=True),
    "execute": Phase(execute, is_needed=True),
    "messages": Phase(messages),
    "requests": Phase(requests),
    "ping": Phase(ping),
    "sync": Phase(sync),
    "restart": Phase(restart),
    "export": Phase(export),
    "hold": Phase(hold),
    "pause": Phase(pause, is_needed=True),
    "resume": Phase(resume),
    "lost-answer": Phase(lost_answer),
}


def _sync(trial: Trial, direction: str, folder: Path) -> Any:
    return trial.server.call(
        "colab_workspace_sync",
        direction=direction,
        local_folder=str(folder),
        remote_folder=REMOTE_FOLDER,
        transport=trial.options.transport,
        max_total_bytes=(2 * trial.options.size_mib + 1) * MIB,
        timeout=LONG_SECONDS,
    )


def _argv(trial: Trial, action: Callable[..., None], *arguments: str) -> list[str]:
    source = Path(on_runtime.__file__).read_text("utf-8")
    return [trial.session["python"], "-c", source, action.__name__, *arguments]


def _expect_success(trial: Trial, process: str, output: str) -> None:
    run = trial.server.call("colab_run_status", run_id=process, timeout=180)
    expect("the process's status", run["status"], "succeeded")
    page = trial.server.call("colab_process_output", process_id=process)
    expect("the process's output", page["data"], output)


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(MIB):
            digest.update(block)
    return digest.hexdigest()
