import os
import sys

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp


@pytest.fixture(scope="session")
def puppet():
    """A ClientApp whose actions each show one behaviour. Closures, so Ray sends it by value."""
    app = ClientApp()
    table = np.arange(100_000)

    def answer(message, **values):
        return Message(RecordDict({"out": ConfigRecord(values)}), reply_to=message)

    def count_call(context):
        memory = context.state.setdefault("memory", ConfigRecord({"calls": 0}))
        memory["calls"] += 1
        return memory["calls"]

    @app.train()
    def train(message, context):
        (weights,) = message.content["arrays"].to_numpy_ndarrays()
        partition = context.node_config["partition-id"]
        update = ArrayRecord([weights / 2 + partition * count_call(context)])
        metrics = MetricRecord({"num-examples": partition + 1})
        return Message(RecordDict({"arrays": update, "metrics": metrics}), reply_to=message)

    @app.query("context")
    def show_context(message, context):
        return answer(message, node=context.node_id, **context.node_config, **context.run_config)

    @app.query("count")
    def count(message, context):
        return answer(message, calls=count_call(context))

    @app.query("state")
    def show_state(message, context):
        count_call(context)
        return Message(context.state, reply_to=message)

    @app.query("vandalise")
    def vandalise(message, context):
        content = message.content
        seen = answer(message, array=content["arrays"]["0"].numpy().tolist(), **content["config"])
        seen.content["out"]["items"] = list(content["config"]["items"])
        content["arrays"]["0"].data = b""
        content["config"]["items"].append(0)
        content["arrays"].clear()
        content.clear()
        context.run_config.clear()
        return seen

    @app.query("fail")
    def fail(message, context):
        count_call(context)
        if context.node_config["partition-id"] == 1:
            raise ValueError("no data today")
        return None if context.node_config["partition-id"] == 2 else answer(message)

    @app.query("exit")
    def leave(message, context):
        if context.node_config["partition-id"] == 1:
            sys.exit("no data file")
        return answer(message)

    @app.query("crash")
    def crash(message, context):
        if context.node_config["partition-id"] == 1:
            os._exit(1)
        return answer(message, calls=count_call(context))

    @app.query("process")
    def process(message, context):
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "all")
        return answer(message, pid=os.getpid(), gpus=gpus, owns_data=table.flags.writeable)

    return app


@pytest.fixture(scope="session")
def ask():
    def ask(grid, action, node_ids=None, content=None):
        content = content or RecordDict()
        node_ids = grid.node_ids if node_ids is None else node_ids
        return grid.send_and_receive(Message(content, i, f"query.{action}") for i in node_ids)

    return ask
