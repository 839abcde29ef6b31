"""Entry point of the keepers, which supervise runs: `fork-server`, or `kernel FOLDER`."""

import sys

# Each branch imports only what it needs, as the fork server's memory is copied for every command.
if sys.argv[1] == "fork-server":
    from .process import fork_server

    fork_server.serve()
else:
    from .kernel import keeper

    keeper.keep(sys.argv[2])
