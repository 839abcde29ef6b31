"""Runs in the fork server, and in the process keepers that it forks: one for each command."""
