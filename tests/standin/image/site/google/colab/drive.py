import os
from pathlib import Path

from . import _browser, output


def mount(mountpoint: str, force_remount: bool = False, timeout_ms: int = 120_000) -> None:
    """Makes an empty `MyDrive`. `/content` stands for this runtime's own folder."""
    folder = Path(mountpoint)
    if folder.is_relative_to("/content"):
        folder = os.environ["COLAB_MCP_ROOT"] / folder.relative_to("/content")
    if (folder / "MyDrive").exists() and not force_remount:
        print(f"Drive already mounted at {mountpoint}")
        return
    if not _browser.authorize("dfs_ephemeral", timeout_ms / 1000):
        raise ValueError("mount failed")
    (folder / "MyDrive").mkdir(parents=True, exist_ok=True)
    output.clear(wait=False, output_tags="drive-authorization")
    print(f"Mounted at {mountpoint}")
