"""A keeper's entry point. Its orders arrive on stdin, as they may hold secrets."""

import json
import sys

orders = json.load(sys.stdin.buffer)
# Each kind imports only what it needs: a process keeper's start is part of a call's latency.
if sys.argv[1] == "process":
    from .process_keeper import keep
else:
    from .kernel_keeper import keep
keep(sys.argv[2], orders)
