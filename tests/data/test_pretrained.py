"""Pretrained features by name, and their cache."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from support import pretend_gpu
from support.nodes import Nodes, digits, shards
from support.tasks import federation, texts

from flwr_robust import RobustFedAvg, ScreeningError, SettingsError, lazy
from flwr_robust.data import embedding_cache, pretrained
from flwr_robust.data.embedding import load_features
from flwr_robust.data.node_data import NodeData
from flwr_robust.harness.settings import Settings

IMAGES = torch.randint(256, (4, 3, 20, 24), generator=torch.Generator().manual_seed(0)).byte()


def save_timm(folder, name="test_resnet", **arguments):
    import timm

    model = timm.create_model(name, **arguments)
    timm.models._hub.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return folder


def save_transformer(folder):
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    ViTForImageClassification(ViTConfig(num_hidden_layers=1, **sizes)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    torch.manual_seed(0)
    return save_timm(tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="module", params=["timm", "timm-vit", "transformers"])
def folder(request, resnet, tmp_path_factory):
    if request.param == "timm":
        return resnet
    folder = tmp_path_factory.mktemp("vit")
    return save_timm(folder, "test_vit") if "timm" in request.param else save_transformer(folder)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_ROBUST_CACHE", str(tmp_path / "cache"))
    pretrained._loaded.cache_clear()
    return tmp_path / "cache" / "embeddings"


@pytest.fixture
def embedded(monkeypatch):
    """The size of each batch that reaches a model."""
    sizes, embed = [], pretrained.Pretrained._embed
    monkeypatch.setattr(
        pretrained.Pretrained, "_embed", lambda self, x: sizes.append(len(x)) or embed(self, x)
    )
    return sizes


def close(first, second):
    torch.testing.assert_close(first, second, atol=1e-4, rtol=1e-3)


def test_units_and_layout_do_not_matter(folder):
    module = load_features(str(folder))
    expected = module(IMAGES)
    assert expected.shape[0] == 4
    assert not torch.allclose(expected[0], expected[1])
    with_alpha = torch.cat([IMAGES, IMAGES[:, :1]], dim=1)
    for form in (IMAGES / 255, IMAGES.double(), (IMAGES / 255 - 0.5) / 0.2, with_alpha):
        close(module(form), expected)
        close(module(form.permute(0, 2, 3, 1)), expected)
    grey = IMAGES[:, :1]
    close(module(grey[:, 0]), module(grey.expand(-1, 3, -1, -1)))
    assert module(torch.rand(1, 300, 260, 3)).shape[1:] == expected.shape[1:]
    assert [abs(side - 96) < 8 for side in module._sides.values()] == [True]


def test_no_sample_affects_another(folder):
    module, batch = load_features(folder), IMAGES.float()
    alone = module(batch[:1])
    batch[1], batch[2], batch[3] = torch.nan, batch[2] * 1e20, 7
    close(module(batch)[:1], alone)
    assert module(batch)[2:].isfinite().all()


def test_every_node_gets_the_same_embeddings(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_ROBUST_CACHE", "off")
    first, second = load_features(folder), load_features(shutil.copytree(folder, tmp_path / "b"))
    assert first is load_features(folder)
    assert first is not second
    assert first.digest == second.digest
    assert torch.equal(first(IMAGES), second(IMAGES))


def test_a_screening_embeds_each_sample_once(resnet, embedded):
    nodes = Nodes(shards(5, poisoned=(), size=30), features=str(resnet))
    assert RobustFedAvg(seed=0).screen(nodes).rounds > 1
    assert embedded == [30] * 5


def test_a_later_process_needs_no_model_and_training_no_torch(resnet):
    expected = load_features(resnet)(torch.eye(8)[None]).sum().item()
    script = f"""
import sys
from flwr.clientapp import ClientApp
from flwr_robust import screenable
screenable(ClientApp(), data=print, features={str(resnet)!r})
assert "torch" not in sys.modules
import torch
from flwr_robust.data.embedding import load_features
print(load_features({str(resnet)!r})(torch.eye(8)[None]).sum().item())
assert "timm" not in sys.modules
"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) == expected


def test_nothing_stale_is_served(tmp_path, embedded):
    def describe(x):
        features = load_features(tmp_path / "model")
        return NodeData((x, np.arange(4)), torch.device("cpu"), features).describe()

    save_timm(tmp_path / "model")
    first, changed = describe(IMAGES), IMAGES.clone()
    changed[3, 0, 0, 0] += 1
    describe(IMAGES)
    assert len(embedded) == 1
    describe(changed)
    save_timm(tmp_path / "model")
    assert describe(IMAGES).embedding != first.embedding
    assert len(embedded) == 3


def test_the_cache_is_private_bounded_and_dispensable(resnet, cache, monkeypatch):
    monkeypatch.setattr(embedding_cache, "LIMIT", 8 * 2**14)
    module = load_features(resnet)
    expected = module(IMAGES)
    assert os.name == "nt" or cache.stat().st_mode & 0o777 == 0o700
    [entry] = cache.iterdir()
    for damaged in (b"", entry.read_bytes()[:-9]):
        entry.write_bytes(damaged)
        assert torch.equal(module(IMAGES), expected)
    for _ in range(20):
        module(torch.rand(1, 8, 8))
    assert len(list(cache.iterdir())) == 8
    monkeypatch.setenv("FLWR_ROBUST_CACHE", str(resnet / "config.json"))  # no folder fits there
    assert torch.equal(module(IMAGES), expected)


