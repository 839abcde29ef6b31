"""Reports GPUs through their vendors' tools. A figure that a tool does not give is None."""

from __future__ import annotations

import csv
import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from .disk import Json

TOOL_SECONDS = 10
NVIDIA_FIELDS = (
    "index,name,memory.total,memory.free,memory.used,utilization.gpu,temperature.gpu,driver_version"
)
ROCM_OPTIONS = ["--showproductname", "--showmeminfo", "vram", "--showuse", "--showtemp"]
MIB = 1 << 20


def report() -> Json:
    """Returns `gpu`, `cuda`, and in `problems` the error of each installed tool that failed."""
    problems: list[str] = []

    def ask(*argv: str) -> str:
        if not shutil.which(argv[0]):
            return ""
        try:
            done = subprocess.run(argv, capture_output=True, timeout=TOOL_SECONDS, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            problems.append(f"{argv[0]} failed: {error}")
            return ""
        if done.returncode == 0:
            return done.stdout.decode(errors="replace")
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        problems.append(f"{argv[0]} failed: {said[:200]}")
        return ""

    with ThreadPoolExecutor() as pool:
        query = f"--query-gpu={NVIDIA_FIELDS}"
        table = pool.submit(ask, "nvidia-smi", query, "--format=csv,noheader,nounits")
        banner = pool.submit(ask, "nvidia-smi")
        rocm = pool.submit(ask, "rocm-smi", *ROCM_OPTIONS, "--showdriverversion", "--json")
    nvidia = parse_nvidia(table.result())
    version = re.search(r"CUDA (?:UMD )?Version *: *([\d.]+)", banner.result())
    cuda = {
        "version": version and version[1],
        "driver_version": nvidia[0]["driver_version"] if nvidia else None,
        "nvidia_smi": shutil.which("nvidia-smi"),
    }
    return {
        "gpu": nvidia + parse_rocm(rocm.result()),
        "cuda": cuda,
        "problems": sorted({*problems}),
    }


def parse_nvidia(table: str) -> list[Json]:
    rows = csv.reader(table.splitlines(), skipinitialspace=True)
    return [
        {
            "index": number(row[0]),
            "name": ", ".join(row[1:-6]),
            "vram_total_mib": number(row[-6]),
            "vram_free_mib": number(row[-5]),
            "vram_used_mib": number(row[-4]),
            "utilization_percent": number(row[-3]),
            "temperature_celsius": number(row[-2]),
            "driver_version": row[-1].strip(),
        }
        for row in rows
        if len(row) > NVIDIA_FIELDS.count(",")
    ]


def parse_rocm(text: str) -> list[Json]:
    try:
        # Warnings may come before the JSON.
        cards = json.JSONDecoder().raw_decode(text[text.index("{") :])[0]
    except ValueError:
        return []
    driver = _field(cards.get("system", {}), "driver version")
    gpus = []
    for name, card in cards.items():
        if not name.startswith("card"):
            continue
        total = number(_field(card, "vram total memory"), MIB)
        used = number(_field(card, "vram total used memory"), MIB)
        gpus.append(
            {
                "index": number(name[len("card") :]),
                "name": _field(card, "card series") or _field(card, "card model"),
                "vram_total_mib": total,
                "vram_free_mib": None if total is None or used is None else total - used,
                "vram_used_mib": used,
                "utilization_percent": number(_field(card, "gpu use")),
                "temperature_celsius": number(_field(card, "temperature")),
                "driver_version": driver,
            }
        )
    return gpus


def _field(card: Json, start: str) -> str | None:
    """Finds a value by its key's prefix, as ROCm's releases differ in keys' case and endings."""
    values = (value for key, value in card.items() if key.lower().startswith(start))
    return next((str(value) for value in values if value != "N/A"), None)


def number(text: str | None, unit: int = 1) -> int | None:
    try:
        return round(float(text or "") / unit)
    except ValueError:
        return None
