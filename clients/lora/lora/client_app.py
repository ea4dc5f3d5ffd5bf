"""What runs on each node."""

from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr_robust import cleaned, screenable

from .data import load_exchanges
from .task import adapter_of, fit, load_model

app = ClientApp()
app = screenable(app, data=load_exchanges, task="generation", clean=True)


@app.train()
def train(message: Message, context: Context) -> Message:
    model = load_model(context.run_config, message.content["arrays"])
    exchanges = cleaned(context, load_exchanges(context))
    loss = fit(model, exchanges, context.run_config)
    metrics = MetricRecord({"loss": loss, "num-examples": len(exchanges)})
    content = RecordDict({"arrays": adapter_of(model), "metrics": metrics})
    return Message(content, reply_to=message)
