"""`flwr-robust screen`, with each of its flags and kinds of file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from release.federation import NODES, POISONED, command, read_json, shards

from flwr_robust import Verdict

BAD = {f"site-{number}" for number in POISONED}
SITES = {f"site-{number}" for number in range(NODES)}


def table(x, y, label="label"):
    columns = {f"pixel{i}": column for i, column in enumerate(x.reshape(len(x), -1).T)}
    return pd.DataFrame({**columns, label: y})


def write_images(folder, x, y):
    for number, (image, label) in enumerate(zip(x, y, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * image).astype(np.uint8)).save(folder / f"{label}/{number}.png")


def write_table(path, x, y):
    """Clients may differ in their kind of table."""
    kind = int(path.name.removeprefix("site-")) % 3
    if kind == 0:
        table(x, y).to_csv(f"{path}.csv", index=False)
    elif kind == 1:
        table(x, y).to_csv(f"{path}.tsv", index=False, sep="\t")
    else:
        table(x, y).to_parquet(f"{path}.parquet")


WRITERS = {
    "npz": lambda path, x, y: np.savez(f"{path}.npz", x=x, y=y),
    "tables": write_table,
    "images": write_images,
}


def sites(kind="npz", data=None):
    folder = Path("sites")
    folder.mkdir()
    for number, (x, y) in enumerate(data or shards()):
        WRITERS[kind](folder / f"site-{number}", x, y)
    return folder


def pooled(label="label"):
    parts = [table(x, y, label).assign(site=f"site-{i}") for i, (x, y) in enumerate(shards())]
    return pd.concat(parts, ignore_index=True)


def removed(verdict):
    return {client["name"] for client in verdict["clients"] if client["status"] == "removed"}


def simulated_clients(*arguments):
    """Return the clients that `simulate` finds in the data, which is quicker than screening."""
    flags = ["--defense", "median", "--rounds", 1, "--depth", 0, "--out", "out"]
    assert command("simulate", "--dataset", *arguments, *flags) == 0
    return {client.name for client in Verdict.load("out/verdict.json").clients}


@pytest.fixture
def screen(capfd):
    def screen(*arguments):
        assert command("screen", *arguments, "--json", "--seed", 1) == 0
        return json.loads(capfd.readouterr().out)

    return screen


@pytest.mark.parametrize("kind", ["tables", "images"])
def test_a_folder_with_an_entry_for_each_client(screen, kind):
    verdict = screen(sites(kind))
    assert removed(verdict) == BAD
    assert (len(verdict["clients"]), verdict["seed"]) == (NODES, 1)


def test_out_gets_a_verdict_and_a_report(capfd):
    flags = ["--method", "linear", "--false-removal-rate", 0.005, "--device", "cpu", "--seed", 2]
    folder = sites()
    (folder / "broken.npz").write_bytes(b"cut short")
    assert command("screen", folder, *flags, "--out", "out") == 0
    assert "site-0" in capfd.readouterr().out
    assert removed(read_json(Path("out/verdict.json"))) == {*BAD, "broken"}
    Path("out/report.html").unlink()
    assert command("report", "out") == 0
    assert "site-11" in Path("out/report.html").read_text(encoding="utf-8")


def test_max_removed(screen):
    verdict = screen(sites(), "--max-removed", 0.1)
    assert removed(verdict) < BAD
    assert verdict["warnings"]


def test_min_class_count_makes_clients_decline_a_weak_budget():
    flags = [sites(), "--min-class-count", 2, "--screen-epsilon"]
    assert command("screen", *flags, 8) == 0
    assert command("screen", *flags, 200) != 0


def test_private_preview(screen):
    verdict = screen(sites(), "--screen-epsilon", 200, "--screen-delta", 1e-6)
    assert removed(verdict) >= BAD
    assert 0 < verdict["epsilon"] <= 200.2
    assert verdict["delta"] == 1e-6


def test_another_method(screen):
    folder = sites(data=[(x[:20], y[:20]) for x, y in shards(5)])
    assert screen(folder, "--method", "paper")["method"] == "paper"


READING = [
    *("--client-column", "site", "--label-column", "chiffre é", "--ignore-column", "exported"),
    *("--encoding", "cp1252", "--decimal", "comma"),
]


@pytest.fixture
def export():
    """One table. Unless it is ignored, `exported` makes a site's magnitude absurd."""
    rows = pooled("chiffre é")
    rows["exported"] = np.where(rows["site"] == "site-5", 1e12, 1) * (1 + rows.index % 7)
    rows.to_csv("export.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    return "export.csv"


def test_one_table_with_a_client_column(screen, export):
    assert removed(screen(export, *READING)) == BAD


def test_simulate_reads_the_same_table(export):
    assert simulated_clients(export, *READING) == SITES


@pytest.fixture
def central():
    x, y = map(np.concatenate, zip(*shards(6, poisoned=()), strict=True))
    np.savez("central.npz", x=x, y=y, test_x=x[:50], test_y=y[:50])
    return "central.npz"


def test_screen_takes_a_partitioner(screen, central):
    verdict = screen(central, "--partitioner", "iid(12)")
    assert {client["name"] for client in verdict["clients"]} == set(map(str, range(12)))


@pytest.mark.parametrize(
    "partitioner",
    [
        "dirichlet(num_partitions=6, alpha=5)",
        "PathologicalPartitioner(6, num_classes_per_partition=8)",
    ],
)
def test_simulate_takes_a_partitioner(central, partitioner):
    assert simulated_clients(central, "--partitioner", partitioner) == set("012345")


def test_a_saved_hugging_face_data_set():
    import datasets

    datasets.Dataset.from_pandas(pooled()).save_to_disk("on-disk")
    assert simulated_clients("on-disk", "--client-column", "site") == SITES


def test_a_local_hugging_face_data_set_by_name(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "local").mkdir()
    pooled().to_parquet(tmp_path / "local" / "train.parquet")
    assert simulated_clients(f"hf:{tmp_path / 'local'}", "--client-column", "site") == SITES


def test_an_expected_error_is_one_line(capfd):
    status = command("screen", "nowhere")
    # Python prints a status that is text, and exits with 1.
    error = capfd.readouterr().err + (status if isinstance(status, str) else "")
    assert status != 0
    assert "nowhere" in error
    assert len(error.strip().splitlines()) == 1
