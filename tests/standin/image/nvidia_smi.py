"""Answers as `nvidia-smi` does on a machine with one GPU.

Usage: nvidia_smi.py MODEL MEMORY_MIB [nvidia-smi's own arguments]

The GPU is idle unless a test writes the runtime's `~/.gpu-percent`. That holds a number, `[N/A]`,
or `hang` for a driver that does not answer, and is read again for each reading.
"""

import os
import sys
import time

DRIVER, CUDA = "580.82.07", "13.0"
USED_MIB, CELSIUS = 3, 41


def percent() -> str:
    while True:
        try:
            with open(os.path.expanduser("~/.gpu-percent")) as file:
                wanted = file.read().strip()
        except FileNotFoundError:
            return "0"
        # The file is empty for a moment while it is being written.
        if wanted not in ("", "hang"):
            return wanted
        time.sleep(0.05)


def main(model: str, memory: str, *arguments: str) -> int:
    # Each field's value and unit.
    fields = {
        "index": (0, ""),
        "name": (model, ""),
        "uuid": ("GPU-00000000-0000-0000-0000-000000000000", ""),
        "driver_version": (DRIVER, ""),
        "memory.total": (memory, " MiB"),
        "memory.used": (USED_MIB, " MiB"),
        "memory.free": (int(memory) - USED_MIB, " MiB"),
        "utilization.gpu": (percent(), " %"),
        "utilization.memory": (0, " %"),
        "temperature.gpu": (CELSIUS, ""),
    }
    options = {name: value for name, _, value in (word.partition("=") for word in arguments)}
    if not options:
        print(f"| NVIDIA-SMI {DRIVER}    Driver Version: {DRIVER}    CUDA Version: {CUDA}    |")
        print(f"|   0  {model}    {CELSIUS}C    {USED_MIB}MiB / {memory}MiB    {percent()}%    |")
        return 0
    if set(options) - {"--loop-ms"} != {"--query-gpu", "--format"}:
        print("Invalid combination of input arguments.")
        return 2
    names, style = options["--query-gpu"].split(","), options["--format"].split(",")
    if unknown := [name for name in names if name not in fields]:
        print(f'Field "{unknown[0]}" is not a valid field to query.')
        return 2
    if "noheader" not in style:
        print(", ".join(names))
    while True:
        values = (fields[name] for name in names)
        print(", ".join(f"{value}{'' if 'nounits' in style else unit}" for value, unit in values))
        if "--loop-ms" not in options:
            return 0
        time.sleep(int(options["--loop-ms"]) / 1000)
        fields["utilization.gpu"] = (percent(), " %")


sys.exit(main(*sys.argv[1:]))
