"""The options that `secure` and `SecureFedAvg` share."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import UnionType
from typing import Any, Literal

from flwr.app import ArrayRecord
from flwr.serverapp.strategy import FedAvg

from fedguild.crypto.sums.scheme import load_scheme
from fedguild.errors import InputError
from fedguild.files import nearest
from fedguild.messages.secure_fedavg import ANSWERS, QueryEntry, QueryLayout
from fedguild.models.optimisers import Optimiser
from fedguild.privacy.settings import Privacy
from fedguild.runtime.policy import SMALLEST_SAFE_COHORT
from fedguild.strategies.devices.options import Devices, check_devices
from fedguild.strategies.horizontal.fixed_point_sum import DEFAULT_TOLERANCE
from fedguild.strategies.plugin import Ledger

Unit = Literal["node", "user"]


@dataclass(frozen=True)
class SecureOptions:
    """
    secure_sum: "masking", "paillier" or "bfv".
    tolerance: the rounding error of each array, relative to the size of its update.
    optimiser, learning_rate, momentum: server-side "sgd" or "adam" on the mean update.
    privacy: differential privacy. All units then weigh the same, and send no metrics of training.
    unit: what privacy protects: each "node", or each "user" of a handler's `reply_per_user`.
    private_metrics: under privacy, the metrics to evaluate the last model by, each with its bound.
    clip_norm: without privacy, the L2 bound to which nodes clip their updates.
    validate: the server's own validation loss of a model. A round that ruins it is rolled back.
    compression: nodes send one in this many values each round.
    frozen: the arrays that no handler changes, by name or by patterns such as "encoder.*".
    statistics: the names of each normalisation layer's mean and variance. By default they are
        found by PyTorch's names and Keras's order.
    non_negative: the arrays that noise or momentum must not make negative. By default, those with
        "var" in their name, or among unnamed arrays the vectors that start all positive.
    ledger: record each round and the members' contributions on a chain.
    devices: train on the members' devices, such as phones, in place of their own nodes.
    curves: the folder for each round's metrics, by default the ledger's.
    tensorboard: write them there for TensorBoard too.
    clear_queries: let the strategy's queries be answered in the clear, by nodes that allow it.
    assume_mean: do not try the strategy on made-up replies to see that it needs only their mean.
    """

    secure_sum: str = "masking"
    tolerance: float = DEFAULT_TOLERANCE
    optimiser: Literal["sgd", "adam"] = "sgd"
    learning_rate: float | None = None
    momentum: float = 0.0
    privacy: Privacy | None = None
    unit: Unit = "node"
    private_metrics: Mapping[str, float] = field(default_factory=dict)
    clip_norm: float | None = None
    validate: Callable[[ArrayRecord], float] | None = None
    compression: int = 1
    frozen: Collection[str] = ()
    statistics: Collection[tuple[str, str]] | None = None
    non_negative: Collection[str] | None = None
    smallest_cohort: int = SMALLEST_SAFE_COHORT
    ledger: Ledger | None = None
    devices: Devices | None = None
    curves: Path | str | None = None
    tensorboard: bool = False
    clear_queries: bool = False
    assume_mean: bool = False

    @staticmethod
    def of(options: Mapping[str, Any]) -> "SecureOptions":
        known = [option.name for option in fields(SecureOptions)]
        if unknown := sorted(options.keys() - known):
            name, own = unknown[0], inspect.signature(FedAvg).parameters
            hint = "give it to the strategy inside" if name in own else nearest(name, known)
            raise InputError(f"secure() has no option {name!r}; {hint}")
        return SecureOptions(**options)

    def __post_init__(self) -> None:
        load_scheme(self.secure_sum)
        check_unit(self.unit)
        check_privacy(self.privacy)
        check_type("ledger", self.ledger, Ledger | None, 'Ledger("run")')
        check_type("private_metrics", self.private_metrics, Mapping, '{"accuracy": 1.0}')
        privacy = self.privacy
        if privacy and (privacy.sample_rate or 1) < 1 and self.unit == "node":
            raise InputError(
                "the server picks the cohort, so no privacy can be claimed for sampling; "
                'with unit="user", each node samples its own users'
            )
        if privacy and privacy.mechanism == "ftrl" and self.compression > 1:
            raise InputError('mechanism "ftrl" cannot be combined with compression')
        if self.devices is not None:
            check_devices(
                self.devices, self.secure_sum, privacy, self.ledger and self.ledger.gradient
            )
        if self.ledger and not privacy:
            self.ledger.check_bound(self.clip_norm)
        if isinstance(self.frozen, str):
            raise InputError(f"frozen takes a list of names, such as [{self.frozen!r}]")
        if self.tensorboard and not (self.curves or self.ledger):
            raise InputError("tensorboard needs a folder to write to: give `curves` or a ledger")
        # Both check their own values.
        _ = self.server_optimiser, self.private_evaluation

    @property
    def server_optimiser(self) -> Optimiser:
        usual_rate = 0.01 if self.optimiser == "adam" else 1.0
        rate = usual_rate if self.learning_rate is None else self.learning_rate
        return Optimiser(self.optimiser, rate, self.momentum)

    @property
    def per_user(self) -> bool:
        return self.privacy is not None and self.unit == "user"

    @property
    def private_evaluation(self) -> QueryLayout | None:
        bounds = {**self.private_metrics, ANSWERS: 1.0}
        entries = tuple(QueryEntry(name, (), float(bound)) for name, bound in bounds.items())
        return QueryLayout(entries) if self.private_metrics else None


def check_unit(unit: str) -> None:
    if unit not in ("node", "user"):
        raise InputError(f'unit is "node" or "user", not {unit!r}')


def check_privacy(privacy: object) -> None:
    check_type("privacy", privacy, Privacy | None, "Privacy(epsilon=8), or None for no noise")


def check_type(name: str, value: object, kind: type | UnionType, example: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} takes a value such as {example}, not {value!r}")
