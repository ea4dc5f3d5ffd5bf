"""The server's rounds of the `linear` method, which docs/method.md explains."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from threadpoolctl import threadpool_limits

from flwr_robust.errors import ScreeningError
from flwr_robust.methods.base import Finding, Findings, Session, State
from flwr_robust.methods.linear import reference
from flwr_robust.methods.linear.cleaning import clean
from flwr_robust.methods.linear.discriminator import Classifier, Patterns
from flwr_robust.methods.linear.findings import findings
from flwr_robust.methods.linear.fitting import Groups, fit_classifier, lessons
from flwr_robust.methods.linear.judging import Standard, Tallies
from flwr_robust.methods.linear.messages import GroupMeans, Score, Summarise, Tally, is_wide
from flwr_robust.methods.linear.options import THRESHOLD, LinearOptions
from flwr_robust.methods.linear.patterns import fit_patterns
from flwr_robust.methods.linear.shift import UsualInputs
from flwr_robust.schema import Array, Description

SUSPECT = 1e-3
"""The trust in a client that is left out of a fit. It still supplies a class that only it holds."""
COPIES = (
    "Some clients hold copies of the same data, and so are no independent witnesses. "
    "Check that each node loads a partition of its own."
)

# NumPy and SciPy each bring a pool of BLAS threads. Used in turns, they starve each other.
_one_thread = partial(threadpool_limits, 1, user_api="blas")


class LinearState(State):
    """The reference set, against which late nodes are judged."""

    content: Groups
    texture: Groups
    trust: Array
    power: Array
    content_groups: int
    texture_groups: int
    inputs: UsualInputs
    standard: Standard


@dataclass(frozen=True, kw_only=True)
class Linear(LinearOptions[LinearState]):
    """Has each client score its samples with a discriminator fitted to the other clients.

    It needs no clean data and no count of attackers, and removes nobody if nobody stands out.

    Args:
        false_removal_rate: The nominal chance that a federation without poison loses a client.
            Under attack, it is the nominal limit on the share of honest clients lost.
        max_removed: The largest share of the clients that one screening may remove. If more
            stand out, the least suspect of them are kept and the verdict carries a warning.
    """

    state_type = LinearState
    cleans = any_task = True

    def screen(self, session: Session, saved: LinearState | None) -> Findings:
        outlines, classes = _outlines(session), len(session.schema.labels)
        chosen = reference.choose(outlines)
        content_groups, texture_groups = reference.groups_a_class(
            [outlines[n] for n in chosen], classes
        )

        # The reference clients summarise their data. Of several copies, only one counts.
        summaries = session.ask(Summarise(data=session.schema, groups=content_groups), chosen)
        _require_most(session, chosen, summaries)
        contents = {node: summary.content for node, summary in summaries.items()}
        copies = reference.find_copies(outlines, contents)
        spared = copies if reference.can_spare_copies([outlines[n] for n in contents]) else {}
        members = [node for node in contents if node not in spared]
        power = _usual_power([summaries[node].power for node in members])
        scoring = _Scoring(session, classes, power, texture_groups)
        content = scoring.groups(members, contents)

        # Each scores its labels by the other folds, which shows whom to learn from.
        dealt = reference.folds(len(members))
        folds = dict(zip(members, dealt.tolist(), strict=True))
        others = [dealt != fold for fold in range(dealt.max() + 1)]
        taught = np.array([lessons(content, rest, classes) for rest in others])
        everyone = np.ones(len(members))
        replies = scoring.ask(
            folds, [fit_classifier(content, r, everyone, classes) for r in others]
        )
        _require_most(session, members, replies)
        inputs = UsualInputs.fit(content, [*replies.values()], session.schema.task)
        tallies = Tallies.of([*replies.values()], taught[[folds[node] for node in replies]], inputs)
        _, ordinary = Standard.fit(tallies, np.arange(len(replies)), self.false_removal_rate)
        trust = np.where(np.isin(members, np.array([*replies])[ordinary]), 1, SUSPECT)
        texture = scoring.groups(members, {node: reply.texture for node, reply in replies.items()})

        # Everyone scores its samples by what the ordinary clients teach.
        # A suspect that holds another client's inputs under wrong labels is kept out of the
        # covariance, where it would make that honest client look wrong.
        presence = np.where(reference.shares_inputs([outlines[n] for n in members]), trust, 1)
        classifiers = [fit_classifier(content, trust * r, presence, classes) for r in others]
        taught = np.array([lessons(content, trust * rest, classes) for rest in others])
        with _one_thread():
            patterns = fit_patterns(texture, trust, classes, wide=is_wide(session.schema.shape))
        turns = {node: turn % len(others) for turn, node in enumerate(session.nodes)}
        folds = turns | folds | {copy: folds[original] for copy, original in spared.items()}
        asked = scoring.requests(folds, classifiers, patterns)
        replies = session.ask_each(asked)
        _require_most(session, members, replies.keys() & members)
        replies |= {n: replies[twin] for n, twin in spared.items() if {n, twin} <= replies.keys()}

        def tallied(some: Mapping[str, Tally]) -> Tallies:
            return Tallies.of([*some.values()], taught[[folds[node] for node in some]], inputs)

        tallies, rows = tallied(replies), np.flatnonzero(np.isin([*replies], members))
        standard, _ = Standard.fit(tallies, rows, self.false_removal_rate)
        found = _findings(session, replies, standard, tallies)
        trust[[node in found and found[node].removed for node in members]] = SUSPECT
        found = clean(
            session, found, asked, replies, lambda r: _findings(session, r, standard, tallied(r))
        )

        state = LinearState(
            content=content,
            texture=texture,
            trust=trust,
            power=power,
            content_groups=content_groups,
            texture_groups=texture_groups,
            inputs=inputs,
            standard=standard,
        )
        result = self.capped(found, state)
        return replace(result, warnings=(*result.warnings, COPIES)) if copies else result

    def admit(self, session: Session, state: LinearState) -> Findings:
        """Late nodes show how their inputs vary and what patterns they hold, but have no vote."""
        known, classes = len(state.trust), len(state.standard.wrong)
        scoring = _Scoring(session, classes, state.power, state.texture_groups)
        chosen = reference.choose(_outlines(session))
        summaries = session.ask(Summarise(data=session.schema, groups=state.content_groups), chosen)
        late, trust = [*summaries], np.pad(state.trust, (0, len(summaries)))
        contents = {node: summary.content for node, summary in summaries.items()}
        content = scoring.groups(late, contents, state.content, known)
        presence = np.where(trust > 0, 1, min(1, known / 2 / max(len(late), 1)))  # a minority
        classifiers = [fit_classifier(content, trust, presence, classes)]

        replies = scoring.ask(dict.fromkeys(late, 0), classifiers)
        textures = {node: reply.texture for node, reply in replies.items()}
        texture = scoring.groups(late, textures, state.texture, known)
        with _one_thread():
            patterns = fit_patterns(texture, trust, classes, wide=is_wide(session.schema.shape))

        asked = scoring.requests(dict.fromkeys(session.nodes, 0), classifiers, patterns)
        if not (replies := session.ask_each(asked)):
            return Findings({}, THRESHOLD)
        taught = lessons(state.content, state.trust, classes)

        def judge(some: Mapping[str, Tally]) -> dict[str, Finding]:
            tallies = Tallies.of([*some.values()], np.tile(taught, (len(some), 1)), state.inputs)
            return _findings(session, some, state.standard, tallies)

        return Findings(clean(session, judge(replies), asked, replies, judge), THRESHOLD)


@dataclass(frozen=True)
class _Scoring:
    """What the rounds of scoring have in common."""

    session: Session
    classes: int
    power: Array
    texture_groups: int

    def ask(self, folds: Mapping[str, int], classifiers: Sequence[Classifier]) -> dict[str, Tally]:
        return self.session.ask_each(self.requests(folds, classifiers, None))

    def requests(
        self, folds: Mapping[str, int], classifiers: Sequence[Classifier], patterns: Patterns | None
    ) -> dict[str, Score]:
        """Return each node's request, with its fold's classifier."""
        request = partial(
            Score,
            data=self.session.schema,
            power=self.power,
            groups=self.texture_groups,
            patterns=patterns,
        )
        requests = [[request(classifier=c, half=half) for half in (0, 1)] for c in classifiers]
        return {node: requests[fold][self._half(node)] for node, fold in folds.items()}

    def groups(
        self,
        nodes: Sequence[str],
        means: Mapping[str, GroupMeans | None],
        earlier: Groups | None = None,
        first: int = 0,
    ) -> Groups:
        """Return the nodes' groups as one table, in which the nodes are numbered from `first`."""
        numbered = enumerate(nodes, first)
        replies = ((i, own, self._half(n)) for i, n in numbered if (own := means.get(n)))
        return Groups.of(replies, self.classes, earlier)

    def _half(self, node: str) -> int:
        return reference.half(_outlines(self.session)[node])


def _outlines(session: Session) -> Mapping[str, Description]:
    return cast(Mapping[str, Description], session.participants)


def _usual_power(powers: Sequence[Array]) -> Array:
    """Return the median of those that are not withheld, or else one that whitens nothing."""
    shown = [power for power in powers if power.any()]
    return np.asarray(np.median(shown, axis=0)) if shown else np.ones_like(powers[0])


def _require_most(session: Session, asked: Collection[str], answered: Collection[str]) -> None:
    session.require_quorum()
    if 2 * len(answered) <= len(asked):
        raise ScreeningError(
            f"only {len(answered)} of the {len(asked)} nodes that the others are compared with "
            "answered; repair or exclude the rest"
        )


def _findings(
    session: Session, nodes: Collection[str], standard: Standard, tallies: Tallies
) -> dict[str, Finding]:
    examples = np.array([session.participants[node].examples for node in nodes])
    found = findings(standard, tallies, session.schema, examples)
    return dict(zip(nodes, found, strict=True))
