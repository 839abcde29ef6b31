"""The model. To fine-tune a real one, load it here with `from_pretrained`."""

from transformers import BertConfig, BertForSequenceClassification

from .data import REVIEW_LENGTH, VOCABULARY_SIZE


def build_model() -> BertForSequenceClassification:
    config = BertConfig(
        vocab_size=VOCABULARY_SIZE,
        max_position_embeddings=REVIEW_LENGTH,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_labels=2,
    )
    return BertForSequenceClassification(config)
