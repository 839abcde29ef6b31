# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "tqdm"]
# ///
"""Finds the centres of four synthetic clusters with k-means."""

import argparse

import numpy as np
from tqdm import trange

CORNERS = np.array([[-3, -3], [-3, 3], [3, -3], [3, 3]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=20)
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    points = np.repeat(CORNERS, 250, axis=0) + rng.normal(size=(1000, 2))

    centres = points[::250]
    progress = trange(args.iterations)
    for _ in progress:
        distances = ((points[:, None] - centres) ** 2).sum(axis=2)
        nearest = distances.argmin(axis=1)
        centres = np.stack([points[nearest == k].mean(axis=0) for k in range(len(centres))])
        progress.set_postfix(inertia=distances.min(axis=1).mean())

    np.save("centres.npy", centres)
    print(f"Centres: {centres.round().astype(int).tolist()}")


if __name__ == "__main__":
    main()
