"""The manual's code runs as typed, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from support.nodes import Nodes, initial_arrays, shards

import flwr_robust
from flwr_robust.harness.engines import LocalGrid

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "clients/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, *languages):
    found = re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text("utf-8"), flags=re.DOTALL)
    chosen = [(language, code) for language, code in found if language in languages]
    assert chosen
    return chosen


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("your-data.md", r"(hospital-[49] +removed.*\n){2}hospital-\d+ +trusted"),
        ("report.md", "Saved verdict.html"),
    ],
)
def test_the_commands_run(page, printed, run):
    outputs = []
    for language, code in blocks(f"docs/{page}", "python", "bash"):
        if language == "python":
            exec(code, {})
            continue
        for command in code.splitlines():
            status, output = run(*shlex.split(command)[1:])
            assert status == 0
            outputs.append(output)
    assert re.search(printed, "".join(outputs))


def test_the_readmes_lines_defend_an_app():
    nodes = Nodes(shards())
    names = {"FedAvg": FedAvg, "app": nodes.plain, "load_train_data": nodes.load}
    [(_, code)] = blocks("README.md", "python")
    exec(code, names)
    result = names["strategy"].start(LocalGrid(names["app"], num_nodes=12), initial_arrays(), 1)
    assert result.train_metrics_clientapp[1]["screening-removed"] == 2


@pytest.mark.parametrize(
    ("page", "printed"),
    [("operating.md", "17 trusted, 3 removed"), ("privacy.md", r"(8\.0|7\.99)\d* 1e-05")],
)
def test_the_servers_examples_run(page, printed, capsys):
    for _, code in blocks(f"docs/{page}", "python"):
        exec(code, {"grid": Nodes(shards(20, size=80)), "arrays": initial_arrays()})
    assert re.search(printed, capsys.readouterr().out)


def test_the_references_examples_run():
    def load(context):  # a token for each inked pixel
        x, y = shards()[context.node_config["partition-id"]]
        return (x.reshape(-1, 64) > 0.5) * range(64), y

    [(_, code), (_, verdict)] = blocks("docs/reference.md", "python", "json")
    exec(code, names := {"load_tokens_and_labels": load})
    screening = flwr_robust.RobustFedAvg(seed=0, expected_nodes=12)
    assert screening.screen(LocalGrid(names["app"], num_nodes=12)).counts()["removed"] == 2

    Path("verdict.json").write_text(verdict)
    assert flwr_robust.Verdict.load("verdict.json").clients[0].name == "site-3"


@pytest.mark.ray
def test_the_engines_example_runs():
    seen, server_app = [], ServerApp()
    server_app.main()(lambda grid, context: seen.append(len(grid.get_node_ids())))
    names = {
        "client_app": ClientApp(),
        "server_app": server_app,
        "strategy": FedAvg(fraction_train=0, fraction_evaluate=0),
        "arrays": initial_arrays(),
    }
    [(_, code)] = blocks("docs/scale.md", "python")
    exec(code.replace("gpus_per_actor=0.25", "num_actors=1"), names)
    assert seen == [2500]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
