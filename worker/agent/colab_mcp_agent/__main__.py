"""The entry point of the agent's own processes: `nursery`, or `kernel FOLDER`."""

import sys

# Each imports only what it needs, as the nursery's memory is that of every process keeper.
if sys.argv[1] == "nursery":
    from . import nursery

    nursery.serve()
else:
    from . import kernel_keeper

    kernel_keeper.keep(sys.argv[2])
