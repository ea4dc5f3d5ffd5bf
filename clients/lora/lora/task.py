"""The model, its adapter, and training on responses."""

from collections.abc import Iterator, Mapping

import torch
from datasets import Dataset
from flwr.app import ArrayRecord
from peft import (
    LoraConfig,
    PeftModel,
    get_peft_model,
    get_peft_model_state_dict,
    set_peft_model_state_dict,
)
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
MOST_TOKENS = 128  # of a prompt, and of a response
IGNORED = -100


def load_model(config: Mapping, adapter: ArrayRecord | None = None) -> PeftModel:
    lora = LoraConfig(r=config["rank"], target_modules="all-linear", task_type="CAUSAL_LM")
    base = AutoModelForCausalLM.from_pretrained(config["model-name"], dtype=config["dtype"])
    model = get_peft_model(base, lora)
    if adapter:
        set_peft_model_state_dict(model, adapter.to_torch_state_dict())
    return model.to(DEVICE)


def adapter_of(model: PeftModel) -> ArrayRecord:
    return ArrayRecord(get_peft_model_state_dict(model, save_embedding_layers=False))


def batches(exchanges: Dataset, config: Mapping) -> Iterator[Mapping[str, torch.Tensor]]:
    """Yield each prompt followed by its response, on which alone the loss falls."""
    tokenizer = AutoTokenizer.from_pretrained(config["model-name"])
    tokenizer.pad_token = tokenizer.eos_token

    def encode(prompt: str, response: str) -> dict[str, list[int]]:
        asked = tokenizer.encode(f"{prompt}\n")[-MOST_TOKENS:]
        answer = tokenizer.encode(response + tokenizer.eos_token, add_special_tokens=False)
        answer = answer[:MOST_TOKENS]
        return {"input_ids": asked + answer, "labels": [IGNORED] * len(asked) + answer}

    pad = DataCollatorForSeq2Seq(tokenizer, label_pad_token_id=IGNORED)
    for rows in exchanges.iter(8):
        yield pad([*map(encode, rows["prompt"], rows["response"])]).to(DEVICE)


def fit(model: PeftModel, exchanges: Dataset, config: Mapping) -> float:
    """Return the mean loss."""
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=config["learning-rate"])
    losses = []
    for _ in range(config["local-epochs"]):
        for batch in batches(exchanges.shuffle(keep_in_memory=True), config):
            optimizer.zero_grad()
            loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return sum(losses) / len(losses)
