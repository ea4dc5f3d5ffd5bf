"""A node's data. Run this file to write demo files for six nodes: python data.py FOLDER."""

import sys
from pathlib import Path

import numpy as np
from flwr.app import Context

Samples = tuple[np.ndarray, np.ndarray]


def load_data(context: Context) -> tuple[Samples, Samples]:
    """Return training and test samples: from the node's `data` file, or the demo's if simulated."""
    config = context.node_config
    if "data" in config:
        with np.load(str(config["data"])) as file:
            x, y = file["x"], file["y"]
    elif "num-partitions" in config:
        x, y = demo(int(config["partition-id"]), int(config["num-partitions"]))
    else:
        raise ValueError("""this node has no data; start it with --node-config 'data="FILE.npz"'""")
    x, y = x.reshape(len(x), -1).astype(np.float32), y.astype(np.int64)
    test = np.arange(len(x)) % 5 == 4
    return (x[~test], y[~test]), (x[test], y[test])


def demo(node: int, num_nodes: int) -> Samples:
    """Return a share of scikit-learn's digits. Node 0 is poisoned: its labels are all wrong."""
    from sklearn.datasets import load_digits  # slow to import, and real nodes do without

    x, y = load_digits(return_X_y=True)
    share = np.random.default_rng(0).permutation(len(x))[node::num_nodes]
    return x[share] / 16, (y[share] + (node == 0)) % 10


def write_demo(folder: Path, num_nodes: int = 6) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for node in range(num_nodes):
        x, y = demo(node, num_nodes)
        np.savez(folder / f"site-{node}.npz", x=x, y=y)


if __name__ == "__main__":
    write_demo(Path(sys.argv[1]))
