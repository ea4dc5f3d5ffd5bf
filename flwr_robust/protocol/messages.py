"""Payloads as Flower messages, in the form that Flower's legacy API gives `get_properties`."""

from collections.abc import Mapping

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common import Code, GetPropertiesIns, GetPropertiesRes, Status

from flwr_robust._flower import GET_PROPERTIES, legacy_content, records_of
from flwr_robust.protocol.wire import Payload, is_screening


def request_messages(requests: Mapping[int, Payload], ttl: float) -> list[Message]:
    """Messages with the very same payload share their content, as those of Flower's rounds do."""
    contents: dict[int, RecordDict] = {}
    for payload in requests.values():
        if id(payload) not in contents:
            contents[id(payload)] = legacy_content(GetPropertiesIns(payload))
    return [
        Message(contents[id(payload)], node, GET_PROPERTIES, ttl=ttl)
        for node, payload in requests.items()
    ]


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
    records = records_of(message.content, ConfigRecord).values()
    return next((dict(record.items()) for record in records if is_screening(record)), None)
