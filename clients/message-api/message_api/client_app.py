"""What runs on each node."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr_robust import cleaned, screenable

from .task import accuracy, build_model, fit, test_loader, train_loader

app = ClientApp()
app = screenable(app, data=train_loader, clean=True)


@app.train()
def train(message: Message, context: Context) -> Message:
    model, loader, config = build_model(context), train_loader(context), context.run_config
    loader = cleaned(context, loader)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    fit(model, loader, epochs=config["local-epochs"], learning_rate=config["learning-rate"])
    metrics = MetricRecord({"num-examples": len(loader.dataset)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, loader = build_model(context), test_loader(context)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    metrics = {"accuracy": accuracy(model, loader), "num-examples": len(loader.dataset)}
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)
