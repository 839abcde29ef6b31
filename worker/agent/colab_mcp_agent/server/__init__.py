"""Runs in the control kernel: answers the worker, and starts the processes that supervise runs."""
