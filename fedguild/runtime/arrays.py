"""Between Flower's ArrayRecord and a model's named NumPy arrays."""

from flwr.app import Array, ArrayRecord

from fedguild.errors import RefusalError
from fedguild.messages.rounds import Model


def model_of(record: ArrayRecord) -> Model:
    model = {name: array.numpy() for name, array in record.items()}
    for name, array in model.items():
        if array.dtype.kind not in "biuf":
            raise RefusalError(f"array {name!r} has dtype {array.dtype}, which cannot be averaged")
    return model


def record_of(model: Model) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in model.items()})
