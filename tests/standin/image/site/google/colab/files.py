import json
import os
from typing import Any

from IPython.display import Javascript, display

from . import output


def download(filename: str) -> None:
    """Only shows a script, with which a browser would fetch the file."""
    if not os.path.exists(filename):
        raise FileNotFoundError(f"there is no file {filename}")
    display(Javascript(f"download({json.dumps(os.path.basename(filename))})"))


def upload() -> Any:
    return output.eval_js("pickFiles()")
