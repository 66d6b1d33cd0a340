"""Server roles."""

from typing import TYPE_CHECKING

from fedguild.lazy import lazy_exports

if TYPE_CHECKING:
    from fedguild.strategies.plugin import Ledger as Ledger
    from fedguild.strategies.secure_fedavg import SecureFedAvg as SecureFedAvg
else:
    __getattr__ = lazy_exports(__name__, SecureFedAvg="secure_fedavg", Ledger="plugin")
