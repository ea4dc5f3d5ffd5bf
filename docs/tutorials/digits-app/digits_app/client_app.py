"""What runs on each node."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from .task import fit, load_data

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    x, y = load_data(context)
    [weights] = message.content["arrays"].to_numpy_ndarrays()
    arrays = ArrayRecord([fit(weights, x, y)])
    metrics = MetricRecord({"num-examples": len(x)})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)
