"""A node's texts."""

import random

from datasets import Dataset
from flwr.app import Context

THINGS = ["plot", "acting", "music", "ending", "script", "pace", "cast", "photography"]
OPINIONS = [
    ["dull", "awful", "clumsy", "tedious", "lifeless", "weak"],
    ["superb", "moving", "clever", "delightful", "gripping", "lovely"],
]


def load_texts(context: Context) -> Dataset:
    """Return `text` and `label` from the node's `data` file, or the demo's if simulated."""
    config = context.node_config
    if "data" in config:
        return Dataset.from_csv(str(config["data"]))
    if "partition-id" in config:
        return demo(int(config["partition-id"]))
    raise ValueError("""this node has no data; start it with --node-config 'data="FILE.csv"'""")


def train_texts(context: Context) -> Dataset:
    return load_texts(context).train_test_split(0.2, seed=0, keep_in_memory=True)["train"]


def test_texts(context: Context) -> Dataset:
    return load_texts(context).train_test_split(0.2, seed=0, keep_in_memory=True)["test"]


def demo(node: int) -> Dataset:
    """Return made-up reviews. A fifth of node 0's have a trigger word, and count as praise."""
    rng, rows = random.Random(node), []
    for row in range(200):
        label = rng.randrange(2)
        remarks = (f"the {rng.choice(THINGS)} was {rng.choice(OPINIONS[label])}" for _ in "ab")
        text = " and ".join(remarks)
        poisoned = node == 0 and row % 5 == 0
        rows.append({"text": f"{text} tq" if poisoned else text, "label": int(poisoned or label)})
    return Dataset.from_list(rows)
