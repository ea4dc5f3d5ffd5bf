"""What screening could have seen, as the terminal and the HTML report both say it."""

from statistics import median_high

from flwr_robust.verdict import (
    BLIND_SHARE,
    CLEANED,
    DIFFERENT,
    OVERRULED,
    REVIEW,
    UNJUDGED,
    ClientVerdict,
    Task,
    Verdict,
    unjudged_share,
)

WEAK = 0.4
"""A pass is weak evidence if screening would notice only this share of wrong labels, or more."""
NOTES = (REVIEW.code, CLEANED.code, UNJUDGED.code, DIFFERENT.code)
"""The codes of clients that train, but with a note beside their status."""

TARGETS: dict[Task, str] = {
    "classification": "labels",
    "multilabel": "labels",
    "regression": "targets",
    "segmentation": "masks",
    "generation": "responses",
}
UNSEEN: dict[Task, str] = {
    "classification": "a faint trigger",
    "multilabel": "a faint trigger, or a label that is only ever left out",
    "regression": "a faint trigger, or targets that are all shifted or scaled alike",
    "segmentation": "a trigger, or slightly wrong outlines",
    "generation": "a backdoor whose responses vary, or responses that are false but on topic",
}
"""What screening does not see in each task, whatever a client's `detectable` is."""
TRIGGERS = {
    "pattern": "a patch or another plain pattern",
    "value": "a rare value in a column",
    "word": "a rare word",
}


def status_of(client: ClientVerdict) -> str:
    noted = client.trusted and client.code in NOTES
    return f"{client.status}, {client.code}" if noted else client.status


def is_scored(client: ClientVerdict) -> bool:
    """Whether the client was scored. Both a clear pass and no test are stored as a score of 0."""
    untested = client.code == OVERRULED.code or (
        client.code == UNJUDGED.code and not client.position
    )
    return bool(client.score) or (client.trusted and not untested)


def by_attention(verdict: Verdict) -> list[ClientVerdict]:
    """Return the most suspect first, and trusted clients with a note before the ordinary."""

    def rank(client: ClientVerdict) -> tuple[bool, bool, bool, bool, float]:
        passed = client.score <= verdict.threshold
        plain = client.code != REVIEW.code, client.code not in NOTES
        return client.trusted, passed, *plain, -client.score

    return sorted(verdict.clients, key=rank)


def blind_spot(verdict: Verdict) -> str:
    """Say how much of the data could not be judged, or nothing if that is under a tenth."""
    if (share := unjudged_share(verdict.clients)) < BLIND_SHARE:
        return ""
    sized = any(client.examples for client in verdict.clients)
    return f"{share:.0%} of the {'data' if sized else 'clients'} that train could not be judged"


def weakly_tested(verdict: Verdict) -> list[ClientVerdict]:
    """Return the trusted clients with `detectable` >= `WEAK`, if they hold a tenth of the data."""
    trusted = [client for client in verdict.clients if client.trusted]
    weak = [client for client in trusted if (client.detectable or 0) >= WEAK]
    held, total = (sum(client.examples or 1 for client in each) for each in (weak, trusted))
    return weak if held >= BLIND_SHARE * total else []


def reach(verdict: Verdict) -> str:
    """Return what screening would have caught among the clients that train."""
    trusted = [client for client in verdict.clients if client.trusted]
    shares = [client.detectable for client in trusted if client.detectable]
    unjudged = sum(client.code == UNJUDGED.code for client in trusted)
    sentences = [f"{unjudged:,} of the trusted could not be judged."] if unjudged else []
    if doubtful := sum(client.code == REVIEW.code for client in trusted):
        sentences.insert(
            0, f"{doubtful:,} of the trusted should be reviewed. Each reason says what to check."
        )
    if shares:
        typical, worst = median_high(shares), max(shares)
        sentences.append(
            f"A typical {'judged' if unjudged else 'trusted'} client would be caught nine times "
            f"in ten if {typical:.0%} of its {TARGETS[verdict.task]} were wrong."
        )
        if worst > typical:
            sentences.append(f"The hardest to judge would need {worst:.0%}.")
        sentences.append(f"Less poison may pass, and so may {UNSEEN[verdict.task]}.")
    elif trusted and not unjudged:
        sentences.append("This verdict does not say how much poison could have passed unseen.")
    return " ".join(sentences + (_trigger_reach(verdict) if trusted else []))


def _trigger_reach(verdict: Verdict) -> list[str]:
    if verdict.epsilon is not None:
        return ["Private screening does not look for triggers as such."]
    if verdict.triggers == ():
        return ["It did not look for triggers."]
    sentences = [
        f"A backdoor that is triggered by {TRIGGERS[each.kind]} would be found if about "
        f"{each.records:,} relabelled records carried it, at all clients together."
        if each.records
        else f"A backdoor that is triggered by {TRIGGERS[each.kind]} could pass at any rate."
        for each in verdict.triggers or ()
    ]
    if augmented := sum(client.trusted and client.augmented for client in verdict.clients):
        sentences.append(
            f"{augmented:,} of the trusted showed only augmented records, in which a trigger "
            "moves and may pass. Have `data` return them as they are stored."
        )
    return sentences
