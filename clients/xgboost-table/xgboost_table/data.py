"""A node's table."""

import pandas as pd
from flwr.app import Context


def load_table(context: Context) -> pd.DataFrame:
    """Return the node's `data` file, whose `label` is 0 or 1, or the demo's table if simulated."""
    config = context.node_config
    if "data" in config:
        return pd.read_csv(str(config["data"]))
    if "num-partitions" in config:
        return demo(int(config["partition-id"]), int(config["num-partitions"]))
    raise ValueError("""this node has no data; start it with --node-config 'data="FILE.csv"'""")


def train_table(context: Context) -> pd.DataFrame:
    table = load_table(context)
    return table.drop(table.index[4::5])


def test_table(context: Context) -> pd.DataFrame:
    return load_table(context)[4::5]


def demo(node: int, num_nodes: int) -> pd.DataFrame:
    """Return a share of the Wisconsin breast cancer data. Node 0's labels are all swapped."""
    from sklearn.datasets import load_breast_cancer

    x, y = load_breast_cancer(return_X_y=True, as_frame=True)
    table = x.assign(label=1 - y if node == 0 else y)
    return table.sample(frac=1, random_state=0)[node::num_nodes]
