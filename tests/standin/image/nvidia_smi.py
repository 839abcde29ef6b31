"""Answers as `nvidia-smi` does on a machine with one idle GPU.

Usage: nvidia_smi.py MODEL MEMORY_MIB [nvidia-smi's own arguments]
"""

import sys

DRIVER, CUDA = "580.82.07", "13.0"
USED_MIB, PERCENT, CELSIUS = 3, 7, 41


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
        "utilization.gpu": (PERCENT, " %"),
        "utilization.memory": (0, " %"),
        "temperature.gpu": (CELSIUS, ""),
    }
    options = {name: value for name, _, value in (word.partition("=") for word in arguments)}
    if not options:
        print(f"| NVIDIA-SMI {DRIVER}    Driver Version: {DRIVER}    CUDA Version: {CUDA}    |")
        print(f"|   0  {model}    {CELSIUS}C    {USED_MIB}MiB / {memory}MiB    {PERCENT}%    |")
        return 0
    if set(options) != {"--query-gpu", "--format"}:
        print("Invalid combination of input arguments.")
        return 2
    names, style = options["--query-gpu"].split(","), options["--format"].split(",")
    if unknown := [name for name in names if name not in fields]:
        print(f'Field "{unknown[0]}" is not a valid field to query.')
        return 2
    if "noheader" not in style:
        print(", ".join(names))
    values = (fields[name] for name in names)
    print(", ".join(f"{value}{'' if 'nounits' in style else unit}" for value, unit in values))
    return 0


sys.exit(main(*sys.argv[1:]))
