"""What the pages say of the grounds on which a verdict stands."""

import pytest
from support.verdicts import ONE_WIDTH, client, judged, texts, unjudged, verdict

from flwr_robust.verdict import CLEANED, REVIEW, TriggerReach


def swapped(count, examples=100):
    facts = {"code": "wrong-labels", "examples": examples}
    return [client(f"s{n}", 3, ("benign",), **facts) for n in range(count)]


def test_two_camps_are_both_shown_and_neither_is_called_poisoned(show):
    page = show(whole := verdict(*judged(8), *swapped(4)))
    assert texts(page, "h1") == [
        "Yes. Two camps contradict each other: the labels of 4 clients against those of 8. "
        "Screening sided with the larger camp, but cannot tell which is right."
    ]
    camps = [texts(camp, ".name") for camp in page.locator("#camps article").all()]
    assert camps == [[f"j{n}" for n in range(8)], [f"s{n}" for n in range(4)]]
    assert "No close calls" not in page.inner_text("#certainty")
    assert texts(page, "#advice b")[0] == "First find out which camp is right."

    certainty = show(whole, notice_for="s0").inner_text("#certainty")
    assert "Your labels may be the right ones." in certainty
    assert "no close call" not in certainty


@pytest.mark.parametrize(
    ("others", "is_camp"),
    [
        (swapped(2), False),
        (swapped(2, examples=400), True),
        (swapped(1, examples=4000), False),
        ([client(f"t{n}", 3, axis=1, code="pattern") for n in range(5)], False),
    ],
    ids=["few", "few but large", "one", "triggers"],
)
@ONE_WIDTH
def test_a_camp_has_a_quarter_of_the_clients_or_of_the_data(show, others, is_camp):
    page = show(verdict(*judged(10), *others))
    assert page.locator("#camps").count() == is_camp
    assert "assumed to be mostly right" in page.inner_text("#certainty")


@ONE_WIDTH
def test_where_nobody_can_be_judged_equal_camps_are_named_as_a_cause(show):
    page = show(verdict(*(unjudged(f"u{n}", 50) for n in range(12))))
    assert "Two camps of equal size" in page.inner_text("h1")


@pytest.mark.parametrize(("examples", "is_clear"), [(50, True), (200, False)])
def test_a_green_no_needs_a_reach_worth_having(show, examples, is_clear):
    weak = client("weak", 0.2, code="ordinary", detectable=0.5, examples=examples)
    page = show(whole := verdict(*judged(9), weak))
    assert page.locator("#answer.clear").count() == is_clear
    assert ("Go ahead" in page.inner_text("#advice")) == is_clear
    doubt = (
        "Cannot tell: nothing stands out, but at 1 of 10 clients screening would notice only 50%"
    )
    assert texts(page, "h1")[0].startswith("No, as far" if is_clear else doubt)

    page = show(whole, notice_for="weak")
    assert "screening could see little" in page.inner_text("#found.caution h1")


def test_a_trigger_is_shown_with_its_sites_whatever_became_of_them(show):
    doubt = REVIEW.of(finding="A mark.", advice="Look.").fields
    cleaned = CLEANED.of(count=9, cause="A mark.").fields
    page = show(
        verdict(
            *judged(9),
            client("out", 5, ("spam",), axis=1, code="pattern", trigger="word"),
            client("mended", 0.2, ("spam",), trigger="word", dropped=9, **cleaned),
            client("unsure", 0.9, ("spam",), axis=1, trigger="word", **doubt),
            client("elsewhere", 4, ("ham",), axis=1, code="pattern", trigger="word"),
            client("relabelled", 0.2, ("spam",), dropped=9, **cleaned),
        )
    )
    assert texts(page, "#triggers article") == [
        "A rare word, in the class spam Removed: out Cleaned: mended To be reviewed: unsure",
        "A rare word, in the class ham Removed: elsewhere",
    ]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"triggers": [TriggerReach(kind="value", records=40)]}, "is not differential privacy"),
        ({"epsilon": 8, "delta": 1e-5, "triggers": []}, "makes them differentially private"),
        ({"method": "neural"}, "can reveal records"),
        ({}, "does not say"),
    ],
    ids=["linear", "private", "neural", "older"],
)
@ONE_WIDTH
def test_both_pages_say_what_left_the_nodes(show, fields, words):
    for name in None, "j0":
        assert words in show(verdict(*judged(4), **fields), notice_for=name).inner_text("#sent")
