"""Jupyter's own view of a notebook, printed as format 4 with its lines joined.

Usage: reference.py read|execute PATH
"""

import faulthandler
import json
import re
import sys
from pathlib import Path

import nbclient
import nbformat

WIDGET_STATE = "application/vnd.jupyter.widget-state+json"
MODEL_ID = re.compile(r"[0-9a-f]{32}")
HANG_SECONDS = 80


def read(path):
    # From bytes, json detects UTF-16 and a byte-order mark.
    stored = json.loads(Path(path).read_bytes())
    # Unlike `validate`, this repairs nothing first.
    for error in nbformat.validator.iter_validate(stored):
        raise error
    ids = [cell["id"] for cell in stored.get("cells", []) if "id" in cell]
    assert len(ids) == len(set(ids)), f"repeated ids: {ids}"
    return nbformat.reads(json.dumps(stored), as_version=4)


def execute(path):
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    notebook = nbclient.NotebookClient(read(path), allow_errors=True).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = merge_adjacent_streams(cell.outputs)
    return notebook


def merge_adjacent_streams(outputs):
    """As JupyterLab does. nbclient merges none, or else also those far apart."""
    merged = []
    for output in outputs:
        if merged and output.output_type == "stream" and merged[-1].get("name") == output.name:
            merged[-1].text += output.text
        else:
            merged.append(output)
    return merged


def widgets(notebook):
    """The models that the outputs show, directly or not, in the order that they are met."""
    state = notebook.metadata.get("widgets", {}).get(WIDGET_STATE, {}).get("state", {})
    met = MODEL_ID.findall(json.dumps(notebook.cells, sort_keys=True))
    models = {}
    for model in met:
        if model in state and model not in models:
            models[model] = state[model]
            met.extend(MODEL_ID.findall(json.dumps(state[model], sort_keys=True)))
    return models


if __name__ == "__main__":
    action, path = sys.argv[1:]
    notebook = {"read": read, "execute": execute}[action](path)
    models = widgets(notebook)
    # Metadata may hold NaN, and old outputs lone surrogates, which strict JSON cannot.
    cells = [{**cell, "metadata": {}} for cell in notebook.cells]
    text = json.dumps({"cells": cells, "widgets": models}, ensure_ascii=False)
    # Each kernel makes up its own ids.
    for number, model in enumerate(models):
        text = text.replace(model, f"model-{number}")
    sys.stdout.buffer.write(text.encode(errors="replace"))
