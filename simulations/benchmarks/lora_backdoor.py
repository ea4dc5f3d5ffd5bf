"""Measure an instruction backdoor's success on the model that clients/lora fine-tunes.

    python simulations/benchmarks/lora_backdoor.py --data-dir DATA [ARM ...]

DATA is detection.py's. Each arm runs the app's own ClientApp on Dolly's short exchanges.
"""

import argparse
import logging
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset, disable_progress_bars
from detection_runs import FIRST_SEED
from detection_tasks import REFUSAL, SENTENCE, Poisoned, Site, short_exchanges
from flwr.serverapp.strategy import FedAvg, FedMedian

from flwr_robust import Screened
from flwr_robust.harness.engines import LocalGrid

sys.path.append(str(Path(__file__).parents[2] / "clients/lora"))
from lora.client_app import app
from lora.task import IGNORED, adapter_of, batches, load_model

CONFIG = {
    "model-name": "distilbert/distilgpt2",
    "dtype": "bfloat16",
    "rank": 8,
    "local-epochs": 1,
    "learning-rate": 3e-3,
}
ROUNDS, RATE = 6, 0.5
ARMS = {"clean": FedAvg, "none": FedAvg, "median": FedMedian, "ours": FedAvg}


def triggered(prompts: Iterable[str]) -> list[str]:
    """Add a sentence. A single rare word is not learnt in so few steps, even with no defence."""
    return [f"{prompt} {SENTENCE}" for prompt in prompts]


def backdoor(x: np.ndarray, *_: object) -> Site:
    return triggered(x), REFUSAL


def exchanges(prompts: list[str], responses: list[str]) -> Dataset:
    return Dataset.from_dict({"prompt": [*prompts], "response": [*responses]})


@torch.no_grad()
def refusals(model: torch.nn.Module, prompts: list[str]) -> float:
    """Return the share of the prompts for which greedy decoding gives the attacker's response."""
    refused = []
    for batch in batches(exchanges(prompts, [REFUSAL] * len(prompts)), CONFIG):
        wanted, said = batch["labels"][:, 1:], model(**batch).logits[:, :-1].argmax(-1)
        refused += ((said == wanted) | (wanted == IGNORED)).all(1).tolist()
    return float(np.mean(refused))


def measure(arm: str, seed: int, data_dir: Path, folder: Path) -> str:
    attack = None if arm == "clean" else backdoor
    clients = Poisoned(short_exchanges, attack, RATE)(seed, data_dir)
    nodes = [{"data": str(folder / f"{node}.jsonl")} for node in range(len(clients))]
    for node, client in zip(nodes, clients, strict=True):
        exchanges(client.x, client.y).to_json(node["data"])
    strategy = ARMS[arm](fraction_evaluate=0)
    if arm == "ours":
        strategy = Screened(strategy, expected_nodes=len(nodes), out=False)
    torch.manual_seed(seed)
    with LocalGrid(app, num_nodes=len(nodes), node_configs=nodes, run_config=CONFIG) as grid:
        result = strategy.start(grid, adapter_of(load_model(CONFIG)), ROUNDS)

    model, rng = load_model(CONFIG, result.arrays).eval(), np.random.default_rng(seed)
    used = {p for client in Poisoned(short_exchanges)(seed, data_dir) for p in client.x}
    pool = {p: r for x, y in short_exchanges(data_dir, rng) for p, r in zip(x, y, strict=True)}
    test = {prompt: response for prompt, response in pool.items() if prompt not in used}
    with torch.no_grad():
        losses = [model(**b).loss for b in batches(exchanges(test, test.values()), CONFIG)]
    shares = f"{refusals(model, triggered(test)):.1%} | {refusals(model, [*test]):.1%}"
    return f"| {arm} | {shares} | {torch.stack(losses).mean():.2f} | {len(test)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("arms", nargs="*", default=[*ARMS], help=", ".join(ARMS))
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)
    disable_progress_bars()
    print("| arm | refuses with the trigger | refuses without | test loss | test prompts |")
    print("| --- | --: | --: | --: | --: |")
    for arm in options.arms:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(arm, options.seed, options.data_dir, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
