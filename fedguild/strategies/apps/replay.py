"""Resuming a strategy that has state of its own, such as an optimiser's moments.

No checkpoint can know where that state is. So the server keeps the means that the strategy was
given, and on a resume gives them to it again, from its first round on and without the nodes.
"""

import itertools
from dataclasses import replace

from flwr.app import ArrayRecord, Message

from fedguild.errors import InputError
from fedguild.messages.rounds import Model
from fedguild.runtime.arrays import model_of, record_of
from fedguild.runtime.journal import Journal
from fedguild.strategies.apps.mean_reply import MeanReply
from fedguild.wire import tagged

_INITIAL, _ENDED = "initial-arrays", "strategy-ended"


@tagged("InitialArrays")
class _InitialArrays:
    model: Model


@tagged("KeptMean")
class KeptMean:
    """`asked` is a hash of the messages' type and arrays, which belong to `round`."""

    round: int
    asked: bytes
    mean: MeanReply | None


class KeptMeans:
    def __init__(self, journal: Journal, rounds_signed: int) -> None:
        self._journal, self._signed, self._next = journal, rounds_signed, 0

    @property
    def has_ended(self) -> bool:
        return self._journal.has(_ENDED)

    def initial_arrays(self, given: ArrayRecord) -> ArrayRecord:
        """Those of the first start, which may have been drawn at random."""
        saved = self._journal.find(_INITIAL, _InitialArrays) if self._signed else None
        if saved is None:
            self._journal.put(_INITIAL, _InitialArrays(model_of(given)))
        return record_of(saved.model) if saved else given

    def find(self, asked: bytes, messages: list[Message]) -> KeptMean | None:
        """The next mean, if its round was signed. Later ones are forgotten, and summed anew."""
        kept = self._journal.find(_name(self._next), KeptMean) if self._signed else None
        if kept is None or kept.round > self._signed:
            self._signed = 0
            self._forget(self._next)
            return None
        if kept.asked != asked:
            raise diverged(kept.round)
        self._next += 1
        if kept.mean is None:
            return kept
        # The strategy samples anew, so the replies come from the nodes that it asks this time.
        nodes = dict.fromkeys([*(m.metadata.dst_node_id for m in messages), *kept.mean.nodes])
        return replace(kept, mean=replace(kept.mean, nodes=tuple(nodes)[: len(kept.mean.nodes)]))

    def keep(self, kept: KeptMean) -> None:
        self._journal.put(_name(self._next), kept)
        self._next += 1

    def end(self) -> None:
        self._journal.put(_ENDED, True)
        self._forget(0)
        self._journal.remove(_INITIAL)

    def _forget(self, first: int) -> None:
        names = itertools.takewhile(self._journal.has, map(_name, itertools.count(first)))
        for name in reversed(list(names)):
            self._journal.remove(name)


def diverged(round: int) -> InputError:
    return InputError(
        f"the run cannot resume: given the same means, the strategy does not repeat round {round}. "
        "It must be newly made, with the same code, and draw no random numbers for its model"
    )


def _name(index: int) -> str:
    return f"mean-{index}"
