"""A keeper's entry point. Its orders arrive on stdin, as they may hold secrets."""

import json
import sys

kind, folder = sys.argv[1:]
orders = json.load(sys.stdin.buffer)
# Each kind imports only what it needs: a process keeper's start is part of a call's latency.
if kind == "process":
    from . import process_keeper

    process_keeper.keep(folder, orders)
else:
    from . import kernel_keeper

    kernel_keeper.keep(folder)
