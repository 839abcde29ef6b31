"""Run in the control kernel on each connection: installs the agent and attaches it.

Arguments arrive as the execute request's metadata and the result goes back as a payload of the
reply, so that this script's text never changes.
"""


def _colab_mcp_bootstrap() -> None:
    import importlib.util
    import os
    import shutil
    import sys
    import tempfile

    if os.name == "nt":
        raise OSError("a runtime must be Linux or macOS; on Windows, start Jupyter inside WSL")
    # On a full disk many Python versions write a truncated .pyc, and can then never import the
    # module.
    sys.dont_write_bytecode = True
    shell = sys.modules["IPython"].get_ipython()
    given = shell.kernel.get_parent("shell")["metadata"]["colab_mcp"]
    # The folder's name starts with a dot, so that it survives `rm -rf /tmp/*`.
    hidden = ".colab-mcp-" + given["fingerprint"]
    # `gettempdir` skips a full disk, so first look in each folder that it may have chosen before.
    variables = [os.environ.get(name, "") for name in ("TMPDIR", "TEMP", "TMP")]
    usual = filter(None, [*variables, "/tmp", "/var/tmp", "/usr/tmp"])
    found = next((base for base in usual if os.path.isdir(os.path.join(base, hidden))), None)
    base = os.environ.get("COLAB_MCP_PRIVATE") or found or tempfile.gettempdir()
    private = os.path.join(os.path.abspath(base), hidden)
    name = given["package"]
    package = os.path.join(private, "agents", name)

    if given["claim"]:
        os.makedirs(private, mode=0o700, exist_ok=True)
    if given["files"] and os.path.isdir(private) and not os.path.isdir(package):
        os.makedirs(os.path.dirname(package), exist_ok=True)
        stage = tempfile.mkdtemp(dir=private)
        for file, source in given["files"].items():
            path = os.path.join(stage, file)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "w", encoding="utf-8") as out:
                out.write(source)
        try:
            os.rename(stage, package)
        except OSError:  # Another worker was first.
            shutil.rmtree(stage)

    answer = {"state": "missing" if os.path.isdir(private) else "replaced"}
    if os.path.isdir(package):
        if name not in sys.modules:
            # A file in the user's working directory must not shadow a module that the agent
            # imports.
            sys.path[:] = [entry for entry in sys.path if entry not in ("", os.getcwd())]
            spec = importlib.util.spec_from_file_location(name, package + "/__init__.py")
            assert spec
            sys.modules[name] = importlib.util.module_from_spec(spec)
        control = importlib.import_module(name + ".server.control")
        answer = control.attach(shell.kernel, private, given)
    shell.payload_manager.write_payload({"source": "colab_mcp", **answer})


_colab_mcp_bootstrap()
