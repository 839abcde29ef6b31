"""Code with which both kinds of keeper measure a run, and read the scalars that it logs to files.

Only `sampler.py` and what it imports are loaded for every run. The rest is loaded once a run has
lasted a second, or has written a log.
"""
