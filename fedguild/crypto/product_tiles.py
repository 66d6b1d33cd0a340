"""How an array is cut into tiles, each of which fills the slots of one ciphertext.

Arrays broadcast as in NumPy: an axis of length 1 is repeated across the tile.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from fedguild.crypto.lattice import MODULUS, SLOTS
from fedguild.errors import ProtocolError
from fedguild.wire import Array

Shape = tuple[int, ...]
Use = tuple[Shape, Shape]  # a plain factor's shape, and the axes that its product is summed over

# Rough relative costs of a tile, with its transport.
_ENCRYPT, _ENCODE, _MULTIPLY, _RELEASE = 25, 3, 1, 35


def choose_tile(shape: Shape, uses: Sequence[Use]) -> Shape:
    """The cheapest tile for an encrypted array that meets these plain factors."""
    full = np.broadcast_shapes(shape, *(factor for factor, _ in uses))
    longest = int(np.argmax(full))
    lengths = [
        [1] if axis == longest else sorted({-(-size // 2**k) for k in range(size.bit_length() + 1)})
        for axis, size in enumerate(full)
    ]
    candidates = [
        (*tile[:longest], min(full[longest], SLOTS // math.prod(tile)), *tile[longest + 1 :])
        for tile in itertools.product(*lengths)
        if math.prod(tile) <= SLOTS
    ]

    def cost(tile: Shape) -> int:
        total = _ENCRYPT * count(shape, tile)
        for factor, summed in uses:
            both = np.broadcast_shapes(shape, factor)
            total += _ENCODE * count(factor, tile) + _MULTIPLY * count(both, tile)
            total += _RELEASE * count(collapse(both, summed), tile)
        return total

    return min(candidates, key=cost)


def grid(shape: Shape, tile: Shape) -> Shape:
    return tuple(-(-size // length) for size, length in zip(shape, tile, strict=True))


def count(shape: Shape, tile: Shape) -> int:
    return math.prod(grid(shape, tile))


def collapse(shape: Shape, summed: Shape, to: int = 1) -> Shape:
    return tuple(to if axis in summed else size for axis, size in enumerate(shape))


def check_layout(shape: Shape, tile: Shape, tiles: int) -> None:
    """Refuse a peer's layout before anything is sized by it."""
    sound = 0 < len(shape) == len(tile) <= 4 and min(shape + tile) > 0 and math.prod(tile) <= SLOTS
    if not sound or count(shape, tile) != tiles:
        raise ProtocolError("an encrypted array's ciphertexts do not match its shape")


def cut(array: Array, tile: Shape, place: Shape, summed: Shape = ()) -> Array:
    """The slots of the tile at that place in the grid. A summed axis is never repeated."""
    source, target = [], []
    for axis, (size, length, index) in enumerate(zip(array.shape, tile, place, strict=True)):
        repeated = size == 1 and axis not in summed
        source.append(slice(None) if repeated else slice(index * length, (index + 1) * length))
        target.append(slice(None) if repeated else slice(size - index * length))
    slots = np.zeros(SLOTS, np.int64)
    slots[: math.prod(tile)].reshape(tile)[tuple(target)] = array[tuple(source)]
    return slots


def assemble(slots: Array, shape: Shape, tile: Shape, summed: Shape) -> Array:
    """Join tiles, one a row, into an array of that shape, adding up along the summed axes."""
    places, rank = grid(shape, tile), len(shape)
    tiles = slots[:, : math.prod(tile)].reshape(places + tile)
    # 8,192 residues of 50 bits fit an int64.
    sums = tiles.sum(axis=tuple(rank + axis for axis in summed), keepdims=True) % MODULUS
    paired = sums.transpose([side + axis for axis in range(rank) for side in (0, rank)])
    padded = paired.reshape(np.multiply(places, collapse(tile, summed)))
    return np.asarray(padded[tuple(slice(size) for size in shape)].squeeze(summed))
