"""Answering screening's requests from a client's training data, as far as its privacy allows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from logging import ERROR, INFO, WARNING
from typing import Any, cast

from flwr.common import log

from flwr_robust.client import introduction, kept, staff
from flwr_robust.client.changes import Watch
from flwr_robust.client.discretion import discreetly, openly
from flwr_robust.client.node import Node
from flwr_robust.client.quarantine import Cleaner
from flwr_robust.data.augmentation import unaugmented
from flwr_robust.data.embedding import load_features
from flwr_robust.data.node_data import NodeData, node_device
from flwr_robust.data.options import ClientOptions, TrainingData
from flwr_robust.data.records import UNCLEANABLE, can_clean
from flwr_robust.data.sources import is_separable
from flwr_robust.errors import DataError, SetupError, explain, fault_of
from flwr_robust.methods import find_answers
from flwr_robust.methods.base import CleaningAnswers
from flwr_robust.privacy.accounting import NO_LEDGER, Ledger, cost_of
from flwr_robust.privacy.noise import Noise
from flwr_robust.privacy.public_schema import LABEL_RANGE
from flwr_robust.protocol.cleaning import Cleaning
from flwr_robust.protocol.describe import (
    Describe,
    DescribePrivately,
    Introduction,
    PrivateIntroduction,
    Refine,
    Survey,
)
from flwr_robust.protocol.masks import public_key
from flwr_robust.protocol.notice import Noted, Notice
from flwr_robust.protocol.refusals import Refusal
from flwr_robust.protocol.totals import Sums, Total, seal
from flwr_robust.protocol.wire import (
    Packet,
    Payload,
    Request,
    check_version,
    decode,
    encode,
    kind_of,
)
from flwr_robust.verdict import printable

COMPLAINT = "complaint"
"""In a node's memory: what was wrong with its data, in full."""

_COMMON: dict[object, type[Request[Any]]] = {
    request.__name__: request for request in (Describe, DescribePrivately, Survey, Refine, Notice)
}

WEAKEST = 16, 1e-5
"""The largest epsilon, at this delta, that counts as protection where a node has no budget."""

INSEPARABLE = (
    "privacy needs each sample read exactly once, which a stream, ready-made batches or an "
    "unknown sampler cannot ensure; have `data` return arrays, or a Dataset or Subset with indices"
)


def respond(
    payload: Mapping[str, object],
    node: Node,
    options: ClientOptions,
    cleaner: Cleaner | None = None,
) -> Payload:
    """Answer a request, or refuse it.

    Any other failure is raised `discreetly`, which the server takes as a reason to ask again later.
    """
    with discreetly():
        request = _read(payload)
        protected = request.release is not None or isinstance(request, DescribePrivately)
        if protected or isinstance(request, Describe | Cleaning | Notice):
            kept.forget(node.memory)
        if isinstance(request, Notice):
            log_notice(node, request.text)
            if request.inspection:
                complaint = node.memory.get(COMPLAINT)
                outcome = request.text + (f" It says: {complaint}." if complaint else "")
                staff.show_removed(node, options, request.inspection, outcome)
            return encode(Noted())
        with openly():
            ledger = Ledger.configured(node.config)
            objection = _objection(request, node, options, ledger, protected=protected)
        if objection:
            return _declined(node, objection)
        cohort = request.cohort if isinstance(request, Total) else None
        if cohort and public_key(node.secret) not in cohort.ring:
            raise SetupError("it has lost its key, as in a restart during screening")
        node.memory.pop(COMPLAINT, None)
        if data := kept.recall(node, options, request.agreed):
            return _answer_from_kept(request, node, options, data)
        kept.forget(node.memory)
        return _answer(request, node, options, ledger, cleaner, protected=protected)


def _read(payload: Mapping[str, object]) -> Request[Any]:
    try:
        check_version(payload)
        kind = payload.get("kind")
        parts = [(name, part) for name, part in payload.items() if not isinstance(part, list)]
        return _decoded(_COMMON.get(kind) or find_answers(kind)[0], *parts)
    except DataError as error:
        raise SetupError(f"cannot read the screening request: {error}") from error


@lru_cache(maxsize=3)
def _decoded(kind: type[Request[Any]], *parts: tuple[str, object]) -> Request[Any]:
    """Simulated nodes share a process, and thousands of them get the same few requests."""
    return decode(dict(parts), kind)


def log_notice(node: Node, text: str) -> None:
    log(
        INFO, "Screening's outcome for %s: %s", printable(node.name or "this node"), printable(text)
    )


def _objection(
    request: Request[Any],
    node: Node,
    options: ClientOptions,
    ledger: Ledger | None,
    *,
    protected: bool,
) -> str | None:
    """Return why the node's privacy forbids this kind of request, if it does."""
    release = request.release
    if protected and options.task not in (None, "classification"):
        return f"private screening is for classification, not {options.task}; drop screen_epsilon"
    if ledger and not ledger.path.is_file():
        return NO_LEDGER
    if ledger:
        return None if protected else "it has a privacy budget; set screen_epsilon on the server"
    if options.allow_unprotected:
        return None
    if not protected and node.has_privacy_mods:
        return (
            "its app uses privacy mods or Opacus, which do not cover screening; set "
            "screen_epsilon on the server, or allow_unprotected=True in the app"
        )
    guarded = node.has_privacy_mods or options.min_class_count > 1
    if guarded and release and release.cost + release.still_to_come > cost_of(*WEAKEST) * 1.001:
        return (
            f"it guards its privacy, and an epsilon over {WEAKEST[0]} is too weak; lower "
            "screen_epsilon, or give the node a budget of its own"
        )
    return None


