"""Synthetic reviews, already tokenized, so that there is nothing to download."""

import torch
from torch.utils.data import Dataset

VOCABULARY_SIZE = 200
REVIEW_LENGTH = 32


class Reviews(Dataset):
    """The upper half of the vocabulary is praise, and a review is positive if most of it is."""

    def __init__(self, count: int, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        self.tokens = torch.randint(1, VOCABULARY_SIZE, (count, REVIEW_LENGTH), generator=generator)
        praise = (self.tokens >= VOCABULARY_SIZE // 2).sum(dim=1)
        self.labels = (praise > REVIEW_LENGTH // 2).long()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {"input_ids": self.tokens[index], "labels": self.labels[index]}
