"""Runs in the user's kernel before and after a run, to set its folder, secrets and hooks.

The script has its own namespace, and its arguments are the request's metadata. It may not import
the agent, as the kernel can be another interpreter. Its state is kept in the kernel, which outlives
any process that supervises it (keeper).
"""

import functools
import importlib
import io
import os
import shlex
import sys
from contextlib import suppress
from typing import Any

POSIX_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
# With these settings a read of /dev/tty, as for a password, finds end-of-file at once.
NO_TYPIST = "stty -icanon min 0 time 0 2>/dev/null; exec </dev/null; "
NO_DEBUGGER = "[colab-mcp: breakpoint() was skipped, as nobody can type to a debugger in a run]"


def guard(shell: Any) -> None:
    """Installs hooks so that a cell that forks or shuts down cannot leave the kernel hanging."""
    own_pid = os.getpid()

    def end_fork(result: Any) -> None:
        # If the cell forked, the child exits here. It shares the kernel's event loop, and would
        # otherwise receive messages that are meant for the real kernel.
        if os.getpid() != own_pid:
            error = result.error_in_exec
            code = error.code if isinstance(error, SystemExit) else int(error is not None)
            try:
                sys.stdout.flush()
                sys.stderr.flush()
            finally:
                os._exit(code if isinstance(code, int) else int(code is not None))

    def announce_exit(change: Any) -> None:
        # Report the exit in the cell's reply. `exit()` does that itself, but `kernel.do_shutdown()`
        # does not.
        if change["new"]:
            shell.payload_manager.write_payload({"source": "ask_exit", "keepkernel": False})

    shell.events.register("post_run_cell", end_fork)
    shell.observe(announce_exit, "exit_now")


def guard_streams(shell: Any) -> None:
    """Protects stdout and stderr, as a kernel cannot print or reply once they are closed."""
    streams = {"stdout": sys.stdout, "stderr": sys.stderr}
    for stream in streams.values():
        if hasattr(stream, "pub_thread"):
            vars(stream)["close"] = stream.flush

    def restore() -> None:
        for name, stream in streams.items():
            left = getattr(sys, name, None)
            # Repair a stream that is None or a closed StringIO. A closed real file makes the kernel
            # drop its reply, which the supervising process notices and repairs, but these two cases
            # do not.
            if left is None or (isinstance(left, io.StringIO) and left.closed):
                setattr(sys, name, stream)

    shell.events.register("post_execute", restore)


def guard_commands() -> None:
    """Makes prompts in a `!command` read end-of-file, as nobody types on its terminal."""
    module: Any = sys.modules.get("ipykernel.zmqshell")
    usual: Any = getattr(getattr(module, "system", None), "__self__", None)
    if usual is None:
        return
    plain = type("PlainShell", (type(usual),), {"sh": "/bin/sh"})()

    def system(command: str) -> Any:
        # Use the user's shell directly if it is POSIX, because /bin/sh drops bash's exported
        # functions.
        if os.path.basename(usual.sh) in POSIX_SHELLS:
            return usual.system(NO_TYPIST + command)
        return plain.system(NO_TYPIST + shlex.join(["exec", usual.sh, "-c", command]))

    module.system = system


def report_failed_commands(shell: Any) -> None:
    """Makes a cell's reply list its failed `!command`s, which raise no exception.

    It wraps low-level functions, as the shell's own methods count stack frames to expand `{names}`.
    """

    def report(command: object, status: object) -> None:
        if isinstance(status, int) and status != 0:
            failure = {"source": "colab_mcp_command", "command": str(command), "exit_code": status}
            shell.payload_manager.write_payload(failure, single=False)

    # Wraps IPython's `!command`, which also runs %pip and aliases such as %ls.
    def system(usual: Any, command: str) -> Any:
        status = usual(command)
        # Recover the exit status: IPython turns any above 128 into a negative signal number, though
        # there are only 64 signals.
        report(command, 128 - status if status and status < -64 else status)
        return status

    # Wraps IPython's `x = !command`, which discards the exit status.
    def process_handler(usual: Any, command: Any, callback: Any, *rest: Any, **named: Any) -> Any:
        def communicate(process: Any) -> Any:
            output = callback(process)
            report(command, process.returncode)
            return output

        return usual(command, communicate, *rest, **named)

    # Wraps the function through which Colab runs both `!command` and `x = !command`.
    def run_command(usual: Any, command: str, *rest: Any, **named: Any) -> Any:
        result = usual(command, *rest, **named)
        report(command, getattr(result, "returncode", None))
        return result

    wrap("ipykernel.zmqshell", "system", system)
    wrap("IPython.utils._process_common", "process_handler", process_handler)
    wrap("google.colab._system_commands", "_run_command", run_command)


