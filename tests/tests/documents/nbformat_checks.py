"""Jupyter's own judgement of notebook files: CHECK FILE..."""

import json
import sys
from pathlib import Path

# jsonschema takes seconds to import this, for a check that nbformat does not use.
sys.modules["rfc3987_syntax"] = None
import nbformat  # noqa: E402


def valid(path):
    """Against the schema of its own version. `nbformat.validate` would mend the ids first."""
    notebook = json.loads(path.read_bytes())
    version = {"version": notebook["nbformat"], "version_minor": notebook["nbformat_minor"]}
    errors = list(nbformat.validator.iter_validate(notebook, **version))
    assert not errors, f"{path}: {errors[0]}"
    ids = [cell["id"] for cell in notebook.get("cells", []) if "id" in cell]
    assert len(ids) == len(set(ids)), f"{path} repeats an id"


def save(path):
    nbformat.write(nbformat.read(path, as_version=nbformat.NO_CONVERT), path)


def canonical(path):
    """Jupyter's next save would change nothing."""
    valid(path)
    ours = path.read_bytes()
    save(path)
    assert path.read_bytes() == ours, f"{ours.decode()}\nis saved by Jupyter as\n{path.read_text()}"


def downgrade(path):
    nbformat.write(nbformat.read(path, as_version=3), path)


for name in sys.argv[2:]:
    globals()[sys.argv[1]](Path(name))
