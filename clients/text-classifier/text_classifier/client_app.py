"""What runs on each node."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr_robust import cleaned, screenable

from .data import test_texts, train_texts
from .task import accuracy, fit, load_model

app = ClientApp()
app = screenable(app, data=train_texts, clean=True)


@app.train()
def train(message: Message, context: Context) -> Message:
    model, texts = load_model(context.run_config), cleaned(context, train_texts(context))
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    fit(model, texts, context.run_config)
    metrics = MetricRecord({"num-examples": len(texts)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, texts = load_model(context.run_config), test_texts(context)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    metrics = {"accuracy": accuracy(model, texts, context.run_config), "num-examples": len(texts)}
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)
