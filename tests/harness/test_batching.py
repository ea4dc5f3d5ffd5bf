"""SimulatedClients that are answered together get the replies that they would give alone."""

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from torch import nn

from flwr_robust.harness.batching import batched, train_mlps, train_together
from flwr_robust.harness.clients import SimulatedClients, client_app
from flwr_robust.harness.engines import LocalGrid
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.launch import simulate
from flwr_robust.harness.models import Classifier, mlp
from flwr_robust.harness.records import Loader, to_record
from flwr_robust.harness.settings import Runtime, Settings
from flwr_robust.harness.training import draw_epochs, usual_loss
from flwr_robust.methods.trained.messages import Differentiate, Discriminator, Evaluate
from flwr_robust.protocol.messages import reply_payload, request_messages
from flwr_robust.protocol.wire import Release, decode, encode
from flwr_robust.schema import Schema

CLIENTS = 20
SCHEMA = Schema((1, 8, 8), tuple("0123456789"), np.array([0.3]), np.array([0.4]))


def both_ways(message_for, **options):
    """Return each client's reply in a batch and alone, for the clients who were batched."""
    settings = Settings(clients=CLIENTS, gamma=2, seed=1, **{"unequal": True} | options)
    clients = SimulatedClients(Federation.load(settings), settings, "cpu")
    app = batched(client_app(lambda _: clients, device="cpu"), clients)
    grid = LocalGrid(app, num_nodes=CLIENTS)
    calls = [
        (message_for(node), Context(1, node, {"partition-id": i}, RecordDict(), {}))
        for i, node in enumerate(grid.node_ids)
    ]
    return [(reply, app(*calls[i])) for i, reply in app.together(calls).items()]


def training(config, **options):
    settings = Settings(**options)
    body = SimulatedClients(Federation.load(settings), settings, "cpu").model.body
    config = ConfigRecord({"server-round": 3, "learning-rate": 0.1} | config)
    content = RecordDict({"arrays": ArrayRecord(body.state_dict()), "config": config})
    return lambda node: Message(content, node, "train")


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ({}, {}),
        ({}, {"local_steps": 3}),
        ({"sce-forward": 0.1, "sce-reverse": 1.0}, {"local_steps": 3}),
        ({}, {"local_epochs": 2, "unequal": False}),
    ],
)
def test_training_together_equals_training_alone(config, options):
    pairs = both_ways(training(config), batch_size=12, **options)
    assert len(pairs) > CLIENTS / 2
    for together, alone in pairs:
        assert together.metadata.src_node_id == alone.metadata.src_node_id
        assert together.content["metrics"] == alone.content["metrics"]
        assert list(together.content["arrays"]) == list(alone.content["arrays"])
        for name, array in alone.content["arrays"].items():
            found = together.content["arrays"][name].numpy()
            np.testing.assert_allclose(found, array.numpy(), atol=1e-5, strict=True)


@pytest.mark.parametrize(("hidden", "outputs"), [([], 3), ([7, 5], 3), ([7], 1)])
def test_the_shortcut_for_mlps_equals_the_general_way(hidden, outputs):
    torch.manual_seed(0)
    x, batches = torch.randn(24, 6), [torch.randperm(24).view(4, 6) for _ in range(2)]
    y = torch.randint(outputs, (24,)) if outputs > 1 else torch.randn(24)
    model = Classifier(mlp((6,), outputs, hidden), x.numpy())
    quick, general = (
        train(model, x, y, batches, learning_rate=0.1, loss=usual_loss)
        for train in (train_mlps, train_together)
    )
    torch.testing.assert_close(quick, general)


def test_a_local_epoch_sees_every_sample_once_in_even_batches():
    batches = draw_epochs(25, epochs=2, batch_size=12, rng=np.random.default_rng(0))
    assert [len(batch) for batch in batches] == [9, 8, 8] * 2
    first, second = torch.cat(batches).view(2, -1).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == [*range(25)]


def test_a_cpu_trains_convolutions_one_client_at_a_time():
    assert both_ways(training({}, model="cnn"), model="cnn", batch_size=12) == []


def screening_requests():
    for output, half in (("label", None), ("simplex", 1)):
        asked = Discriminator(data=SCHEMA, seed=5, output=output, offset=np.ones(1) / 99, half=half)
        yield Evaluate(discriminator=asked)
        yield Differentiate(discriminator=asked, class_weights=np.linspace(-1, 1, 10))


@pytest.mark.parametrize("asked", list(screening_requests()), ids=lambda r: type(r).__name__)
def test_screening_together_equals_screening_alone(asked):
    pairs = both_ways(lambda node: request_messages({node: encode(asked)}, 60)[0])
    assert len(pairs) == CLIENTS
    for pair in pairs:
        together, alone = (decode(reply_payload(reply), asked.reply) for reply in pair)
        asked.check(together)
        for name, value in alone:
            np.testing.assert_allclose(getattr(together, name), value, atol=1e-5, strict=True)


def test_a_private_request_is_left_to_each_client():
    asked = Discriminator(data=SCHEMA, seed=5, output="label", offset=np.zeros(1))
    private = Evaluate(discriminator=asked, release=Release(sigma=1.0))
    assert both_ways(lambda node: request_messages({node: encode(private)}, 60)[0]) == []


def test_records_are_flowers_byte_for_byte():
    state = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3)).state_dict()
    state |= {"flags": torch.tensor([True, False]), "empty": torch.zeros(0, 4)}
    assert to_record(state) == ArrayRecord(state)
    turned = torch.arange(6.0).view(2, 3).T
    assert to_record({"turned": turned})["turned"].numpy().tolist() == turned.tolist()


def test_a_loader_undoes_training_and_notices_a_new_model():
    module = nn.Linear(2, 2)
    loader = Loader(module)
    first, second = (ArrayRecord(nn.Linear(2, 2).state_dict()) for _ in range(2))
    for record in (first, first, second, first):
        loader.load(record)
        assert ArrayRecord(module.state_dict()) == record
        module.weight.detach().add_(1)


@pytest.mark.ray
def test_both_engines_reach_the_same_verdict_and_model():
    settings = Settings(clients=15, rounds=4, fraction=0.5, seed=100)
    local = simulate(settings, Runtime(device="cpu"))
    ray = simulate(settings, Runtime(device="cpu", engine="ray", ray_actors=2, ray_cpus=0.5))
    assert 0 < sum(client.trusted for client in local.verdict.clients) < 15
    for here, there in zip(local.verdict.clients, ray.verdict.clients, strict=True):
        assert (here.id, here.trusted, here.weight) == (there.id, there.trusted, there.weight)
        assert here.score == pytest.approx(there.score, rel=1e-3, abs=1e-4)
    torch.testing.assert_close(ray.model.state_dict(), local.model.state_dict())
