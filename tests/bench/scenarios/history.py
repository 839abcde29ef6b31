"""Reading the status when many runs are stored."""

import json
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from ..figures import Figure, median
from ..rig import Rig
from ..server import check
from . import scenario

RUNS = 10_000
TARGET = 0.020


@scenario
def status(rig: Rig) -> Iterator[Figure]:
    """`colab_run_status` with 10,000 runs stored, a minute apart, each with its output."""
    server = rig.warm_server()
    model = server.call("colab_execute", code="print('loss 0.1')", label="model").json["run_id"]
    ids = _multiply(next(rig.folder.rglob("store.sqlite3")), model)
    total = server.call("colab_run_status").json["total_runs"]
    check(total >= RUNS, f"only {total} runs are stored")

    questions: list[tuple[str, dict[str, Any]]] = [
        ("the overview", {}),
        ("its last page", {"offset": total - 10}),
        ("failed runs", {"status": "failed"}),
        ("runs since 12h", {"since": "12h"}),
        ("one run", {"run_id": ids[RUNS // 2]}),
        ("twenty runs", {"run_ids": ids[:: RUNS // 20]}),
    ]
    for name, arguments in questions:
        replies = [server.call("colab_run_status", **arguments) for _ in range(rig.samples)]
        check("loss 0.1" in replies[0].text, replies[0].text)
        yield median(name, [reply.seconds for reply in replies], None, TARGET)


def _multiply(store: Path, model: str) -> list[str]:
    """Stores copies of a real run: some failed, and some from other folders."""
    ids = [uuid.uuid4().hex for _ in range(RUNS)]
    folders = store.parent / "runs"
    with closing(sqlite3.connect(store, timeout=20)) as database, database:
        (record,) = database.execute("SELECT record FROM runs WHERE id = ?", [model]).fetchone()
        for number, run_id in enumerate(ids):
            run = json.loads(record) | {"id": run_id}
            for time in ("started_at", "ended_at"):
                run["state"][time] -= (RUNS - number) * 60_000
            if number % 500 == 0:
                run["state"]["status"] = "failed"
            if number % 3 == 0:
                run["project"] += "-other"
            row = [run_id, json.dumps(run)]
            database.execute("INSERT INTO runs (id, record) VALUES (?, ?)", row)
            (folders / run_id).symlink_to(model)
    return ids
