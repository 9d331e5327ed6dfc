"""Digests, seeds and random choices that depend only on what they are for.

There is no generator with a state, so no result depends on the order of work, on sharding or on a restart.
"""

import functools
import hashlib
import json
from collections.abc import Sequence

_WORD = 2**64


def digest(*parts: object) -> str:
    """16 hexadecimal digits that identify JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def seed_for(*parts: object) -> int:
    """A seed of 31 bits, since some servers hold it in a signed 32-bit integer."""
    return int(digest(*parts), 16) % 2**31


@functools.lru_cache(maxsize=4096)
def _odd_number(text: str) -> int:
    return int(digest(text), 16) | 1


def choose(values: Sequence[str], count: int, *purpose: object) -> list[str]:
    """Up to `count` of the values, at random.

    This is rendezvous hashing: removing a value from a list changes only the draws that had chosen it, so an
    edit to a factor file leaves most captions, and the images made from them, as they are.
    """
    multiplier = int(digest(*purpose), 16) | 1
    return sorted(values, key=lambda value: multiplier * _odd_number(value) % _WORD)[:count]
