"""Writes noisy pictures of ten random patterns, and their labels, to data/."""

from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)
patterns = rng.normal(size=(10, 1, 16, 16))
labels = rng.integers(10, size=4096)
images = patterns[labels] + rng.normal(scale=4, size=(len(labels), 1, 16, 16))

Path("data").mkdir(exist_ok=True)
np.save("data/images.npy", images.astype(np.float32))
np.save("data/labels.npy", labels)
print(f"Wrote {len(labels)} images to data/")
