"""Payloads as Flower messages, in the form that Flower's legacy API gives `get_properties`."""

from collections.abc import Mapping

from flwr.app import Message
from flwr.common import Code, GetPropertiesIns, GetPropertiesRes, Status

from flwr_robust._flower import GET_PROPERTIES, legacy_content
from flwr_robust.protocol.wire import Payload, is_screening


def request_message(payload: Payload, node_id: int, ttl: float) -> Message:
    content = legacy_content(GetPropertiesIns(payload))
    return Message(content, node_id, GET_PROPERTIES, ttl=ttl)


def request_payload(message: Message) -> Mapping[str, object] | None:
    """Return the request in a message, or None if the message is not screening's."""
    if message.metadata.message_type != GET_PROPERTIES:
        return None
    return _payload(message)


def reply_message(payload: Payload, request: Message) -> Message:
    reply = GetPropertiesRes(Status(Code.OK, "Success"), payload)
    return Message(legacy_content(reply), reply_to=request)


def reply_payload(message: Message) -> Mapping[str, object]:
    """Return the reply in a message: empty if the app answered without knowing of screening."""
    return _payload(message) or {}


def _payload(message: Message) -> Mapping[str, object] | None:
    records = (record for record in message.content.config_records.values() if is_screening(record))
    return next(map(dict, records), None)
