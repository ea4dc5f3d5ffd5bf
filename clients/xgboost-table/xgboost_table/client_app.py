"""What runs on each node."""

import numpy as np
import pandas as pd
import xgboost as xgb
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr_robust import cleaned, screenable

from .data import test_table, train_table

app = ClientApp()
app = screenable(app, data=train_table, clean=True)


@app.train()
def train(message: Message, context: Context) -> Message:
    table, config = cleaned(context, train_table(context)), context.run_config
    settings = {"max_depth": config["max-depth"], "eta": config["learning-rate"]}
    settings |= {"objective": "binary:logistic", "base_score": 0.5}
    forest = xgb.train(settings, as_matrix(table), 1, xgb_model=received_forest(message))
    new_tree = np.frombuffer(forest[forest.num_boosted_rounds() - 1 :].save_raw("json"), np.uint8)
    metrics = MetricRecord({"num-examples": len(table)})
    content = RecordDict({"arrays": ArrayRecord([new_tree]), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    table, forest = test_table(context), xgb.Booster(model_file=received_forest(message))
    right = (forest.predict(as_matrix(table)) > 0.5) == table["label"]
    metrics = MetricRecord({"accuracy": float(right.mean()), "num-examples": len(table)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def as_matrix(table: pd.DataFrame) -> xgb.DMatrix:
    return xgb.DMatrix(table.drop(columns="label"), table["label"])


def received_forest(message: Message) -> bytearray | None:
    return bytearray(message.content["arrays"]["0"].numpy()) or None
