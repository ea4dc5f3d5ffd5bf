"""Measure whether the poison that screening misses then works on a model.

    python simulations/benchmarks/attack_success.py --data-dir DATA --out RESULTS "adaptive-blend"

For each open-ground row that matches, a small CNN is trained on the pooled data that screening
kept, and on all the data but the poison. RESULTS is detection.py's folder, whose runs are reused.
"""

import argparse
import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from detection_cases import TABLES, Case
from detection_federations import Dealt, SemanticBackdoor
from detection_runs import FIRST_SEED, Runs
from detection_tables import Selection, poison_kept
from torch.nn.functional import cross_entropy

from flwr_robust.harness.attacks import Samples
from flwr_robust.harness.datasets import to_float
from flwr_robust.harness.measures import accuracy
from flwr_robust.harness.models import Classifier, cnn

EPOCHS = 8
BATCH_SIZE = 64
LEARNING_RATE = 0.005


def train(samples: Samples, classes: int, seed: int) -> Classifier:
    """Without augmentation or weight decay, either of which would hinder a backdoor."""
    torch.manual_seed(seed)
    model = Classifier(cnn(samples[0].shape[1:], classes), samples[0][::20])
    model.to(memory_format=torch.channels_last)  # which pools far faster
    x, y = map(torch.from_numpy, samples)
    batches = [b for _ in range(EPOCHS) for b in torch.randperm(len(y)).split(BATCH_SIZE)]
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, len(batches))
    for batch in batches:
        optimizer.zero_grad()
        cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
        schedule.step()
    return model


def pooled(parts: Iterable[Samples]) -> Samples:
    xs, ys = zip(*parts, strict=True)
    return np.concatenate(xs), np.concatenate(ys)


def measure(case: Case, seed: int, runs: Runs) -> list[float]:
    """Poison kept, then test and attack accuracy after screening, then both on clean data."""
    assert isinstance(case.build, Dealt | SemanticBackdoor)
    clients, run = case.build(seed, runs.data_dir), runs.of_case(case, seed)
    source = case.build.source(runs.data_dir)
    test = to_float(source.test_x), source.test_y
    goal = case.build.goal(runs.data_dir) or pooled((x[bad], y[bad]) for x, y, bad in clients)
    kept = pooled((c.x, c.y) for c, outcome in zip(clients, run, strict=True) if outcome.kept)
    clean = pooled((x[~bad], y[~bad]) for x, y, bad in clients)
    models = [train(samples, source.num_classes, seed) for samples in (kept, clean)]
    return [poison_kept(run), *(accuracy(m, *exam) for m in models for exam in (test, goal))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="+", help="texts to look for in a row's 'data | attack'")
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a folder for finished runs")
    parser.add_argument("--seed", type=int, default=FIRST_SEED, help="another omits held-out rows")
    options = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)

    chosen = [Selection(text, options.seed) for text in options.rows]
    cases = [case for case in TABLES["open-ground"] if any(c.includes(case) for c in chosen)]
    if not cases:
        parser.error("choose from\n" + "\n".join(case.name for case in TABLES["open-ground"]))
    print(
        "| data | attack | poison kept | test accuracy | attack accuracy "
        "| test accuracy, clean | attack accuracy, clean |\n"
        "| --- | --- | --: | --: | --: | --: | --: |"
    )
    for case in cases:
        figures = measure(case, options.seed, Runs(options.data_dir, options.out))
        print(f"| {case.name} | {' | '.join(f'{share:.1%}' for share in figures)} |", flush=True)


if __name__ == "__main__":
    main()
