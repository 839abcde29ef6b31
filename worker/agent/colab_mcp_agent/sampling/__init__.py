"""Measures a run, and reads the scalars that it logs to files, from its supervising keeper.

Only `sampler.py` and its imports are loaded for every run. The other modules are loaded once a run
has lasted a second, or has written a TensorBoard or CSV log.
"""
