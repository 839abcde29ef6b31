"""Drive as a folder. As on Colab, writes reach the account only when they are flushed."""

import os
import shutil
from pathlib import Path

from . import _browser, output

# A mounted Drive has this beside `MyDrive`.
MARK = ".shortcut-targets-by-id"


def mount(mountpoint: str, force_remount: bool = False, timeout_ms: int = 120_000) -> None:
    """Makes an empty `MyDrive`. `/content` stands for this runtime's own folder."""
    folder = Path(mountpoint)
    if folder.is_relative_to("/content"):
        folder = os.environ["COLAB_MCP_ROOT"] / folder.relative_to("/content")
    if (folder / MARK).exists() and not force_remount:
        print(f"Drive already mounted at {mountpoint}")
        return
    if not _browser.authorize("dfs_ephemeral", timeout_ms / 1000):
        raise ValueError("mount failed")
    for name in ("MyDrive", MARK):
        (folder / name).mkdir(parents=True, exist_ok=True)
    output.clear(wait=False, output_tags="drive-authorization")
    print(f"Mounted at {mountpoint}")


def flush_and_unmount(timeout_ms: int = 86_400_000) -> None:
    """Uploads to a folder beside the machine's, which outlasts it."""
    root = Path(os.environ["COLAB_MCP_ROOT"])
    if not (root / "drive" / MARK).exists():
        print("Drive not mounted, so nothing to flush and unmount.")
        return
    uploaded = root.parent.with_suffix(".drive")
    try:
        shutil.copytree(root / "drive" / "MyDrive", uploaded, dirs_exist_ok=True)
    except OSError:
        raise ValueError("flush_and_unmount failed") from None
    shutil.rmtree(root / "drive")
