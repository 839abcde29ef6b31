"""The `local` provider, where no link hides what we add ourselves."""

import json
import os
import secrets
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ..figures import Figure, median
from ..rig import CHECKOUT, SESSION, Rig, wait_until
from ..server import check
from . import scenario

ENVIRONMENTS = CHECKOUT / "target/python"
# What a package installer needs to find its index.
INSTALLER_VARIABLES = ("PIP_", "UV_", "SSL_CERT_", "HTTPS_PROXY", "https_proxy", "PYENV_")


@scenario
def cell(rig: Rig) -> Iterator[Figure]:
    """`1+1` on a warm local session."""
    python = str(ENVIRONMENTS / "current/bin/python")
    rig.environment.update(COLAB_MCP_PROVIDERS="local", COLAB_MCP_PYTHON=python)
    server = rig.warm_server()
    replies = [server.call("colab_execute", code="1+1") for _ in range(5 * rig.samples)]
    for reply in replies:
        check(reply.json["outputs"][0]["data"]["text/plain"] == "2", reply.text)
    yield median("1+1 on local", [reply.seconds for reply in replies], None, 0.020)


@scenario
def datalayer(rig: Rig) -> Iterator[Figure]:
    """`1+1` through Datalayer's jupyter-mcp-server, on a Jupyter server of its own."""
    subprocess.run([CHECKOUT / "scripts/setup", "datalayer"], check=True)
    programs, token = ENVIRONMENTS / "datalayer/bin", secrets.token_hex(16)
    runtime = rig.folder / "jupyter"
    rig.environment.update(JUPYTER_TOKEN=token, JUPYTER_RUNTIME_DIR=str(runtime))
    with rig.log.open("ab") as log:
        jupyter = subprocess.Popen(
            [programs / "jupyter-lab", "--allow-root", "--no-browser", "--port=0"],
            env=rig.environment,
            cwd=rig.folder / "work",
            stdout=log,
            stderr=log,
        )
    record = runtime / f"jpserver-{jupyter.pid}.json"
    wait_until("Jupyter listens", lambda: record.exists() and record.read_text().endswith("}"))
    rig.environment["JUPYTER_URL"] = f"http://127.0.0.1:{json.loads(record.read_text())['port']}"

    server = rig.server([str(programs / "jupyter-mcp-server")])
    server.call("use_notebook", notebook_name="bench", notebook_path="bench.ipynb", mode="create")
    server.call("execute_code", code="0")
    replies = [server.call("execute_code", code="1+1") for _ in range(rig.samples)]
    for reply in replies:
        check(reply.text.strip() == "2", reply.text)
    yield median("1+1 through jupyter-mcp-server", [reply.seconds for reply in replies])


@scenario
def start(rig: Rig) -> Iterator[Figure]:
    """`colab_start` in the environment that we make, JupyterLab and all."""
    offline = {**rig.environment, "COLAB_MCP_PROVIDERS": "local"}
    rig.environment = {
        **{name: value for name, value in offline.items() if name != "HTTPS_PROXY"},
        **{name: text for name, text in os.environ.items() if name.startswith(INSTALLER_VARIABLES)},
        "PATH": os.pathsep.join([str(ENVIRONMENTS / "uv/bin"), offline["PATH"]]),
    }

    def start_and_stop() -> tuple[float, float]:
        server = rig.server()
        started = server.call("colab_start", session=SESSION, timeout=1200)
        check(Path(started.json["python"]).is_relative_to(rig.folder), started.text)
        first = server.call("colab_execute", code="6 * 7")
        check("42" in str(first.json["outputs"]), first.text)
        server.call("colab_stop")
        server.close()
        return started.seconds, first.seconds

    yield Figure("the first start, which makes it with uv", start_and_stop()[0], "s")
    rig.environment = offline
    starts, cells = zip(*(start_and_stop() for _ in range(min(rig.samples, 5))), strict=True)
    yield median("colab_start on local", starts, None, 3.0)
    yield median("the first cell, straight after it", cells)
