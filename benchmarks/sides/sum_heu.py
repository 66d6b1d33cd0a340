"""HEU's Paillier, packed by hand: the cipher alone. Argument: bits in a summed value."""

import sys

import numpy as np
from heu import numpy as batches
from heu import phe
from measure import measured

KEY_BITS = 2048
word = np.dtype(f"<u{int(sys.argv[1]) // 8}")
slots = (KEY_BITS - 2) // (8 * word.itemsize)
updates, weights = np.load("inputs.npz").values()
members, size = updates.shape


def pack(levels: np.ndarray) -> list[int]:
    rows = np.pad(levels.astype(word), (0, -size % slots)).reshape(-1, slots)
    return [int.from_bytes(row.tobytes(), "little") for row in rows]


def unpack(numbers: list[int]) -> np.ndarray:
    joined = b"".join(number.to_bytes(slots * word.itemsize, "little") for number in numbers)
    return np.frombuffer(joined, word)[:size]


with measured() as report:
    kit = batches.setup(phe.SchemaType.ZPaillier, KEY_BITS)
    weighted = updates * (weights / weights.sum())[:, None]
    offset = np.iinfo(word).max // (2 * members)
    scale = offset / np.abs(weighted).max()
    total, uploaded = None, 0
    for update in weighted:
        upload = kit.encryptor().encrypt(kit.array(pack(np.rint(update * scale) + offset)))
        message = upload.serialize()
        uploaded += len(message)
        received = batches.CiphertextArray.load_from(message)
        total = received if total is None else kit.evaluator().add(total, received)
    opened = kit.decryptor().decrypt(batches.CiphertextArray.load_from(total.serialize()))
    mean = (unpack(opened.to_numpy()).astype(np.int64) - members * offset) / scale
np.save("heu.npy", mean)
report.save("heu.npy", uploaded)
