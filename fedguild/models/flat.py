"""A model's named arrays as one vector, and back."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from fedguild.wire import Array


def sizes_of(model: Mapping[str, Array]) -> tuple[int, ...]:
    return tuple(array.size for array in model.values())


def split(vector: Array, sizes: tuple[int, ...]) -> list[Array]:
    return np.split(vector, np.cumsum(sizes)[:-1]) if sizes else []


def dot(left: Array, right: Array) -> float:
    """In float64, and without BLAS, whose idle threads would spin for longer than it takes."""
    with np.errstate(over="ignore"):
        return float(np.einsum("i,i->", left, right, dtype=np.float64))


def norm_of(vector: Array) -> float:
    return math.sqrt(dot(vector, vector))


def difference(new: Mapping[str, Array], old: Mapping[str, Array]) -> Array:
    """`new` - `old`, flat, in `old`'s order; in float32 if that loses nothing."""
    narrow = all(a.dtype in (np.float16, np.float32) for a in old.values())
    update = np.empty(sum(sizes_of(old)), np.float32 if narrow else np.float64)
    for (name, before), part in zip(old.items(), split(update, sizes_of(old)), strict=True):
        after, before = new[name].ravel(), before.ravel()
        if before.dtype.kind == "f":
            with np.errstate(invalid="ignore", over="ignore"):
                exact = np.result_type(part, after)
                np.subtract(after, before, out=part, dtype=exact, casting="same_kind")
            if np.isnan(part.min(initial=0)):
                part[after == before] = 0  # infinities that stay, as in attention masks
        else:
            part[:] = after.astype(np.int64) - before.astype(np.int64)
    return update


def shifted(
    model: Mapping[str, Array], change: Array, non_negative: Collection[str] = ()
) -> dict[str, Array]:
    """The model plus a flat change, with every shape and dtype kept."""
    moved = {}
    for (name, array), part in zip(model.items(), split(change, sizes_of(model)), strict=True):
        part = part.reshape(array.shape)
        if array.dtype.kind == "f":
            result = np.add(array, part, out=np.empty_like(array), casting="same_kind")
        else:
            whole = array.astype(np.int64) + np.rint(part).astype(np.int64)
            if array.dtype.itemsize < 8:
                limits = None if array.dtype == bool else np.iinfo(array.dtype)
                whole = np.clip(whole, limits.min if limits else 0, limits.max if limits else 1)
            result = np.asarray(whole).astype(array.dtype)
        # A variance is halved where it would not stay positive.
        moved[name] = np.where(result > 0, result, array / 2) if name in non_negative else result
    return moved


def variances(model: Mapping[str, Array]) -> list[str]:
    """The positive arrays that may be variances: those so named, or unnamed vectors."""
    return [
        name
        for name, array in model.items()
        if array.dtype.kind == "f"
        and np.all(array > 0)
        and ("var" in name or (name.isdigit() and array.ndim == 1))
    ]
