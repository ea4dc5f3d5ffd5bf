"""Every command and code block of the tutorials runs as typed, and does what the page says."""

import csv
import json
import os
import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from benchmarks.deployment.apps import ROOT, edit
from benchmarks.deployment.flower import Flower
from flwr_robust import Verdict

TUTORIALS = ROOT / "docs/tutorials"
CELLS = json.loads((TUTORIALS / "compare-defences.ipynb").read_text("utf-8"))["cells"]
CODE_CELLS = [cell for cell in CELLS if cell["cell_type"] == "code"]


def follow(page, shell):
    """Do what a page's blocks say, in order, and return what each block of commands printed."""
    printed, text = [], (TUTORIALS / page).read_text("utf-8")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "bash":
            printed.append(shell.start("bash", "-ec", code).wait())
        elif language == "python":
            exec(code, {})
        elif language == "diff":
            apply(code)
        else:
            assert language == "text"
    return printed


def apply(diff):
    [path] = re.findall(r"^\+\+\+ b/(.*)", diff, re.MULTILINE)
    for hunk in diff.split("@@\n")[1:]:
        lines = hunk.splitlines(keepends=True)
        before = "".join(line[1:] for line in lines if line[0] in " -")
        after = "".join(line[1:] for line in lines if line[0] in " +")
        edit(Path(path), before, after)


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs commands in an empty folder, with a home of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    with Flower(tmp_path) as flower:
        yield flower


def removed(verdict):
    return {client.name: client for client in verdict.clients if not client.trusted}


def percentages(log):
    [found] = re.findall(r"Test accuracy: (\d+)%. Backdoor's success: (\d+)%", log)
    return [*map(int, found)]


@pytest.mark.flwr_run
def test_four_lines_remove_the_backdoor_from_an_app(shell):
    shutil.copytree(TUTORIALS / "digits-app", "docs/tutorials/digits-app")
    shell.start_simulation_link()
    undefended, defended, *_ = follow("defend-an-app.md", shell)

    accuracy, fooled = percentages(undefended)
    assert accuracy > 90
    assert fooled > 80
    assert percentages(defended)[0] >= accuracy
    assert percentages(defended)[1] < 3
    assert "Verdict: 8 trusted, 2 removed, 0 unscreened" in defended

    [saved] = shell.home.glob(".flwr-robust/runs/*/verdict.json")
    suspects = removed(Verdict.load(saved))
    findings = {name: (client.code, *client.classes) for name, client in suspects.items()}
    assert findings == {"3": ("pattern", "0"), "7": ("pattern", "0")}
    assert {page.name for page in Path("runs").glob("*.html")} == {"report.html", "notice-3.html"}
    assert list(shell.home.glob("**/.flwr-robust/suspects/3.html"))


def test_two_faulty_files_are_found_and_pass_once_repaired(shell):
    first, head, _, second = follow("check-files.md", shell)

    assert "8 clients: 6 trusted, 2 removed." in first
    suspects = removed(Verdict.load("first-look/verdict.json"))
    assert suspects.keys() == {"cedar", "oak"}
    assert suspects["cedar"].code == "wrong-labels"
    assert suspects["cedar"].score > 2
    assert re.search(r"oak\.csv, line \d+, column 'mean area'", suspects["oak"].reason)

    assert re.match(r'row,score,label,likelier_label,finding,origin\n.*"cedar.csv, line \d', head)
    rows = [*csv.DictReader(Path("first-look/suspects/cedar.csv").read_text().splitlines())]
    assert len(rows) > 71 / 2
    assert {row["label"] for row in rows} == {"benign", "malignant"}
    assert Path("first-look/report.html").exists()
    assert Path("first-look/suspects/cedar.html").exists()
    notice = Path("notices/notice-cedar.html").read_text("utf-8")
    assert set(re.findall(r"\b(ash|birch|cedar|elm|fir|hazel|oak|pine)\b", notice)) == {"cedar"}

    assert "8 clients: 8 trusted." in second
    assert "backdoor" in second
    assert all(0.15 < c.detectable < 0.35 for c in Verdict.load("second-look/verdict.json").clients)


def test_the_notebook_shows_where_screening_wins_and_fails(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", plt.close)
    names = {}
    for cell in CODE_CELLS:
        exec("".join(cell["source"]), names)

    accuracy, attack = (names["measures"].loc[f"{kind}_accuracy"] for kind in ("test", "attack"))
    assert accuracy.min() > 0.9
    assert attack["none"] > 0.9
    assert attack[["median", "multi-krum"]].min() > 0.5
    assert names["results"]["linear"].history == names["results"]["oracle"].history
    assert attack["linear"] < 0.05
    assert removed(names["verdict"]).keys() == set(names["undefended"].poisoned)
    assert len(names["undefended"].poisoned) == 4
    assert names["by_rate"].loc[0.02, "linear"] == names["by_rate"].loc[0.02, "none"] > 0.5
    assert names["by_rate"].loc[0.1, "linear"] < 0.05


def test_the_notebook_is_stored_with_the_outputs_of_one_whole_run():
    assert [cell["execution_count"] for cell in CODE_CELLS] == [1, 2, 3, 4, 5]
    outputs = [output for cell in CODE_CELLS for output in cell["outputs"]]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    # Errors and warnings quote the paths of whoever ran it.
    assert not [o for o in outputs if o["output_type"] == "error" or o.get("name") == "stderr"]
