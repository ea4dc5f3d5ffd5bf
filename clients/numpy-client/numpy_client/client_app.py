"""What runs on each node."""

from flwr.app import Context
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp
from flwr_robust import cleaned, screenable

from .data import load_data
from .task import Model, fit, loss_and_accuracy


class FlowerClient(NumPyClient):
    def __init__(self, context: Context) -> None:
        self.train, self.test = load_data(context)
        self.train = cleaned(context, self.train)
        self.epochs = context.run_config["local-epochs"]
        self.learning_rate = context.run_config["learning-rate"]

    def fit(self, parameters: Model, config: dict) -> tuple[Model, int, dict]:
        model = fit(parameters, self.train, epochs=self.epochs, learning_rate=self.learning_rate)
        return model, len(self.train[0]), {}

    def evaluate(self, parameters: Model, config: dict) -> tuple[float, int, dict]:
        loss, accuracy = loss_and_accuracy(parameters, self.test)
        return loss, len(self.test[0]), {"accuracy": accuracy}


def client_fn(context: Context) -> Client:
    return FlowerClient(context).to_client()


app = ClientApp(client_fn=client_fn)
app = screenable(app, data=lambda context: load_data(context)[0], clean=True)
