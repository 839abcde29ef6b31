"""Colab's kernel, whose shell runs `!commands` in its own way."""

import re
import sys
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.zmqshell import ZMQInteractiveShell
from IPython.utils.text import LSString, SList
from traitlets import Type

from . import _system_commands

CAPTURE = re.compile(r"^( *\w+ *= *)!(.*)")


def _spell_out_captures(lines: list[str]) -> list[str]:
    """IPython 7 no longer recognises `x = !command` with the tokenizer of Python 3.12."""

    def spelled(found: re.Match[str]) -> str:
        return f"{found[1]}get_ipython().getoutput({found[2]!r})"

    return [CAPTURE.sub(spelled, line) for line in lines]


class Shell(ZMQInteractiveShell):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.input_transformers_cleanup.append(_spell_out_captures)

    def system(self, cmd: str) -> None:
        result = self._run(self.var_expand(cmd, depth=1), is_captured=False)
        self.user_ns["_exit_code"] = result.returncode

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        printed = self._run(self.var_expand(cmd, depth=depth + 1), is_captured=True).output
        return SList(printed.splitlines()) if split else LSString(printed)

    def _run(self, command: str, is_captured: bool) -> _system_commands.ShellResult:
        result = _system_commands._run_command(command, clear_streamed_output=is_captured)
        if command.split()[:2] == ["pip", "install"]:
            self._warn_of_imported_packages(result.output)
        return result

    def _warn_of_imported_packages(self, printed: str) -> None:
        """The page shows this as a warning, with a button that restarts the kernel."""
        installed = " ".join(re.findall(r"Successfully installed (.*)", printed)).split()
        names = [release.rpartition("-")[0] for release in installed]
        if imported := [name for name in names if name in sys.modules]:
            warning = {"pip_warning": {"packages": imported}, "id": "0" * 32}
            self.display_pub.publish({"application/vnd.colab-display-data+json": warning})


class Kernel(IPythonKernel):
    shell_class = Type(Shell)
