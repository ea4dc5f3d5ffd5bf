"""The model, training and testing."""

from collections.abc import Iterator, Mapping

import torch
from datasets import Dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedModel

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def load_model(config: Mapping) -> PreTrainedModel:
    return AutoModelForSequenceClassification.from_pretrained(
        config["model-name"], num_labels=config["num-classes"]
    )


def batches(texts: Dataset, config: Mapping) -> Iterator[dict[str, torch.Tensor]]:
    tokenizer = AutoTokenizer.from_pretrained(config["model-name"])
    for rows in texts.shuffle(keep_in_memory=True).iter(16):
        tokens = tokenizer(rows["text"], padding=True, truncation=True, return_tensors="pt")
        yield {**tokens.to(DEVICE), "labels": torch.tensor(rows["label"], device=DEVICE)}


def fit(model: PreTrainedModel, texts: Dataset, config: Mapping) -> None:
    model.to(DEVICE).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=config["learning-rate"])
    for _ in range(config["local-epochs"]):
        for batch in batches(texts, config):
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()


@torch.no_grad()
def accuracy(model: PreTrainedModel, texts: Dataset, config: Mapping) -> float:
    model.to(DEVICE).eval()
    hits = [model(**batch).logits.argmax(1) == batch["labels"] for batch in batches(texts, config)]
    return torch.cat(hits).float().mean().item()
