"""Screening's result, and the file that holds it."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, computed_field, model_validator

from flwr_robust.errors import DataError, explain
from flwr_robust.files import atomic_path
from flwr_robust.migrations import upgrade_verdict

Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="backslashreplace").decode())]
"""Text with surrogates escaped. An undecodable file name has those, and JSON cannot hold them."""
Status = Literal["trusted", "removed", "unscreened"]
Task = Literal["classification", "regression", "multilabel", "segmentation", "generation"]
TriggerKind = Literal["pattern", "value", "word"]
"""A fixed pattern in images, series or embeddings, a rare value in a column, or a rare word."""
TASKS_WITH_CLASSES = ("classification", "multilabel")
"""In other tasks, screening makes up classes from the targets, so a verdict names none."""


@dataclass(frozen=True)
class Reason:
    """Why a client was judged so. Define it as a constant, and fill in the details with `of`.

    Attributes:
        code: The kind of reason, for programs.
        template: A sentence for people, with a `{name}` for each detail.
        details: The values of those names.

    Example:
        >>> from flwr_robust.extend import Reason
        >>> print(Reason("dark", "Its images are {share:.0%} black.").of(share=0.9))
        Its images are 90% black.
    """

    code: str
    template: str
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def of(self, **details: object) -> Self:
        """Return a copy with more details.

        Args:
            **details: Values for names in the template.
        """
        return replace(self, details={**self.details, **details})

    @property
    def fields(self) -> dict[str, Any]:
        """The `code` and the `reason` of a ClientVerdict."""
        return {"code": self.code, "reason": str(self)}

    def __str__(self) -> str:
        return self.template.format(**self.details)


EXCLUDED = Reason("excluded", "The operator excluded it.")
OVERRULED = Reason("overruled", "The operator trusts it. Screening said: {cause}")
RETURNED = Reason("returned", "It was removed before, under another id. {cause}")
UNJUDGED = Reason("unjudged", "It could not be judged: {cause}.")
_NOTICED = "Screening would have noticed if {share:.0%} of its labels, or more, were wrong."
CLEAR = Reason("ordinary", f"Passed. {_NOTICED}")
DIFFERENT = Reason(
    "different",
    f"Passed. Its inputs differ from most clients', but its labels agree with theirs. {_NOTICED}",
)
REVIEW = Reason("review", "A person should review it. {finding} {advice}")
"""The reason for a client that trains, but that a person should check. See `Finding`."""
CLEANED = Reason(
    "cleaned", "It passed after setting {count:,} samples aside. What was found: {cause}"
)

BLIND_SHARE = 0.1
BLIND_SPOT = (
    "A tenth of the data or more could not be judged, and may hold poison unseen. Each such "
    "client's reason says why. It helps to spell labels alike everywhere, to pass `features` that "
    "suit the inputs, such as an encoder for text, and under a privacy budget to raise epsilon."
)
REPORTED_ONLY = "The verdict is only reported: every node trains."


@dataclass(frozen=True)
class Finding:
    """A method's or a check's judgement of one client.

    Attributes:
        removed: Whether it may not train.
        score: How far its data stand apart, on the scale of the threshold.
        reason: Why it was judged so.
        classes: The labels that stood out.
        position: Where the report plots it.
        detectable: The least share of wrong labels that would have been caught.
        dropped: The size of its quarantine, if it passes after cleaning.
        cleanable: Whether it holds records that it should set aside, be it removed or not.
        partial: Whether some of its records went unjudged, as the reference lacks their classes.
        trigger: The kind of trigger that it holds or may hold.

    Example:
        >>> from flwr_robust.extend import REVIEW, Finding
        >>> reason = REVIEW.of(finding="Its images are dark.", advice="Check its camera.")
        >>> Finding(removed=False, score=0.8, reason=reason).reason.code
        'review'
    """

    removed: bool
    score: float
    reason: Reason
    classes: tuple[str, ...] = ()
    position: tuple[float, float] | None = None
    detectable: float | None = None
    dropped: int = 0
    cleanable: bool = False
    partial: bool = False
    trigger: TriggerKind | None = None


class TriggerReach(BaseModel):
    """A kind of trigger that screening looked for, and how much of it would have been found.

    Attributes:
        kind: A `"pattern"`, a column's `"value"` or a `"word"`.
        records: How many relabelled records must carry it, at all sites together, to be found.
            None if no number would do.

    Example:
        >>> from flwr_robust.extend import TriggerReach
        >>> TriggerReach(kind="word", records=40)
        TriggerReach(kind='word', records=40)
    """

    model_config = ConfigDict(frozen=True)

    kind: TriggerKind
    records: int | None = Field(default=None, gt=0)


class ClientVerdict(BaseModel):
    """What screening decided about one client, and why.

    Attributes:
        id: The node's id. Trust attaches to this alone.
        name: What the node calls itself, from its node config.
        status: `"trusted"`, `"removed"`, or `"unscreened"` if it is to be asked again.
        weight: Its share of the average if every trusted client trained.
        score: How far its data stand apart; compare with the threshold. Zero if not scored.
        detectable: The least share of its labels that, if wrong, is caught nine times in ten.
        augmented: Whether it showed only augmented records, in which a trigger may pass.
        code: The kind of reason, for programs. It may be empty in a verdict from version 1.
        reason: Why it was judged so, for people.
        classes: The labels that stood out.
        trigger: The kind of trigger or mark that it holds, may hold or has set aside.
        position: Its label and pattern scores, by which the report plots it.
        examples: How many records it showed.
        dropped: How many of those it has in quarantine, and trains without.
        fingerprint: A digest of its data under its own key, which shows whether they have changed.

    Example:
        >>> from flwr_robust import ClientVerdict
        >>> ClientVerdict(id="7", status="unscreened", reason="It timed out.").trusted
        False
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    id: str
    name: Text = ""
    status: Status
    weight: float = Field(default=0.0, ge=0)
    score: float = 0.0
    detectable: float | None = Field(default=None, gt=0, le=1)
    augmented: bool = False
    code: str = ""
    reason: Text
    classes: tuple[Text, ...] = ()
    trigger: TriggerKind | None = None
    position: tuple[float, float] | None = None
    examples: int = Field(default=0, ge=0)
    dropped: int = Field(default=0, ge=0)
    fingerprint: str = ""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def trusted(self) -> bool:
        """Whether it trains."""
        return self.status == "trusted"