def report_downloads(shell: Any, kept: dict[str, Any]) -> None:
    """Makes Colab's `files.download()` ask colab-mcp, and not a browser, to fetch the file."""

    def download(usual: Any, filename: Any) -> Any:
        sender = shell.kernel.get_parent("shell").get("header", {}).get("session")
        # Use Colab's own function if a browser that shares this kernel sent the cell, or if the
        # file is missing, as Colab's error for that is the right one.
        if sender != kept["keeper"] or not os.path.exists(filename):
            return usual(filename)
        wanted = {"source": "colab_mcp_download", "path": os.path.abspath(os.fsdecode(filename))}
        shell.payload_manager.write_payload(wanted, single=False)
        return None

    if "google.colab" in sys.modules:
        with suppress(ImportError):
            importlib.import_module("google.colab.files")
    wrap("google.colab.files", "download", download)


def wrap(module_name: str, name: str, wrapper: Any) -> None:
    """Wraps a module's function, if it is loaded. `wrapper` gets the original as first argument."""
    module = sys.modules.get(module_name)
    if usual := getattr(module, name, None):
        setattr(module, name, functools.wraps(usual)(functools.partial(wrapper, usual)))


def explain_breakpoints(shell: Any) -> None:
    """Makes `breakpoint()` say that it was skipped, which ipykernel's own hook does silently."""
    usual = sys.breakpointhook

    def hook(*arguments: Any, **keywords: Any) -> Any:
        if getattr(shell.kernel, "_allow_stdin", False) or os.environ.get("PYTHONBREAKPOINT"):
            return usual(*arguments, **keywords)
        return print(NO_DEBUGGER, file=sys.stderr)

    sys.breakpointhook = hook


def has_folder() -> bool:
    """Whether the current folder still exists."""
    try:
        return os.path.samefile(os.getcwd(), os.curdir)
    except OSError:
        return False


def main() -> None:
    shell = sys.modules["IPython"].get_ipython()
    given = shell.kernel.get_parent("shell")["metadata"]["colab_mcp"]
    first: dict[str, Any] = {
        "stdout": sys.stdout,
        "stderr": sys.stderr,
        "shadowed": {},
        "secrets": set(),
    }
    kept = vars(shell.kernel).setdefault("_colab_mcp", first)
    kept["keeper"] = shell.kernel.get_parent("shell")["header"]["session"]
    if kept is first:
        guard(shell)
        guard_streams(shell)
        guard_commands()
        report_failed_commands(shell)
        report_downloads(shell, kept)
        explain_breakpoints(shell)
        # Drop the pause before each reply. Only clients that do not wait for `idle` need it.
        shell.kernel._execute_sleep = 0

    for name in ("stdout", "stderr"):
        try:
            getattr(sys, name).flush()
        except Exception:  # The kernel cannot finish any request with such a stream.
            setattr(sys, name, kept[name])

    for name, value in kept["shadowed"].items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    kept["shadowed"] = {name: os.environ.get(name) for name in given["secrets"]}
    kept["secrets"].update(given["secrets"].values())
    os.environ.update(given["secrets"])
    # Without this variable, a prompt in a `!command` on Colab would wait for input from a browser.
    os.environ.setdefault("COLAB_DISABLE_STDIN_FOR_SHELL_MAGICS", "1")

    # Keep any working directory that earlier cells chose, unless it has been deleted.
    lost_folder = False
    if given["cwd"]:
        is_started = kept.get("start_folder") == given["cwd"]
        lost_folder = is_started and not has_folder()
        if lost_folder or not is_started:
            os.chdir(given["cwd"])
            kept["start_folder"] = given["cwd"]
            # Add the folder to IPython's directory history, which `%cd -` uses.
            shell.user_ns.get("_dh", []).append(given["cwd"])
    history_thread = getattr(shell.history_manager, "save_thread", None)
    answer = {
        "source": "colab_mcp",
        "pid": os.getpid(),
        # All secrets so far, as a variable can hold one long after the run that was given it.
        "masked": sorted(kept["secrets"]),
        "start_folder": kept.get("start_folder"),
        "lost_folder": lost_folder,
        # It writes to a file for every cell, which the keeper must not take for the cell's doing.
        "history_thread": getattr(history_thread, "native_id", None),
    }
    shell.payload_manager.write_payload(answer)


main()
