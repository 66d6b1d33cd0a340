"""Runs a ClientApp that is made of a `NumPyClient`, on the messages of Flower's Message API."""

from collections.abc import Callable

from flwr.app import (
    ArrayRecord,
    ConfigRecord,
    Context,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)
from flwr.common import Code

from fedguild.errors import RefusalError

Handler = Callable[[Message, Context], Message]

_STATE_KEY = "fedguild-numpy-client"


def call_handler(message: Message, context: Context, call_next: Handler, weight: str) -> Message:
    """The app's reply. A `client_fn` shows itself by asking for a record that it is not sent."""
    step = "fit" if message.metadata.message_type == MessageType.TRAIN else "evaluate"
    if _STATE_KEY not in context.state:
        try:
            return _checked(call_next(message, context))
        except KeyError as error:
            if error.args != (f"{step}ins.parameters",):
                raise
        context.state[_STATE_KEY] = ConfigRecord()
    if message.metadata.message_type not in (MessageType.TRAIN, MessageType.EVALUATE):
        raise RefusalError("is a NumPyClient, with no function registered for this message")
    ((key, arrays),) = message.content.array_records.items()
    names = list(arrays)
    config = {k: v for each in message.content.config_records.values() for k, v in each.items()}
    message.content = RecordDict(
        {f"{step}ins.parameters": arrays, f"{step}ins.config": ConfigRecord(config)}
    )
    reply = call_next(message, context)
    if reply.has_error():
        return reply
    content = RecordDict({"metrics": _metrics(reply.content, step, weight)})
    if step == "fit":
        trained = list(reply.content.array_records["fitres.parameters"].values())
        if len(trained) != len(names):
            raise RefusalError("its `fit` must return as many arrays as it was sent")
        content[key] = ArrayRecord(dict(zip(names, trained, strict=True)))
    return Message(content, reply_to=message)


def _checked(reply: object) -> Message:
    if not isinstance(reply, Message):
        raise TypeError(f"the handler must return a Message, not {type(reply).__name__}")
    return reply


def _metrics(content: RecordDict, step: str, weight: str) -> MetricRecord:
    """Its numbers. Text cannot be averaged, so it stays at the node."""
    if content.config_records[f"{step}res.status"]["code"] != Code.OK.value:
        raise RefusalError(f"is a NumPyClient, with no {step} function registered")
    given = content.config_records[f"{step}res.metrics"].items()
    metrics = MetricRecord({k: float(v) for k, v in given if isinstance(v, int | float)})
    for record in content.metric_records.values():
        metrics.update({weight if k == "num_examples" else k: v for k, v in record.items()})
    return metrics
