"""Runs in the control kernel: answers the worker's requests, and starts keepers."""
