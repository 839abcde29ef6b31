"""Runs in a kernel keeper: the process that feeds one user kernel and records its output."""