class Verdict(BaseModel):
    """Screening's decision on every client. Printing it gives a table.

    Attributes:
        version: That of the file's format.
        method: The name of the method that screened.
        task: What the federation learns, such as `"classification"`.
        seed: The seed of screening's randomness.
        rounds: Rounds of messages that screening has taken.
        epsilon: The most privacy that this run's screening has cost a node, if it is private.
        delta: The delta that goes with `epsilon`.
        threshold: The score past which a client is removed.
        triggers: The triggers that it could have seen. None if the method does not say.
        enforced: False if it was only reported, so that every node trained whatever it says.
        warnings: What the operator should know about the whole federation.
        clients: Each client's judgement.

    Example:
        >>> from flwr_robust import ClientVerdict, Verdict
        >>> client = ClientVerdict(id="7", status="removed", reason="Its labels are wrong.")
        >>> Verdict(method="linear", seed=0, rounds=8, threshold=1, clients=[client]).counts()
        {'trusted': 0, 'removed': 1, 'unscreened': 0}
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: Literal[2] = 2
    method: str
    task: Task = "classification"
    seed: int
    rounds: int
    epsilon: float | None = None
    delta: float | None = None
    threshold: float
    triggers: tuple[TriggerReach, ...] | None = None
    enforced: bool = True
    warnings: tuple[Text, ...] = ()
    clients: tuple[ClientVerdict, ...]

    _upgrade = model_validator(mode="before")(upgrade_verdict)

    def counts(self) -> dict[Status, int]:
        """Return how many clients are trusted, removed and unscreened."""
        counts = Counter(client.status for client in self.clients)
        statuses: tuple[Status, ...] = ("trusted", "removed", "unscreened")
        return {status: counts[status] for status in statuses}

    def to_json(self) -> str:
        """Return the text that `save` writes."""
        return self.model_dump_json(indent=2)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the verdict as JSON, atomically.

        Args:
            path: The file, which is replaced if it exists.
        """
        with atomic_path(path) as draft:
            draft.write_text(self.to_json() + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a verdict that `save` wrote, in this release or an earlier one.

        Args:
            path: The file.

        Raises:
            DataError: It is missing, is no verdict, or contradicts itself.
        """
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
            verdict = cls.model_validate_json(text)
        except (OSError, ValueError) as error:
            raise DataError(
                f"{path} is not a verdict of version 1 or 2 ({explain(error)}); "
                "give a file that Verdict.save wrote, or upgrade flwr-robust"
            ) from error
        for client, stored in zip(verdict.clients, json.loads(text)["clients"], strict=True):
            if stored.get("trusted", client.trusted) != client.trusted:
                raise DataError(
                    f"in {path}, client {client.id}'s `trusted` contradicts its `status`; "
                    "change both, or overrule it with the `trust` or `exclude` option"
                )
        return verdict

    def table(self, limit: int | None = None) -> str:
        """Return a summary and a row for each client, the most suspect first.

        Args:
            limit: The most rows to show.
        """
        ranked = sorted(self.clients, key=lambda client: (client.trusted, -client.score))
        rows = [("id", "name", "status", "weight", "score", "reason")] + [
            (c.id, c.name, c.status, f"{c.weight:.4f}", f"{c.score:.2f}", c.reason)
            for c in ranked[:limit]
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [", ".join(f"{count} {status}" for status, count in self.counts().items())]
        if cleaned := sum(client.code == CLEANED.code for client in self.clients):
            lines[0] += f"; {cleaned} of the trusted set samples aside"
        if unjudged := sum(client.code == UNJUDGED.code for client in self.clients):
            lines[0] += f"; {unjudged} of the trusted could not be judged"
        if doubtful := sum(client.code == REVIEW.code for client in self.clients):
            lines[0] += f"; {doubtful} of the trusted should be reviewed"
        if self.epsilon is not None:
            lines[0] += f"; privacy spent: epsilon {self.epsilon:.3g}, delta {self.delta:g}"
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if hidden := len(ranked) + 1 - len(rows):
            lines.append(f"... and {hidden} more")
        return "\n".join(map(printable, lines))

    def __str__(self) -> str:
        return self.table()


def unjudged_share(clients: Sequence[ClientVerdict]) -> float:
    """Return the share of the data that trains unjudged. Unknown sizes count as equal."""
    sizes = [(client.code, client.examples or 1) for client in clients if client.trusted]
    unjudged = sum(size for code, size in sizes if code == UNJUDGED.code)
    return unjudged / max(sum(size for _, size in sizes), 1)


def printable(text: str) -> str:
    """Escape control characters, so that a node's words cannot forge lines or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
