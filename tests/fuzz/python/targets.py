"""The Python halves of the fuzz targets. Bytes travel as lists of numbers, or in hex."""

import json
import os
import tempfile
from pathlib import Path
from unittest import mock

from colab_mcp_agent.common.journal import Journal
from colab_mcp_agent.common.run import Run
from colab_mcp_agent.files import file_content
from colab_mcp_agent.files.rules import Rules
from colab_mcp_agent.files.stage import Stage
from colab_mcp_cluster import job, slurm


def skipping(rules, paths):
    """The rule that skips each path, as the runtime's scan judges it."""
    return list(map(Rules(rules).skipping, paths))


def sign(content, block):
    with tempfile.NamedTemporaryFile() as file:
        size = Path(file.name).write_bytes(bytes.fromhex(content))
        return file_content.signature(file.name, block, size // block).hex()


def receive(old, frames):
    """What a folder holds, and what was refused, after a push of these frames."""
    with tempfile.TemporaryDirectory() as root:
        Path(root, "changed").write_bytes(bytes.fromhex(old))
        stage = Stage(root, ".stage")
        for head, content in frames:
            unpacked = [file_content.unpack(bytes.fromhex(it)) for it in (head, content)]
            stage.write(json.loads(unpacked[0]), unpacked[1])
        refused = stage.publish()
        return [{path.name: path.read_bytes().hex() for path in Path(root).iterdir()}, refused]


def journal(private, secret, pieces):
    """Writes a new journal for the run `r`. A piece with no stream is a display."""
    run = Run(private, "r")
    os.makedirs(run.folder, exist_ok=True)
    for name in os.listdir(run.folder):
        os.remove(run.path(name))
    written = Journal(run, 1 << 20, [secret])
    for stream, piece in pieces:
        if stream:
            written.stream(stream, bytes(piece))
        else:
            # As from a kernel, its text may hold lone surrogates.
            text = bytes(piece).decode(errors="surrogateescape")
            written.message("display_data", {"data": {"text/plain": text}}, text)
    written.close()


def notebook(text):
    """The source of each cell as Python reads it, or None if it is not JSON."""
    try:
        whole = json.loads(text, parse_int=lambda digits: 0)
    except ValueError:
        return None
    cells = whole.get("cells") if isinstance(whole, dict) else None
    try:
        sources = ["".join(cell.get("source", "")) for cell in cells]
    except (AttributeError, TypeError):
        return []
    return [
        "".join("\ufffd" if "\ud800" <= it <= "\udfff" else it for it in source)
        for source in sources
    ]


def slurm_says(output):
    """Job 7, with the key `k`, when each of Slurm's commands prints this."""
    said = slurm.Said(True, bytes(output).decode(errors="replace"), "")
    with tempfile.TemporaryDirectory() as site, mock.patch.object(slurm, "run", return_value=said):
        ours = job.Job(site, "k")
        os.makedirs(ours.folder)
        server = {"token": "t", "node": "n", "nodes": "n", "host": "h", "has_gpu": True}
        orders = {"seconds": 60, "root": "/", "options": {}}
        records = {"id": "7", "port": 1, "server": {**server, "started_at": 0}, "orders": orders}
        for name, record in records.items():
            ours.write(name, record)
        row = ours.judge(slurm.Queue(site).since(1))
        return {"row": row, "ended": ours.read("ended"), "runtime": ours.runtime(row)}
