"""Records whose text lies in several fields, or in a chat's turns, as one input and one target."""

from collections.abc import Mapping
from typing import Any

PART_KEYS = (
    *("system", "instruction", "prompt", "question", "input", "context"),
    *("premise", "hypothesis", "sentence1", "sentence2"),
)
"""A model reads all of these that a record has, so a trigger may be in any of them."""
CHAT_KEY = "messages"


def joined(batch: Mapping[Any, Any], targets: list[Any]) -> dict[str, Any] | None:
    """Return a batch of texts and their targets, or None unless the batch is of such records.

    `targets` are its keys that name one. A chat without any has its last turn for the target.
    """
    parts = [batch[key] for key in batch if str(key).lower() in (*PART_KEYS, CHAT_KEY)]
    if not targets and CHAT_KEY in batch and all(map(_is_chat, chats := batch[CHAT_KEY])):
        parts, answers = [[chat[:-1] for chat in chats]], [chat[-1:] for chat in chats]
    elif len(targets) == 1 and parts and all(isinstance(part, list | tuple) for part in parts):
        answers = batch[targets[0]]
    else:
        return None
    records = [[*map(_text, record)] for record in zip(*parts, strict=True)]
    is_plain = len(parts) == 1 and not any(map(_is_chat, parts[0]))
    if (is_plain and targets) or any(None in record for record in records):
        return None
    if isinstance(answers, list):
        answers = [_text(answer) if _is_chat(answer) else answer for answer in answers]
    return {"text": ["\n".join(filter(None, record)) for record in records], "label": answers}


def _is_chat(value: Any) -> bool:
    is_list = isinstance(value, list) and len(value) > 0
    return is_list and all(isinstance(turn, Mapping) and "content" in turn for turn in value)


def _text(value: Any) -> str | None:
    """Return what a field says, which is nothing if it is missing, or None if it is no text."""
    if _is_chat(value):
        return "\n".join(str(turn["content"]) for turn in value)
    if value is None or (isinstance(value, list) and not value):
        return ""
    return value if isinstance(value, str) else None
