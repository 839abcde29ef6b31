"""The entry point of the keepers' processes: `fork-server`, or `kernel FOLDER`."""

import sys

# Each branch imports only what it needs, as every process keeper is a copy of the fork server.
if sys.argv[1] == "fork-server":
    from .process import fork_server

    fork_server.serve()
else:
    from .kernel import keeper

    keeper.keep(sys.argv[2])
