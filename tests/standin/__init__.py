"""A stand-in for Colab: Google's side is imitated, the runtimes are real Jupyter servers."""
