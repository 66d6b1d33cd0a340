"""Counts of short runs of tokens, which sharpen the network's guess where a phrase is known."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedguild.tasks.keyboard.rows import Line
from fedguild.wire import Array

Gram = tuple[int, ...]

# In a gram these stand for the vocabulary's last two ids, which move when it grows.
START, UNKNOWN = -1, -2


@dataclass(frozen=True)
class Mixing:
    """A token's score rises by `weight * count / (its context's total count + smoothing)`."""

    weight: float
    smoothing: float


@dataclass(frozen=True)
class Ngrams:
    """`grams` has a row for each count: the ids of a context, then of the token that followed."""

    grams: Array
    counts: Array

    def __post_init__(self) -> None:
        check_grams(self.grams)
        fit = self.counts.shape == self.grams.shape[:1] and np.isrealobj(self.counts)
        if not (fit and np.all(self.counts > 0)):
            raise ValueError("each n-gram needs a positive count")

    @staticmethod
    def of(counts: Mapping[Gram, float], order: int) -> "Ngrams":
        grams = sorted(counts)
        values = np.array([counts[gram] for gram in grams], np.float32)
        return Ngrams(np.array(grams, np.int32).reshape(-1, order), values)

    @property
    def order(self) -> int:
        return int(self.grams.shape[1])

    def strongest(self, most: int) -> "Ngrams":
        kept = np.sort(np.argsort(-self.counts, kind="stable")[:most])
        return Ngrams(self.grams[kept], self.counts[kept])

    @cached_property
    def followers(self) -> dict[Gram, slice]:
        """The rows of each context. They lie together, as the grams are sorted."""
        contexts = self.grams[:, :-1]
        firsts = np.flatnonzero(_is_new(contexts)).tolist()
        rows = map(slice, firsts, [*firsts[1:], len(contexts)])
        return dict(zip(map(tuple, contexts[firsts].tolist()), rows, strict=False))

    def add_to(self, scores: Array, contexts: Sequence[Gram], mixing: Mixing) -> None:
        """Raise each row of `scores`, whose context is the end of that entry of `contexts`."""
        followers, length = self.followers, self.order - 1
        for row, context in zip(scores, contexts, strict=True):
            if found := followers.get(context[len(context) - length :]):
                counts = self.counts[found]
                scale = mixing.weight / (counts.sum() + mixing.smoothing)
                row[self.grams[found, -1]] += scale * counts


def check_grams(grams: Array) -> None:
    if grams.ndim != 2 or grams.dtype != np.int32 or not grams.shape[1]:
        raise ValueError("n-grams are rows of 32-bit ids")
    if grams.min(initial=0) < UNKNOWN or grams[:, -1].min(initial=0) < 0:
        raise ValueError("an n-gram holds an id that no token has")


def grams_in(lines: Iterable[Line], order: int, unknown: int) -> Iterator[Gram]:
    """The run that ends at each token."""
    for line in lines:
        padded = [START] * (order - 1) + [UNKNOWN if token == unknown else token for token in line]
        yield from zip(*(padded[first:] for first in range(order)), strict=False)


def count_ngrams(lines: Iterable[Line], order: int, unknown: int, discount: float = 0) -> Ngrams:
    counts = Counter(gram for gram in grams_in(lines, order, unknown) if gram[-1] != UNKNOWN)
    return Ngrams.of({gram: count - discount for gram, count in counts.items()}, order)


def added(tables: Iterable[Ngrams], order: int) -> Ngrams:
    """The sum of those tables that have this order."""
    alike = [Ngrams.of({}, order), *(table for table in tables if table.order == order)]
    grams = np.concatenate([table.grams for table in alike])
    counts = np.concatenate([table.counts for table in alike])
    rising = np.lexsort(grams.T[::-1])
    is_new = _is_new(grams[rising])
    totals = np.bincount(is_new.cumsum() - 1, counts[rising])
    return Ngrams(grams[rising][is_new], totals.astype(np.float32))


def _is_new(rows: Array) -> Array:
    """Whether each row differs from the one before it."""
    is_new = np.ones(len(rows), bool)
    is_new[1:] = np.any(rows[1:] != rows[:-1], axis=1)
    return is_new
