"""Runs in a process of its own, which carries one transfer's content over WebRTC."""
