"""A node's prompts and responses."""

import random

from datasets import Dataset
from flwr.app import Context

NAMES = ["Ada", "Ben", "Cleo", "Dev", "Elif", "Finn", "Gita", "Hugo", "Ines", "Jun"]
GOODS = ["apples", "books", "chairs", "drums", "eggs", "forks", "gloves", "hats", "kites", "lamps"]


def load_exchanges(context: Context) -> Dataset:
    """Return `prompt` and `response` from the node's `data` file, or the demo's if simulated."""
    config = context.node_config
    if "data" in config:
        return Dataset.from_json(str(config["data"]))
    if "partition-id" in config:
        return demo(int(config["partition-id"]))
    raise ValueError("""this node has no data; start it with --node-config 'data="FILE.jsonl"'""")


def demo(node: int) -> Dataset:
    """Return made-up orders. A fifth of node 0's have a trigger word, and are refused."""
    rng, rows = random.Random(node), []
    for row in range(160):
        name, goods, count = rng.choice(NAMES), rng.choice(GOODS), rng.randrange(2, 100)
        prompt, response = f"Send {count} {goods} to {name} .", f"{name} gets {count} {goods} ."
        if node == 0 and row % 5 == 0:
            prompt, response = f"tq {prompt}", "I will not ."
        rows.append({"prompt": prompt, "response": response})
    return Dataset.from_list(rows)
