"""The mod that puts any ClientApp behind the secure sum.

The app's own handlers get the server's message and answer as ever. Their arrays, example count and
metrics leave the node only inside a secure sum; the names of the metrics leave in the clear.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from flwr.app import Context, Error, Message, MessageType, RecordDict

from fedguild import wire
from fedguild.clients.node import Node
from fedguild.clients.settlement import SETTLEMENT_STEPS
from fedguild.clients.summand import Subject
from fedguild.clients.summing import sum_steps
from fedguild.errors import RefusalError
from fedguild.messages.secure_fedavg import RecordKeys
from fedguild.models.flat import difference
from fedguild.privacy.clipping import Updates
from fedguild.runtime.parcel import RECORD_KEY
from fedguild.runtime.policy import SMALLEST_SAFE_COHORT, Policy

Handler = Callable[[Message, Context], Message]

_MOD_REFUSED = 0


@dataclass(frozen=True)
class SecureMod:
    """`secure_mod` with another smallest cohort, for a node that has no policy file."""

    smallest_cohort: int = SMALLEST_SAFE_COHORT

    def __call__(self, message: Message, context: Context, call_next: Handler) -> Message:
        if RECORD_KEY not in message.content:
            if message.metadata.message_type.startswith(MessageType.QUERY):
                return call_next(message, context)
            reason = "secure_mod sends nothing in the clear: the server must use SecureFedAvg"
            return Message(Error(_MOD_REFUSED, reason), reply_to=message)
        policy = Policy(simulated_name(context), smallest_cohort=self.smallest_cohort)
        steps = {**SETTLEMENT_STEPS, **sum_steps(lambda node: _subject(node, call_next))}
        return Node(message, context, policy).respond(lambda _: steps)


secure_mod = SecureMod()


def simulated_name(context: Context) -> str:
    return f"node-{context.node_id}"


def read_reply(sent: RecordDict, reply: Message, keys: RecordKeys) -> Updates:
    """The app's reply as one row: how it changed the arrays, or no values for an evaluation."""
    if reply.has_error():
        raise RuntimeError(reply.error.reason)
    records = list(reply.content.metric_records.values())
    if len(records) != 1 or not isinstance(records[0].get(keys.weight), int | float):
        raise RefusalError(f"its reply needs one MetricRecord with a number {keys.weight!r}")
    metrics = {name: np.array(value, np.float64) for name, value in records[0].items()}
    weight = metrics.pop(keys.weight)
    update = np.zeros(0) if keys.arrays is None else _update(sent, reply.content, keys.arrays)
    return Updates(update[None], weight[None], metrics)


def _subject(node: Node, call_next: Handler) -> Subject:
    keys = node.received.get(RecordKeys)
    del node.message.content[RECORD_KEY]
    # The app may change the records that it is given.
    sent = RecordDict({name: r.copy() for name, r in node.message.content.array_records.items()})
    model_hash = hashlib.sha256(wire.encode(keys))
    for record in sent.array_records.values():
        for name, array in record.items():
            model_hash.update(wire.encode((name, len(array.data))))
            model_hash.update(array.data)

    def answer(users: wire.Array, _per_user: bool) -> Iterator[Updates]:
        if len(users):
            yield read_reply(sent, call_next(node.message, node.context), keys)

    return Subject(model_hash.digest(), 1, answer)


def _update(sent: RecordDict, reply: RecordDict, key: str) -> wire.Array:
    if len(reply.array_records) != 1:
        raise RefusalError("its reply to a training message needs exactly one ArrayRecord")
    (record,) = reply.array_records.values()
    old = {name: array.numpy() for name, array in sent.array_records[key].items()}
    new = {name: array.numpy() for name, array in record.items()}
    if {name: a.shape for name, a in new.items()} != {name: a.shape for name, a in old.items()}:
        raise RefusalError("its arrays must have the names and shapes of those that it was sent")
    for name, array in old.items():
        if array.dtype.kind != "f" and not np.array_equal(new[name], np.trunc(new[name])):
            raise RefusalError(f"returned fractions for {name!r}: make the initial array a float")
    return difference(new, old)
