"""Putting the tests' scores into words."""

from dataclasses import replace

import numpy as np

from flwr_robust.methods.base import Finding
from flwr_robust.methods.linear.judging import Standard, Tallies
from flwr_robust.methods.reach import RARE_CLASSES, WEAK_SIGNAL, cleared
from flwr_robust.schema import Array, Schema
from flwr_robust.verdict import DIFFERENT, Reason

WRONG_LABELS = Reason("wrong-labels", "Its samples {confusions}{more}.")
PATTERN = Reason(
    "pattern",
    "Its samples labelled {labels}{more} carry a pattern that its other classes and most other "
    "clients lack, as a backdoor's trigger would.",
)
PREVALENCE = Reason(
    "prevalence",
    "{share:.1%} of its samples are labelled {label}, against {usual:.1%} at most clients, and "
    "its inputs do not account for that.",
)
IN_OTHER_TASKS = {
    ("regression", "wrong-labels"): "Its targets do not follow its inputs as the others' do.",
    ("regression", "prevalence"): "Most of its targets are one and the same value.",
    ("regression", "pattern"): "Some of its samples with {labels} targets carry a pattern that its "
    "other samples and most other clients lack, as a backdoor's trigger would.",
    ("segmentation", "wrong-labels"): "Its masks do not fit its images as the others' do.",
    ("generation", "wrong-labels"): "Its responses have less to do with their prompts than the "
    "others' have.",
    ("generation", "prevalence"): "Most of its responses are one and the same.",
    ("generation", "pattern"): "Some of its prompts share words that always bring the same "
    "response, as a backdoor's trigger would.",
}
"""The same findings, where classes are only screening's way to read the targets."""
NAMED = 3
"""The most classes that a reason names."""


def findings(
    standard: Standard, tallies: Tallies, schema: Schema, examples: Array
) -> list[Finding]:
    """Return a finding for each client, from the test on which it scored highest."""
    scores, labels = standard.scores(tallies), schema.labels
    by_class = np.maximum(scores["class"], scores["confusion"])
    wrong = np.hstack([by_class, scores["labels"], scores["relabelling"]]).max(axis=1)
    prevalence, pattern = scores["prevalence"].max(axis=1), scores["pattern"].max(axis=1)
    covered = 2 * tallies.judged.sum(axis=1) > examples
    covered &= np.count_nonzero(tallies.lessons, axis=1) > 1
    detectable = np.where(covered, standard.detectable(tallies), np.nan)
    starts = np.searchsorted(tallies.confusions[:, 0], np.arange(len(examples) + 1))

    def accuse(client: int) -> tuple[Reason, list[int]]:
        # A response that a trigger brings fits no prompt either, so the pattern says more.
        rival = 1 if schema.task == "generation" else max(wrong[client], prevalence[client])
        if pattern[client] >= rival:
            blamed = _blamed(scores["pattern"][client])
            return PATTERN.of(labels=", ".join(labels[c] for c in blamed[:NAMED])), blamed
        if wrong[client] > 1:
            blamed = _blamed(by_class[client] + 1e-9 * tallies.doubt.mean[client])
            listed = "; those ".join(likeness(client, c) for c in blamed[:NAMED])
            return WRONG_LABELS.of(confusions=listed), blamed
        label = int(scores["prevalence"][client].argmax())
        share = tallies.counts[client, label] / tallies.counts[client].sum()
        usual = standard.nulls["prevalence"].mean[label]
        return PREVALENCE.of(share=share, label=labels[label], usual=usual), [label]

    def likeness(client: int, label: int) -> str:
        rows = tallies.confusions[starts[client] : starts[client + 1]].tolist()
        rivals = [(n, rival) for _, own, rival, n in rows if own == label]
        like = f"resemble class {labels[max(rivals)[1]]}" if rivals else "fit that class poorly"
        return f"labelled {labels[label]} {like}"

    def finding(client: int) -> Finding:
        position = float(max(wrong[client], prevalence[client])), float(pattern[client])
        cause = WEAK_SIGNAL if covered[client] else RARE_CLASSES
        found = replace(cleared(max(position), float(detectable[client]), cause), position=position)
        if found.score > 1:
            reason, blamed = accuse(client)
            more = f" ({len(blamed)} classes stand out in all)" if len(blamed) > NAMED else ""
            classes = tuple(labels[label] for label in blamed)
            if template := IN_OTHER_TASKS.get((schema.task, reason.code)):
                reason = replace(reason, template=template)
            return replace(found, removed=True, reason=reason.of(more=more), classes=classes)
        if tallies.differs[client] and found.detectable:
            return replace(found, reason=DIFFERENT.of(share=found.detectable))
        return found

    return [finding(client) for client in range(len(examples))]


def _blamed(scores: Array) -> list[int]:
    """Return the classes that score at least half as high as the highest, the highest first."""
    order = np.argsort(-scores)
    return list(order[scores[order] >= scores.max() / 2].tolist())
