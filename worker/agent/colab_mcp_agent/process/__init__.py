"""Code for the fork server, and for the supervising process (keeper) it forks for each command."""
