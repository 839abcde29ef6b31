"""A small BERT, and synthetic reviews to train it on."""
