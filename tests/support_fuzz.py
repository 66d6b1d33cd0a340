"""Damages valid input at random: its bytes, or one value inside it."""

import io
import math
import zipfile

import msgspec
import numpy as np

_EXTREMES = {
    bool: [False, True],
    int: [0, 1, 2, -1, 64, 2**16, 2**31, 2**63 - 1, 2**64 - 1, -(2**63)],
    float: [0.0, -1.0, 1e-320, 1e308, math.nan, math.inf],
    str: ["", "0", "00", "../a", "\0", "é" * 300, "0x" + "ab" * 20],
}
_DTYPES = ["|b1", "|u1", "<i4", "<i8", "<u8", "<f4", "<f8", "<c16"]


def damaged(data, random):
    """Cut, lengthened or overwritten, most often near an end, where headers lie."""
    near = random.randrange(64)
    at = random.choice([near, len(data) - near, *2 * [random.randrange(len(data) + 1)]])
    at = min(max(at, 0), len(data))
    size = random.choice([1, 1, 1, 2, 4, 8, 32])
    patch = random.choice([random.randbytes(size), bytes(size), b"\xff" * size])
    flipped = bytes(byte ^ 1 << random.randrange(8) for byte in data[at : at + 1])
    overwritten = [
        (data[:at] + new + data[at + len(new) :])[: len(data)] for new in (patch, flipped)
    ]
    resized = [data[:at], data[:at] + patch + data[at:], data[:at] + data[at + size :]]
    return random.choice(2 * overwritten + resized)


def altered(encoded, random):
    """MessagePack with one value changed. It mostly keeps its type, so it gets past the codec."""
    return msgspec.msgpack.encode(altered_value(msgspec.msgpack.decode(encoded), random))


def altered_value(value, random):
    match value:
        case [str(dtype), list(shape), bytes(data)] if dtype[:1] in ("<", "|"):
            array = _altered_array(np.frombuffer(data, dtype).reshape(shape), random)
            return [array.dtype.str, list(array.shape), array.tobytes()]
        case list() if value:
            at = random.randrange(len(value))
            if random.random() < 0.2:
                return random.choice([[], value[:at], value[::-1], [*value, value[at]]])
            return [*value[:at], altered_value(value[at], random), *value[at + 1 :]]
        case dict() if value:
            key = random.choice(list(value))
            rest = {name: item for name, item in value.items() if name != key}
            if random.random() < 0.1:
                return random.choice([{}, rest, rest | {altered_value(key, random): value[key]}])
            return value | {key: altered_value(value[key], random)}
        case bytes():
            return altered(value, random) if _is_nested(value) else damaged(value, random)
    return random.choice(_EXTREMES.get(type(value), [None, 0, "", [0]]))


def damaged_archive(data, random, change=damaged):
    """A sound zip file, of which one entry is changed or missing."""
    rebuilt = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(rebuilt, "w") as target:
        chosen = random.choice(source.namelist())
        for name in source.namelist():
            if name != chosen:
                target.writestr(name, source.read(name))
            elif random.random() < 0.95:
                target.writestr(name, change(source.read(name), random))
    return rebuilt.getvalue()


def _is_nested(data):
    try:
        return isinstance(msgspec.msgpack.decode(data), dict)
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError):
        return False


def _altered_array(array, random):
    rows, dtype = np.atleast_1d(array), random.choice(_DTYPES)
    filled = bytes([random.choice([0, 0x7F, 0x80, 0xFF])]) * array.nbytes
    spotted = (damaged(array.tobytes(), random) + bytes(array.nbytes))[: array.nbytes]
    return random.choice(
        [
            *(rows[:-1], rows[:0], rows[..., :-1], np.concatenate([rows, rows[:1]])),
            *(rows.T, rows.ravel(), rows[None], np.zeros((), array.dtype)),
            np.ones(array.shape, dtype),
            *(np.frombuffer(data, array.dtype).reshape(array.shape) for data in (filled, spotted)),
        ]
    )
