"""An oblivious key-value store: the three-hash table of Garimella et al., CRYPTO 2021.

A key's value is the XOR of three slots. Whoever lacks a key reads noise, and cannot tell
a stored random value from noise.
"""

import hashlib
import secrets
from dataclasses import dataclass

import numpy as np

from fedguild.crypto.randomness import Stream
from fedguild.errors import ProtocolError
from fedguild.wire import Array

_SLOTS_PER_KEY = 1.3  # peeling succeeds above 1.222
_SPARE_SLOTS = 32


@dataclass(frozen=True)
class ObliviousTable:
    salt: bytes
    size: int  # of the set that it stores
    slots: Array

    @classmethod
    def build(cls, keys: Array, values: Array) -> "ObliviousTable":
        """Store a 64-bit value under each of the distinct rows of `keys`."""
        layers = None
        while layers is None:
            salt = secrets.token_bytes(16)
            places, pads = _locate(keys, salt, _third(len(keys)))
            layers = _peel(places, 3 * _third(len(keys)))
        slots = Stream().integers(3 * _third(len(keys)))
        for rows, own_slots in reversed(layers):
            slots[own_slots] ^= _read(slots, places[rows]) ^ pads[rows] ^ values[rows]
        return cls(salt, len(keys), slots)

    def read(self, keys: Array) -> Array:
        third = _third(max(self.size, 0))
        if (
            self.slots.shape != (3 * third,)
            or self.slots.dtype != np.uint64
            or len(self.salt) != 16
        ):
            raise ProtocolError("a table of ids is incomplete")
        places, pads = _locate(keys, self.salt, third)
        values: Array = _read(self.slots, places) ^ pads
        return values


def _third(size: int) -> int:
    return int(size * _SLOTS_PER_KEY + _SPARE_SLOTS) // 3


def _locate(keys: Array, salt: bytes, third: int) -> tuple[Array, Array]:
    """Each key's slot in each third of the table, and the pad that hides its value."""
    hashed = bytearray()
    for key in np.ascontiguousarray(keys):
        hashed += hashlib.blake2s(key, key=salt).digest()
    words = np.frombuffer(hashed, "<u8").reshape(-1, 4)
    return (words[:, :3] % third).astype(np.intp) + third * np.arange(3), words[:, 3]


def _read(slots: Array, places: Array) -> Array:
    values: Array = np.bitwise_xor.reduce(slots[places], axis=1)
    return values


def _peel(places: Array, slot_count: int) -> list[tuple[Array, Array]] | None:
    """Remove, layer by layer, the keys that have a slot to themselves. None if some never do."""
    layers = []
    rows = np.arange(len(places))
    while len(rows):
        alone = np.bincount(places.ravel(), minlength=slot_count)[places] == 1
        free = alone.any(axis=1)
        if not free.any():
            return None
        layers.append((rows[free], places[free, alone[free].argmax(axis=1)]))
        rows, places = rows[~free], places[~free]
    return layers
