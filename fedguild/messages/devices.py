"""Messages of one sum over devices, in their order."""

import re
from dataclasses import dataclass
from datetime import date

from fedguild.crypto import fixed_point
from fedguild.crypto.identity import PublicIdentity
from fedguild.crypto.randomness import digest
from fedguild.crypto.sums.scheme import MAX_BITS
from fedguild.ledger.device_tallies import SignedTally
from fedguild.messages.session import MAX_MEMBERS, RUN_ID_BYTES, Card
from fedguild.messages.sums import SentLayout, SumSpec
from fedguild.privacy.settings import Budget
from fedguild.wire import tagged

# The fewest devices that a sum holds beside those of its largest member, unless policies differ.
FEWEST_DEVICES = 10
MOST_REVOKED = 100_000
DEVICE_KEY = re.compile("[0-9a-f]{64}")
# A device sends once, so no scale can be tried out first. Two limbs span 7e-12 to 1e11.
UPDATE_UNITS = fixed_point.wide_units(MAX_BITS, MAX_MEMBERS, range_bits=37)


@dataclass(frozen=True)
class DeviceCertificate:
    """A member's word, under its key on the roster, that this key is a device of its own.

    Keys and signatures are in hex. It holds through the day `until`, in UTC.
    """

    member: str
    key: str
    until: date
    signature: str

    def __post_init__(self) -> None:
        # Only one spelling, or one key could pass for several devices.
        if bytes.fromhex(self.key).hex() != self.key or not bytes.fromhex(self.signature):
            raise ValueError("a certificate's key and signature are in lower-case hex")

    @property
    def statement(self) -> tuple[object, ...]:
        return "device", self.member, self.key, self.until


@tagged("RevocationList")
class RevocationList:
    """A member's word that these keys are no longer its devices, whatever it has certified."""

    member: str
    keys: tuple[str, ...]
    signature: bytes

    def __post_init__(self) -> None:
        if len(self.keys) > MOST_REVOKED or not all(map(DEVICE_KEY.fullmatch, self.keys)):
            raise ValueError(f"a revocation list holds up to {MOST_REVOKED:,} keys in hex")

    @property
    def statement(self) -> tuple[object, ...]:
        return "revoked devices", self.member, self.keys


@tagged("Revocations")
class Revocations:
    """The lists that a member holds, with its card; and all members' lists, with a DeviceList."""

    lists: tuple[RevocationList, ...]


@tagged("IsDevice")
class IsDevice:
    """A device's answer to a greeting. It needs no session."""


@tagged("DevicePlan")
class DevicePlan:
    """Asks a device for its report. The `committee` has signed its cards for the `greeting`.

    fewest: how many devices the sum must hold beside those of any one member.
    times: how often the run lets one device train.
    """

    run: bytes
    budget: Budget | None
    greeting: bytes
    committee: tuple[Card, ...]
    fewest: int
    times: int | None

    def __post_init__(self) -> None:
        if len(self.run) != RUN_ID_BYTES or self.fewest < 2:
            raise ValueError("a plan needs a run's id, and at least 2 devices in its sum")
        if not 2 <= len({card.name for card in self.committee}) == len(self.committee):
            raise ValueError("a committee has at least 2 members, each named once")


@dataclass(frozen=True)
class DeviceStatement:
    """That this device is in a sum, with the key of its masks and its epsilon so far in the run."""

    certificate: DeviceCertificate
    mask_key: PublicIdentity
    epsilon: float | None
    signature: bytes

    def about(self, terms: bytes) -> tuple[object, ...]:
        """What is signed."""
        return "device report", self.label(terms), self.mask_key, self.epsilon

    def label(self, terms: bytes) -> bytes:
        return mask_label(terms, self.certificate)


@tagged("DeviceReport")
class DeviceReport:
    statement: DeviceStatement
    sent: SentLayout
    share: bytes
    last_turn: bool


@tagged("SitsOut")
class SitsOut:
    """A device has sent nothing, and why: for the rest of the run, or only in this `round`."""

    reason: str
    rest_of_run: bool = False
    round: bool = False


@tagged("DeviceList")
class DeviceList:
    """The survivors: the devices whose reports arrived. It asks the committee to open their sum."""

    plan: DevicePlan
    spec: SumSpec
    sent: SentLayout
    statements: tuple[DeviceStatement, ...]

    def __post_init__(self) -> None:
        if len(self.statements) > MAX_MEMBERS:
            raise ValueError(f"a sum holds at most {MAX_MEMBERS} devices")

    @property
    def terms(self) -> bytes:
        return report_terms(self.plan, self.spec, self.sent)


@tagged("CommitteeShare")
class CommitteeShare:
    """`signature` is on the list's tally, under the member's ledger account."""

    data: bytes
    signature: bytes


@tagged("DeviceEvidence")
class DeviceEvidence:
    """Goes with a round that is to be signed."""

    survivors: DeviceList
    signed: SignedTally


def report_terms(plan: DevicePlan, spec: SumSpec, sent: SentLayout) -> bytes:
    """All that the devices of one sum agree on, the model and the config included."""
    return digest("device sum", plan, spec, sent)


def mask_label(terms: bytes, certificate: DeviceCertificate) -> bytes:
    return digest(terms, certificate.member, certificate.key)