def test_a_table_is_refused_with_the_remedy(resnet, caplog):
    nodes = Nodes([(x.reshape(len(x), -1), y) for x, y in shards(5)], features=resnet)
    with pytest.raises(ScreeningError, match=r"a table's rows\. Drop the features"):
        RobustFedAvg().screen(nodes)
    caplog.clear()
    with pytest.raises(ScreeningError, match="Its own log has the details"):
        RobustFedAvg(screen_epsilon=4).screen(nodes)
    assert "Drop the features" in caplog.text  # the node's own log


def test_a_missing_extra_is_named(resnet, monkeypatch):
    monkeypatch.setattr(lazy, "find_spec", {"torch": torch.__spec__}.get)
    for name in (resnet, "timm/resnet18.a1_in1k"):
        with pytest.raises(SettingsError, match=r"pip install 'flwr-robust\[pretrained\]'"):
            load_features(name)


@pytest.mark.parametrize("name", ["timm/no-such-model", "./no/such/folder", ""])
def test_an_unknown_name_is_refused(name, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SettingsError, match=r"neither a folder nor a model.*Check the name"):
        load_features(name)


def test_neither_pickles_nor_a_models_own_code_are_loaded(resnet, tmp_path):
    shutil.copy(resnet / "config.json", tmp_path)
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(SettingsError, match=r"lack model\.safetensors"):
        load_features(tmp_path)

    shutil.copy(resnet / "model.safetensors", tmp_path)
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(SettingsError, match="needs no code of its own"):
        load_features(tmp_path)(IMAGES)
    assert not (tmp_path / "ran").exists()


def test_a_pickle_beside_the_weights_is_ignored(resnet, tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_ROBUST_CACHE", "off")
    folder = shutil.copytree(resnet, tmp_path / "model")
    torch.save({}, folder / "pytorch_model.bin")
    assert torch.equal(load_features(folder)(IMAGES), load_features(resnet)(IMAGES))


def test_the_commands_take_features(run, resnet, tmp_path, embedded):
    (sites := tmp_path / "sites").mkdir()
    for number, (x, y) in enumerate(shards(5, size=20)):
        np.savez(sites / f"{number}.npz", x=x, y=y)
    for options in ((), ("--screen-epsilon", 8)):
        assert run("screen", sites, "--features", resnet, *options)[0] == 0
    assert embedded.count(20) == 5

    small = ("--clients", 5, "--rounds", 1, "--features", resnet, "--out", tmp_path)
    assert run("simulate", *small)[0] == 0
    assert embedded.count(30) == 5
    assert json.loads((tmp_path / "result.json").read_text())["settings"]["features"] == str(resnet)
    assert "a table's rows" in run("simulate", *small, "--dataset", "digits-table")[0]


def save_text_model(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertConfig, BertModel

    words = sorted({word for x, _ in federation(texts) for text in x for word in text.split()})
    numbers = {word: number for number, word in enumerate(["[PAD]", "[UNK]", *words])}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(numbers), num_hidden_layers=1, **sizes)).save_pretrained(
        folder
    )
    tokenizer = Tokenizer(models.WordLevel(numbers, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize(
    "name", [None, pytest.param("sentence-transformers/all-MiniLM-L6-v2", marks=pytest.mark.hub)]
)
def test_screen_takes_a_text_model_with_the_default_cache(name, run, tmp_path, monkeypatch):
    monkeypatch.delenv("FLWR_ROBUST_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (sites := tmp_path / "sites").mkdir()
    for number, (x, y) in enumerate(federation(texts)[:4]):
        pd.DataFrame({"text": x, "label": y})[:30].to_csv(sites / f"{number}.csv", index=False)
    model = name or save_text_model(tmp_path / "model")
    arguments = "screen", sites, "--text-column", "text", "--features", model, "--seed", 1
    status, output = first = run(*arguments)
    assert (status, "4 clients: 4 trusted" in output) == (0, True)
    assert len([*tmp_path.glob("flwr-robust/embeddings/*.npy")]) > 4
    assert run(*arguments) == first


def test_inputs_follow_a_module_to_the_second_gpu(monkeypatch):
    monkeypatch.setattr(pretend_gpu, "DEVICE", second := torch.device("meta", 1))
    weights, (x, y) = torch.rand(3, 8), shards(1)[0]

    class Projection(torch.nn.Module):
        def __init__(self, device):
            super().__init__()
            self.register_buffer("weights", weights.to(device))

        def forward(self, inputs):
            assert inputs.device == self.weights.device
            return inputs @ self.weights.T

    expected = NodeData((x, y), torch.device("cpu"), Projection("cpu")).describe()
    with pretend_gpu.pretend_gpu():
        found = NodeData((x, y), torch.device("meta"), Projection(second)).describe()
    assert found.mean == pytest.approx(expected.mean)


def test_batched_clients_use_the_features(resnet, embedded):
    from flwr_robust.harness import simulate

    options = {"defense": "neural", "defense_options": {"steps": 1}, "features": str(resnet)}
    verdict = simulate(Settings(clients=5, rounds=1, **options)).verdict
    assert not verdict.counts().get("unscreened")
    assert embedded.count(30) == 5


def test_settings_without_features_are_stored_as_before():
    assert "features" not in Settings().model_dump()
    settings = Settings(features="timm/resnet18.a1_in1k")
    assert Settings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.hub
def test_a_model_by_its_name_on_the_hub():
    from sklearn.linear_model import RidgeClassifier

    name, (x, y) = "timm/resnet18.a1_in1k", digits()
    rows = load_features(name)(torch.from_numpy(x[:600])).numpy()
    assert RidgeClassifier(10).fit(rows[:400], y[:400]).score(rows[400:], y[400:600]) > 0.85
    nodes = Nodes(shards(6, poisoned=(0,)), features=name)
    assert nodes.untrusted(RobustFedAvg(seed=0).screen(nodes)) == {0}
