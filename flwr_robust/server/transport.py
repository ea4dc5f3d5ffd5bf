"""The two ways to reach nodes: a Grid, and the legacy API's client proxies."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Protocol

from flwr.common import GetPropertiesIns
from flwr.server import ClientManager
from flwr.serverapp import Grid

from flwr_robust.errors import explain
from flwr_robust.protocol.messages import reply_payload, request_message
from flwr_robust.protocol.wire import Payload

MAX_THREADS = 256

Outcome = Mapping[str, object] | str
"""A node's reply, or the text of the error that came in its place."""

_PLAIN_WORDS = {
    r"^Message contains an Error \(reason: (.*)\)\. It originated during .*": r"\1",
    r"^<class '(?:[\w.]*\.)?(\w+)'>:<'(.*)'>$": r"\1: \2",
    r"^Error: Node Unavailable .*": "the node went offline.",
    r"^Error: (Reply )?Message Unavailable .*": "the message expired or was lost.",
    r"^ModuleNotFoundError: No module named 'flwr_robust'$": "install flwr-robust on the node.",
}
"""Flower's wrappings of an error, outermost first, and what each comes down to."""


class Transport(Protocol):
    """All that screening needs from Flower."""

    def connected(self) -> list[str]:
        """Return the ids of the nodes that are online."""

    def exchange(self, requests: Mapping[str, Payload], timeout: float) -> dict[str, Outcome]:
        """Send each node its request, and return what came back in time."""


@dataclass(frozen=True)
class GridTransport:
    grid: Grid

    def connected(self) -> list[str]:
        return [str(node) for node in self.grid.get_node_ids()]

    def exchange(self, requests: Mapping[str, Payload], timeout: float) -> dict[str, Outcome]:
        messages = [
            request_message(payload, int(node), timeout) for node, payload in requests.items()
        ]
        replies = list(self.grid.send_and_receive(messages, timeout=timeout))
        # The SuperLink reports a lost node under its own id, so go by what a reply answers.
        asked = {m.metadata.message_id: m.metadata.dst_node_id for m in messages}
        asked.pop("", None)
        return {
            str(asked.get(reply.metadata.reply_to_message_id, reply.metadata.src_node_id)): (
                plain(reply.error.reason) if reply.has_error() else reply_payload(reply)
            )
            for reply in replies
        }


@dataclass(frozen=True)
class ProxyTransport:
    manager: ClientManager

    def connected(self) -> list[str]:
        return list(self.manager.all())

    def exchange(self, requests: Mapping[str, Payload], timeout: float) -> dict[str, Outcome]:
        proxies = dict(self.manager.all())

        def ask(node: str) -> Outcome:
            if node not in proxies:
                return "the node is no longer connected"
            try:
                request = GetPropertiesIns(requests[node])
                return proxies[node].get_properties(request, timeout, None).properties
            except Exception as error:  # a proxy raises whatever befell its node
                return plain(explain(error))

        pool = ThreadPoolExecutor(MAX_THREADS)
        pending = {pool.submit(ask, node): node for node in requests}
        done, _ = wait(pending, timeout)
        pool.shutdown(wait=False, cancel_futures=True)
        return {pending[future]: future.result() for future in done}


def plain(reason: str | None) -> str:
    """Return an error's cause in words for an operator, the same on both APIs."""
    reason = reason or "no reason given"
    for pattern, words in _PLAIN_WORDS.items():
        reason = re.sub(pattern, words, reason, flags=re.DOTALL)
    return reason