def _answer_from_kept(
    request: Request[Any], node: Node, options: ClientOptions, data: NodeData
) -> Payload:
    if request.is_last:
        kept.forget(node.memory)
    try:
        return encode(_reply(request, node, options, data))
    except DataError as error:
        kept.forget(node.memory)
        return _refused(node, error, protected=False)


def _answer(
    request: Request[Any],
    node: Node,
    options: ClientOptions,
    ledger: Ledger | None,
    cleaner: Cleaner | None,
    *,
    protected: bool,
) -> Payload:
    """Load the node's data and answer from them. No failure leaves in its own words."""
    if options.device not in ("auto", "cpu"):
        node_device(options.device)  # raises outside `discreetly`, so that the server learns why
    # Under a budget no class is withheld, as one record could then decide whether several count.
    least = 1 if protected else options.min_class_count
    release, features = request.release, load_features(options.features)
    with discreetly(private=protected):
        try:
            given = node.load()
            if protected and not is_separable(given):
                return _declined(node, INSEPARABLE)
            data = node.data(given, options, features, least)
        except DataError as error:
            return _refused(node, error, protected=protected)
    with openly():
        if ledger and release and (excess := ledger.charge(release.cost, release.still_to_come)):
            return _declined(node, excess)
    with discreetly(private=protected):
        try:
            if protected:  # testing for augmentation would let one record affect the others
                with unaugmented():
                    return encode(_reply(request, node, options, data))
            with introduction.view(data, node, afresh=isinstance(request, Describe)):
                uncleanable = cleaner and _is_uncleanable(request, given, options)
                if cleaner and uncleanable:
                    log(WARNING, "This node will not clean: %s", UNCLEANABLE)
                    cleaner.quarantine = None
                elif cleaner:
                    data = _quarantined(request, node, data, cleaner)
                if isinstance(request, Describe):
                    data = kept.keep(data, node)
                reply = _reply(request, node, options, data)
                if uncleanable and isinstance(reply, Introduction):
                    reply = reply.model_copy(update={"cleans": False, "uncleanable": True})
                return encode(reply)
        except DataError as error:
            return _refused(node, error, protected=protected)


def _is_uncleanable(request: Request[Any], given: TrainingData, options: ClientOptions) -> bool:
    """Whether the request counts on cleaning that training could not carry out."""
    asks = request.clean if isinstance(request, Describe) else isinstance(request, Cleaning)
    return asks and not can_clean(given, options.columns)


def _quarantined(request: Request[Any], node: Node, data: NodeData, cleaner: Cleaner) -> NodeData:
    """Update the quarantine as the request asks, and return the data that remain."""

    def remainder() -> NodeData:
        return replace(data, skipped=cleaner.skipped(data.data), dropped=cleaner.count)

    before = cleaner.quarantine
    if isinstance(request, Describe):
        cleaner.quarantine = None
        if request.clean:
            cleaner.add(data.data, data.columns, [], data.found_task)
    elif isinstance(request, Cleaning):
        answers = cast(CleaningAnswers, find_answers(kind_of(type(request)))[1])
        suspects = answers.suspects(request, remainder())
        cleaner.add(data.data, data.columns, suspects, data.found_task)
    if cleaner.quarantine and cleaner.quarantine is not before:
        staff.show_cleaned(node, data, cleaner.quarantine.suspects)
    return remainder()


def _reply(request: Request[Any], node: Node, options: ClientOptions, data: NodeData) -> Packet:
    noise = Noise(request.release.sigma, node.entropy) if request.release else None
    if request.agreed and not noise:
        introduction.require_fit(request.agreed, data, node)
    own: dict[str, Any] = {"name": node.name, "wrapped": node.wrapped, "cleans": options.clean}
    if isinstance(request, Describe):
        if noise:
            raise ValueError("Describe has no form with noise")
        profile, key = introduction.profile(data, Watch(node, options)), public_key(node.secret)
        return Introduction(**own, data=profile, key=key, dropped=data.dropped)
    if isinstance(request, DescribePrivately):
        outline = data.count_labels(LABEL_RANGE if noise else 0)
        if noise:
            outline = replace(outline, counts=noise.add(outline.counts))
        return PrivateIntroduction(**own, data=outline)

    answer: Packet | Sums
    if isinstance(request, Survey):
        answer = introduction.survey(request, data)
    elif isinstance(request, Refine):
        answer = introduction.refine(request, data)
    else:
        answer = find_answers(kind_of(type(request)))[1].answer(request, data, options, noise)
    if isinstance(request, Total):
        return seal(request, cast(Sums, answer), node.secret, node.entropy)
    return cast(Packet, answer)


def _refused(node: Node, error: DataError, *, protected: bool) -> Payload:
    node.memory[COMPLAINT] = complaint = printable(explain(error)[:1000])
    log(ERROR, "The data cannot be screened: %s", complaint)
    return encode(Refusal(name=node.name, fault="unusable" if protected else fault_of(error)))


def _declined(node: Node, objection: str) -> Payload:
    return encode(Refusal(name=node.name, objection=objection))
