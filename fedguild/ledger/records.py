"""What the ledger's parties store and send each other."""

import dataclasses
import re
from dataclasses import dataclass, field
from pathlib import Path

from fedguild.wire import tagged

WHOLE = 10**9  # shares are whole numbers that add up to this
MAX_SEATS = 1024
MAX_QUORUM = 683
MAX_NAME_BYTES = 64
NO_ROUND = bytes(32)  # what the first round follows
DEFAULT_LABEL_SHARE = 0.2
APP_TASK = "flower"  # of a run of a user's own Flower app
BILL_TASK = "bill"  # of a run whose rounds are bills for scored ids


def plain_text(raw: bytes) -> str:
    """Text from the chain, which anyone may have written, without what could steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "\ufffd", raw.decode(errors="replace"))


def is_url(chain: str) -> bool:
    """A chain is named by a node's URL, or by the path of an embedded chain's file."""
    return "://" in chain


@dataclass(frozen=True)
class PayTerms:
    """How a job splits a deposit. Members are told before it starts, and sign on no other terms."""

    base_share: float = 0.2
    label_share: float = 0.0
    validated: bool = False  # a horizontal job has data to score its members on

    def __post_init__(self) -> None:
        if not 0 <= self.base_share <= 1:
            raise ValueError("base_share must be between 0 and 1")
        if not 0 <= self.label_share <= round(1 - self.base_share, 9):
            raise ValueError("label_share must be between 0 and 1 - base_share")


@dataclass(frozen=True)
class LedgerSettings:
    """A job's [ledger] table."""

    # By default, an embedded chain in the run folder. A node's URL may hold an access key.
    url: str | None = field(default=None, repr=False)
    contract: str | None = None  # by default, a new contract for this run
    account: str | None = None  # folder of the keystore that pays for gas
    keystores: str | None = None  # for a run on one machine: has a keystore folder per member
    base_share: float = 0.2
    quorum: int | None = None  # by default, a majority of the run's members
    label_share: float | None = None  # by default 0.2, or what the base share leaves

    def __post_init__(self) -> None:
        self.pay_terms(labelled=True)
        if self.contract is not None and not re.fullmatch("0x[0-9a-fA-F]{40}", self.contract):
            raise ValueError("contract must be an address: 0x and 40 hexadecimal digits")
        if self.contract is not None and self.url is None:
            raise ValueError("contract needs the url of its chain")
        if self.url is not None and is_url(self.url) and self.account is None:
            raise ValueError("a node's url needs an account: the keystore folder that pays for gas")

    def pay_terms(self, *, labelled: bool, validated: bool = False) -> PayTerms:
        """Labels are paid for only in a `labelled` job, where one member brings them all."""
        share = self.label_share
        if share is None:
            share = min(DEFAULT_LABEL_SHARE, round(1 - self.base_share, 9))
        return PayTerms(self.base_share, share if labelled else 0.0, validated)

    def relative_to(self, folder: Path) -> "LedgerSettings":
        """These settings, with their paths read from the folder of the file that held them."""

        def resolve(place: str | None) -> str | None:
            if place is None or is_url(place):
                return place
            return str((folder / Path(place).expanduser()).resolve())

        url, account, keystores = map(resolve, (self.url, self.account, self.keystores))
        return dataclasses.replace(self, url=url, account=account, keystores=keystores)


@dataclass(frozen=True)
class Domain:
    """One contract on one chain. A signature is worthless in any other."""

    chain_id: int
    contract: str
    salt: bytes


@dataclass(frozen=True)
class Seat:
    number: int
    name: str
    account: str


@tagged("Terms")
class Terms:
    """What is fixed for a run. Every signature covers it, through the run's key."""

    domain: Domain
    run_id: bytes  # 32 bytes
    task: str
    seats: tuple[Seat, ...]  # by rising number
    quorum: int
    base_share: int  # out of WHOLE


@dataclass(frozen=True)
class Pin:
    """The only contract and terms under which a member signs."""

    domain: Domain
    accounts: dict[str, str]  # by name: all who may have a seat in a run
    base_share: float = 0.2


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float  # its standard error


@dataclass(frozen=True)
class Weighing:
    """What decides the shares besides rounds and scores. A run goes by its latest.

    A run that fedguild 0.1.0 recorded has none, and its scores count as they stand.
    """

    errors: dict[str, float] = field(default_factory=dict)  # of members' summed scores, if known
    gain: Estimate | None = None  # of the model so far over a constant prediction, if known
    label_holder: str | None = None
    label_share: int = 0  # out of WHOLE


@dataclass(frozen=True)
class Outcome:
    """What a round produced."""

    files: dict[str, str]  # each model file's path in the run folder, and its SHA-256 in hex
    participants: tuple[str, ...]
    scores: dict[str, float]  # this round's gains by member; may be negative or empty
    method: str
    flagged: bool = False  # the scores failed their check and count for nothing
    epsilon: float | None = None
    quality: float | None = None
    weighing: Weighing | None = None


@dataclass(frozen=True)
class PrivacyTerms:
    epsilon: float  # the run's budget
    delta: float
    unit: str  # what is protected, such as "user"


@tagged("RoundNotes")
class RoundNotes:
    """What a report says of a round beyond the chain's record. Nobody signs it."""

    metric: str = ""  # the name of the outcome's `quality`
    reason: str = ""  # why the round is flagged
    privacy: PrivacyTerms | None = None


@dataclass(frozen=True)
class Totals:
    """Each seat's standing, from which its share follows."""

    rounds: tuple[int, ...]
    scores: tuple[float, ...]
    weighing: Weighing | None = None


@dataclass(frozen=True)
class Round:
    index: int  # from 1
    previous: bytes  # digest of the round before
    outcome: Outcome
    totals: Totals  # this round included


@tagged("SignedRound")
class SignedRound:
    round: Round
    signatures: dict[str, bytes]

    @property
    def index(self) -> int:
        return self.round.index

    @property
    def outcome(self) -> Outcome:
        return self.round.outcome


@dataclass(frozen=True)
class Proposal:
    """A round to sign. It carries the round before, for members that missed that one."""

    outcome: Outcome
    parent: SignedRound | None

    @property
    def index(self) -> int:
        return 1 if self.parent is None else self.parent.index + 1
