import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from flwr_robust import ClientVerdict, DataError, Verdict
from flwr_robust.harness.settings import Runtime
from flwr_robust.harness.sweeps.experiment import Experiment
from flwr_robust.report.experiment import run_experiment
from flwr_robust.report.html import write_report
from flwr_robust.verdict import BLIND_SPOT, DIFFERENT, EXCLUDED, UNJUDGED

HOSTILE = "</script></title><img src=x onerror=\"document.title='ran'\"> & {{ 7 * 7 }} <!--"


def client(name, score, classes=(), *, axis=0, **fields):
    position = (score, 0.1) if axis == 0 else (0.1, score)
    facts = {"id": f"node {name}", "status": "removed" if score > 1 else "trusted"}
    facts |= {"reason": f"Reason {axis}.", "position": position}
    return ClientVerdict(**facts | fields, name=name, score=score, classes=classes)


def verdict(*clients, **fields):
    facts = {"method": "linear", "seed": 1, "rounds": 2, "threshold": 1}
    return Verdict(**facts | fields, clients=clients)


HONEST = [client(f"h{number}", 0.1 + number / 100) for number in range(30)]


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("there is no Chromium on PATH to show the report in")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Open a report, which must log nothing, request nothing and fit the window."""
    page, events = browser.new_page(), []
    for kind in ("console", "pageerror", "request"):
        page.on(kind, lambda event: events.append(getattr(event, "url", event)))

    def show(saved=None):
        if saved:
            saved.save(tmp_path / "verdict.json")
        page.goto(write_report(tmp_path).as_uri())
        return page

    yield show
    assert events == [(tmp_path / "report.html").as_uri()]
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    page.close()


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def test_it_answers_the_operators_questions_in_order(show):
    page = show(
        verdict(
            *HONEST,
            client("flip 1", 5, ("7", "1")),
            client("flip 2", 4, ("1",)),
            client("flip 3", 1.1, ("7",)),
            client("door 1", 9, ("1",), axis=1),
            client("door 2", 8, ("1",), axis=1),
            client("other door", 7, ("3",), axis=1),
            client("cut", 0, status="removed", position=None, reason="It is cut short."),
            client("banned", 0.2, status="removed", **EXCLUDED.fields),
            client("silent", 0, status="unscreened", position=None),
        )
    )
    questions = ["Is anything wrong?", "Who?", "Why?", "How sure?", "What should I do?"]
    assert texts(page, "h2")[:5] == questions
    assert texts(page, "h1") == ["Yes. 6 of 39 clients have data that look poisoned."]
    assert dict(zip(texts(page, "#who dt"), texts(page, "#who dd"), strict=True)) == {
        "Group A: wrong labels 3": "flip 1 flip 2 flip 3",
        "Group B: odd pattern 2": "door 1 door 2",
        "Group C: odd pattern 1": "other door",
        "Unusable data 1": "cut",
        "Excluded by the operator 1": "banned",
        "Not screened 1": "silent",
    }
    assert texts(page, "#classes span") == ["1", "4", "7", "2", "3", "1"]
    assert "Only just removed: flip 3" in texts(page, "#certainty p")
    assert 'exclude=["door 1", "door 2", "other door", "flip 1"' in texts(page, "pre")[0]

    def heights(selector):
        return [mark.bounding_box()["y"] for mark in page.locator(f"#scores {selector}").all()]

    (threshold,) = heights(".threshold")
    assert sum(height < threshold for height in heights("circle")) == 6
    assert page.locator("#map circle").count() == 37


def test_a_clean_verdict_says_so(show):
    page = show(verdict(*(c.model_copy(update={"position": None}) for c in HONEST)))
    assert texts(page, "h1") == ["No. None of the 30 clients stands out."]
    assert page.locator("#who, #why, [data-key=detectable]").count() == 0
    assert "does not say how much poison" in page.inner_text("#reach")


def judged(count, **fields):
    """Ordinary clients of 100 samples, with a `detectable` from 10% up."""
    facts = {"code": "ordinary", "examples": 100} | fields
    return [client(f"j{n}", 0.3, detectable=(10 + n) / 100, **facts) for n in range(count)]


def unjudged(name, examples):
    return client(name, 0.1, examples=examples, **UNJUDGED.of(cause="of a cause").fields)


def test_an_all_clear_says_what_could_have_been_seen(show):
    page = show(verdict(*judged(11)))
    assert texts(page, "h1") == ["No. None of the 11 clients stands out."]
    assert "15% of its labels were wrong. The hardest to judge would need 20%" in page.inner_text(
        "#reach"
    )
    assert texts(page, "td.key-detectable") == [f"{share}%" for share in range(10, 21)]


def test_unjudged_and_different_clients_are_set_apart_from_the_ordinary(show):
    vendor = client("vendor", 0.2, detectable=0.05, examples=100, **DIFFERENT.of(share=0.05).fields)
    page = show(verdict(*judged(8), vendor, unjudged("tiny", 99)))
    assert texts(page, "h1") == ["No sign of poison, but 1 of 10 clients could not be judged."]
    assert dict(zip(texts(page, "#who dt"), texts(page, "#who dd"), strict=True)) == {
        "Trusted, but could not be judged 1": "tiny",
        "Trusted, with different inputs 1": "vendor",
    }
    assert page.locator("#map circle").count() == page.locator("#scores circle").count() == 10
    assert "Do not count the 1 unjudged client as clean." in texts(page, "#advice b")
    assert texts(page, "td.key-status")[:3] == [
        "trusted, different",
        "trusted, unjudged",
        "trusted",
    ]

    page.click("[data-key=detectable]")
    assert texts(page, "td.key-name")[:2] == ["tiny", "j7"]
    page.select_option("#status", "unjudged")
    assert texts(page, "td.key-name") == ["tiny"]
    page.select_option("#status", "trusted")
    assert page.locator("td.key-name").count() == 10


@pytest.mark.parametrize(
    ("suspects", "opening"),
    [([], "Cannot tell: "), ([client("x", 3)], "Yes. 1 of 11 clients has data that look poisoned")],
)
def test_the_first_line_tells_of_a_blind_spot_and_its_remedy(show, suspects, opening):
    page = show(verdict(*judged(9), unjudged("big", 100), *suspects, warnings=[BLIND_SPOT]))
    (line,) = texts(page, "h1")
    assert line.startswith(opening)
    assert "10% of the data that train could not be judged. To see more, spell labels" in line
    assert page.locator("[role=alert]").count() == 0
    assert "Go ahead" not in page.inner_text("#advice")
    assert "No close calls" not in page.inner_text("#certainty")


def test_under_a_budget_the_remedy_is_epsilon_and_sizes_are_unknown(show):
    page = show(verdict(*judged(3, examples=0), unjudged("u", 0), epsilon=1, delta=1e-5))
    assert "25% of the clients that train" in page.inner_text("h1")
    assert "raise epsilon" in page.inner_text("h1")
    assert "does not look for triggers" in page.inner_text("#reach")


def test_a_suspects_code_decides_its_group_and_the_advice(show):
    page = show(verdict(*judged(9), client("bank", 3, ("ok",), code="prevalence")))
    assert texts(page, "#who dt") == ["Group A: odd label share 1"]
    assert "oddly common" in page.inner_text("#advice")
    assert "a mark or value" not in page.inner_text("#advice")


def test_a_verdict_of_version_1_claims_no_reach(show, tmp_path):
    shutil.copy(Path(__file__).parents[1] / "release/saved/verdict.json", tmp_path)
    page = show()
    assert texts(page, "#who dt") == ["Group A: wrong labels 2"]
    assert "does not say how much poison" in page.inner_text("#reach")
    assert page.locator("[data-key=detectable]").count() == 0


def test_a_cap_that_spares_suspects_is_loud(show):
    page = show(verdict(*HONEST, client("x", 3, status="trusted"), warnings=["The cap."]))
    assert texts(page, "[role=alert]") == ["Warning. The cap."]
    assert texts(page, "#who dt") == ["Suspect, but still training 1"]
    assert "Go ahead" not in page.inner_text("#advice")


def test_a_defence_without_screening_gets_no_all_clear(show):
    page = show(verdict(client("a", 0, position=None), method="krum", rounds=0, threshold=0))
    assert texts(page, "h1") == ["Nobody was screened."]


def test_names_labels_and_reasons_stay_text(show):
    suspect = client(HOSTILE, 3, (HOSTILE,), reason=HOSTILE + "\u202e")
    page = show(verdict(*HONEST, suspect, method=HOSTILE, warnings=[HOSTILE]))
    assert page.locator("img").count() == 0
    for place in ("#who .name", "#classes span", "td.key-name", "q"):
        assert texts(page, place)[0] == HOSTILE
    assert texts(page, "td.key-reason")[0] == HOSTILE + r"\u202e"
    assert json.dumps(HOSTILE) in texts(page, "pre")[0]


def test_ten_thousand_clients_can_be_sorted_searched_and_paged(show, tmp_path):
    scores = np.random.default_rng(0).permutation(np.linspace(0.01, 1.25, 10_000))
    page = show(verdict(*(client(f"c{n}", score, ("8",)) for n, score in enumerate(scores))))
    assert (tmp_path / "report.html").stat().st_size < 4_000_000
    assert page.locator("*").count() < 1000
    assert texts(page, "td.key-name")[0] == f"c{scores.argmax()}"

    page.click("[data-key=score]")
    page.click("[data-key=score]")
    assert texts(page, "td.key-name")[0] == f"c{scores.argmin()}"
    page.click("[data-key=name]")
    page.click("#next")
    assert texts(page, "td.key-name")[:2] == ["c25", "c26"]
    page.select_option("#status", "removed")
    assert page.inner_text("#range").endswith(f"of {(scores > 1).sum():,}")
    page.select_option("#status", "")
    page.fill("#search", "C9999")
    assert texts(page, "td.key-name") == ["c9999"]
    page.click("#who .more")
    assert page.inner_text("#range").endswith(f"of {(scores > 1).sum():,}")


def test_a_run_is_compared_with_the_ground_truth(show, tmp_path):
    history = [{"round": r, "test_accuracy": r / 10, "attack_accuracy": 0.1} for r in (0, 9)]
    outcome = {"test_accuracy": 0.9, "attack_accuracy": 0.1, "history": history}
    outcome |= {"poisoned_kept": 0.5, "honest_kept": 1}
    result = {"version": 1, "settings": {"defense": "linear"}, "compared": {"none": outcome}}
    result |= outcome | {"poisoned_clients": ["caught", "h3"]}
    (tmp_path / "result.json").write_text(json.dumps(result))
    page = show(verdict(*HONEST, client("caught", 3)))
    assert texts(page, "#truth tbody tr") == ["Poisoned 1 1", "Honest 0 29"]
    assert "Poisoned, but trained: h3" in texts(page, "#truth p")
    assert page.locator("#training polyline").count() == 4


def test_a_sweep_shows_its_figure_means_and_tests(show, tmp_path):
    settings = {"clients": 10, "samples": 20, "rounds": 1, "width": 8}
    grid = {"poison_rate": [0.9, 1.0]}
    experiment = Experiment(defenses=["linear", "none"], settings=settings, grid=grid)
    run_experiment(experiment, tmp_path, Runtime(), work=tmp_path / "work")
    page = show()
    assert sorted(texts(page, "#answer tbody th")) == ["linear", "none", "oracle"]
    assert page.locator("#points tbody tr").count() == 6
    assert page.locator("#tests tbody tr").count() == 8
    assert page.evaluate("document.images[0].naturalWidth") > 0


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "does not exist"), (".", "holds no verdict"), ("notes.txt", "not a verdict")],
)
def test_what_is_no_saved_result_is_refused(name, cause, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(DataError, match=cause):
        write_report(tmp_path / name)
