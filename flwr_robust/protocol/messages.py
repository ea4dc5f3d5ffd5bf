"""Payloads as Flower messages, in the form that Flower's legacy API gives `get_properties`."""

from collections.abc import Mapping

from flwr.app import Message
from flwr.common import Code, GetPropertiesIns, GetPropertiesRes, Status
from flwr.common.constant import MessageTypeLegacy
from flwr.compat.common import recorddict_compat as compat

from flwr_robust.protocol.wire import Payload, is_screening


def request_message(payload: Payload, node_id: int, ttl: float) -> Message:
    content = compat.getpropertiesins_to_recorddict(GetPropertiesIns(payload))
    return Message(content, node_id, MessageTypeLegacy.GET_PROPERTIES, ttl=ttl)


def request_payload(message: Message) -> Mapping[str, object] | None:
    """Return the request in a message, or None if the message is not screening's."""
    if message.metadata.message_type != MessageTypeLegacy.GET_PROPERTIES:
        return None
    return _payload(message)


def reply_message(payload: Payload, request: Message) -> Message:
    reply = GetPropertiesRes(Status(Code.OK, "Success"), payload)
    return Message(compat.getpropertiesres_to_recorddict(reply), reply_to=request)


def reply_payload(message: Message) -> Mapping[str, object]:
    """Return the reply in a message: empty if the app answered without knowing of screening."""
    return _payload(message) or {}


def _payload(message: Message) -> Mapping[str, object] | None:
    records = (record for record in message.content.config_records.values() if is_screening(record))
    return next(map(dict, records), None)
