"""Server roles."""

from typing import TYPE_CHECKING

from fedguild.lazy import lazy_exports

if TYPE_CHECKING:
    from fedguild.strategies.plugin import Ledger as Ledger
    from fedguild.strategies.recorded import Recorded as Recorded
    from fedguild.strategies.secure_fedavg import SecureFedAvg as SecureFedAvg
    from fedguild.strategies.transfer import FederatedTransfer as FederatedTransfer
    from fedguild.strategies.trusted_server import TrustedServerDP as TrustedServerDP
else:
    __getattr__ = lazy_exports(
        __name__,
        SecureFedAvg="secure_fedavg",
        FederatedTransfer="transfer",
        Ledger="plugin",
        Recorded="recorded",
        TrustedServerDP="trusted_server",
    )
