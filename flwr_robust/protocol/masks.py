"""Pairwise masks, which hide each node's part of a total and cancel in the sum.

This is the first half of secure aggregation (Bonawitz et al. 2017) on a ring in which each node
has about log n neighbours (Bell et al. 2020). No mask is ever revealed: if a node drops out, the
total is abandoned and the others send it again, under new masks and new noise.
"""

import math
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import Field, field_validator

from flwr_robust.errors import DataError
from flwr_robust.protocol.wire import Packet
from flwr_robust.schema import Array

FEWEST, MOST = 3, 300
"""How many nodes a total may have."""
STEP = 1 / 64
"""The unit of the 32-bit fixed point."""
KEY_PATTERN = "^[0-9a-f]{64}$"


class Cohort(Packet):
    """The `ring` of public keys of the nodes in one total, and a `nonce` of its own."""

    ring: tuple[str, ...] = Field(min_length=FEWEST, max_length=MOST)
    nonce: str = Field(min_length=32, max_length=32)

    @field_validator("ring")
    @classmethod
    def _distinct(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(keys)) < len(keys):
            raise ValueError("a key occurs twice")
        return keys

    def neighbours(self, place: int) -> set[int]:
        reach, size = math.ceil(math.log2(len(self.ring)) / 2), len(self.ring)
        return {(place + step) % size for step in range(-reach, reach + 1)} - {place}


def rings(keys: Sequence[str], dropout: float) -> list[tuple[str, ...]]:
    """Deal the keys into rings that each lose half a node on average, so that most of them open."""
    count = max(min(int(2 * dropout * len(keys)), len(keys) // FEWEST), 1)
    return [tuple(keys[start::count]) for start in range(count)]


def public_key(secret: bytes) -> str:
    return _private_key(secret).public_key().public_bytes_raw().hex()


def is_usable(key: str) -> bool:
    """A key of low order gives no shared secret, and would make its neighbours fail."""
    try:
        _shared(bytes(32), key)
    except ValueError:
        return False
    return True


def mask(values: Array, secret: bytes, cohort: Cohort) -> Array:
    """Return the values in fixed point, then a check value, all under this node's masks."""
    if not np.isfinite(values).all():  # in fixed point, nobody could tell afterwards
        raise ValueError("its part of the total is not finite")
    limit = (2**31 - 1) // len(cohort.ring)  # so that the sum cannot wrap round
    words = np.empty(values.size + 1, np.uint32)
    words[:-1] = np.rint(values / STEP).clip(-limit, limit).astype(np.int32).view(np.uint32)
    words[-1] = _check_value(words[:-1])
    place, zeros = cohort.ring.index(public_key(secret)), bytes(words.nbytes)
    stream = np.empty(len(words) + 4, "<u4")  # the cipher asks for a block to spare
    for other in cohort.neighbours(place):
        # Two keys can give one shared secret, so a mask also depends on whose it is (RFC 7748).
        pair = " ".join(cohort.ring[each] for each in sorted((place, other)))
        key = derive(_shared(secret, cohort.ring[other]), f"mask {cohort.nonce} {pair}")
        cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        cipher.update_into(zeros, stream.data.cast("B"))
        (np.add if place < other else np.subtract)(words, stream[: len(words)], out=words)
    return words


def add_up(parts: Iterable[Array]) -> Array:
    """Return the sum of a whole cohort's values, or raise DataError if masks remain in it."""
    first, *others = parts
    words = first.copy()
    for part in others:
        words += part
    if words[-1] != _check_value(words[:-1]):
        raise DataError("the masks do not cancel")
    return np.asarray(words[:-1].view(np.int32) * np.float32(STEP), np.float32)


def checksum(words: Array) -> int:
    """Shows whose part was spoilt on its way, which the total's check value cannot."""
    return zlib.crc32(words.data) + 2**32  # of a fixed length, so that traffic repeats


def derive(secret: bytes, purpose: str) -> bytes:
    """Return a key that serves one purpose, and tells nothing of the secret."""
    return HKDF(SHA256(), 32, None, f"flwr-robust {purpose}".encode()).derive(secret)


@lru_cache(maxsize=MOST)
def _private_key(secret: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive(secret, "key"))


@lru_cache(maxsize=16 * MOST)
def _shared(secret: bytes, key: str) -> bytes:
    return _private_key(secret).exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(key)))


def _check_value(words: Array) -> int:
    """A weighted sum modulo 2^32, so that the parts' check values add up to the total's."""
    return int(np.einsum("i,i", words, np.arange(1, 2 * len(words), 2, dtype=np.uint32)))
