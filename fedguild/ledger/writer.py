"""The coordinator's side of the ledger: it gathers signatures and gets rounds onto the chain.

A signed round goes to the run folder first and to the chain after, so a chain that is out of
reach delays the record and loses nothing. web3 takes a second to import, so only a use of the chain
loads it.
"""

import functools
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from fedguild import files
from fedguild.errors import (
    ChainError,
    DamagedChainError,
    InputError,
    ProtocolError,
    RefusalError,
    RevertError,
)
from fedguild.ledger import entries, shares
from fedguild.ledger.accounts import load_account, parse_address
from fedguild.ledger.device_tallies import SignedTally
from fedguild.ledger.records import (
    MAX_QUORUM,
    NO_ROUND,
    LedgerSettings,
    Outcome,
    Proposal,
    RoundNotes,
    SignedRound,
    Terms,
    is_url,
)
from fedguild.ledger.vouchers import RoundEvidence
from fedguild.wire import tagged

if TYPE_CHECKING:
    from fedguild.ledger.guild import Guild

LEDGER_FOLDER = "ledger"
MANIFEST_FILE = "cover"
DERIVED_FILE = "derived"
CHAIN_FILE = "chain.sqlite"
RETRY_SECONDS = 60

logger = logging.getLogger(__name__)


@tagged("LedgerCover")
class LedgerManifest:
    """Where a run is recorded. Without a url or account, they are in the run's ledger folder.

    The id in `terms` is the hash of `run` and `validation`, the validation data's SHA-256 in hex.
    """

    url: str | None
    account: str | None
    terms: Terms
    run: bytes = b""
    validation: str = ""


@tagged("DerivedFiles")
class DerivedFiles:
    hashes: dict[str, str]  # SHA-256 in hex, by path in the run folder


class LedgerWriter:
    def __init__(self, run_folder: Path, url: str | None = None) -> None:
        """The ledger of an existing run, optionally through another URL of its chain."""
        self.folder = run_folder / LEDGER_FOLDER
        if not (self.folder / MANIFEST_FILE).is_file():
            files.refuse_home(run_folder)
            raise InputError(f"{run_folder} is not a run folder with a ledger")
        manifest = files.load(self.folder / MANIFEST_FILE, LedgerManifest)
        self.terms, self.run, self.validation = manifest.terms, manifest.run, manifest.validation
        usual_url, self.payer_home = _places(self.folder, manifest.url, manifest.account)
        self.url = url or usual_url
        self._retry_at = 0.0

    @staticmethod
    def open(
        run_folder: Path,
        settings: LedgerSettings,
        run_id: bytes,
        task: str,
        members: Mapping[str, str],
        validation_file: Path | None = None,
    ) -> "LedgerWriter":
        """Start a run's ledger, or return to it. Only starting needs the chain."""
        folder = run_folder / LEDGER_FOLDER
        folder.mkdir(parents=True, exist_ok=True)
        accounts = {name: parse_address(address) for name, address in members.items()}
        validation = files.file_hash(validation_file) if validation_file else ""
        with FileLock(folder / ".lock"):
            if (folder / MANIFEST_FILE).exists():
                earlier = LedgerWriter(run_folder)
                if earlier.validation not in ("", validation):
                    raise InputError(f"the validation data is not that which {folder} records")
                terms, validation = earlier.terms, earlier.validation
                seated = {seat.name: seat.account for seat in terms.seats}
                if (terms.run_id, seated) != (entries.run_id(run_id, validation), accounts):
                    raise InputError(f"{folder} belongs to another run, or to other members")
            else:
                identifier = entries.run_id(run_id, validation)
                terms = _open_run(folder, settings, identifier, task, accounts)
            # A resumed run may reach the same chain by another URL, which may hold an access key.
            manifest = LedgerManifest(settings.url, settings.account, terms, run_id, validation)
            files.store(folder / MANIFEST_FILE, manifest, secret=is_url(settings.url or ""))
        return LedgerWriter(run_folder)

    @functools.cached_property
    def guild(self) -> "Guild":
        from fedguild.ledger.chain import Chain
        from fedguild.ledger.guild import Guild

        return Guild.of(Chain(self.url), self.terms.domain)

    def seal(self, proposal: Proposal, signatures: Mapping[str, bytes]) -> SignedRound:
        """Keep the valid signatures, and refuse if they are no quorum."""
        round_ = entries.next_round(self.terms, proposal)
        accounts = {seat.name: seat.account for seat in self.terms.seats}
        digest = entries.digest_of(self.terms, round_)
        valid = entries.valid_signatures(digest, signatures, accounts)
        if len(valid) < self.terms.quorum:
            missing = [name for name in accounts if name not in valid]
            raise RefusalError(
                f"round {round_.index} needs {self.terms.quorum} signatures and has {len(valid)}; "
                f"none from {', '.join(missing[:10])}{' and others' if missing[10:] else ''}"
            )
        return SignedRound(round_, valid)

    def record(self, signed: SignedRound) -> None:
        """Store a round for good, then try to put it on the chain. A repeat does nothing."""
        with FileLock(self.folder / ".lock"):
            if self._path(signed.index).exists():
                if self._digest(signed.index) != entries.digest_of(self.terms, signed.round):
                    raise ProtocolError(f"another round {signed.index} is already recorded")
            elif signed.round.previous != self._digest(signed.index - 1):
                raise ProtocolError(f"round {signed.index} does not follow the recorded rounds")
            else:
                files.store(self._path(signed.index), signed)
        if time.monotonic() >= self._retry_at:
            try:
                self.flush()
            except ChainError as error:
                self._retry_at = time.monotonic() + RETRY_SECONDS
                logger.warning("%s. Rounds wait in %s", error, self.folder)

    def flush(self) -> None:
        """Send the rounds that the chain lacks; ChainError if it cannot take them now."""
        while self._path(index := self._recorded() + 1).exists():
            signed = self.stored(index)
            signatures = list(signed.signatures.values())
            entry = entries.entry_of(self.terms, signed.round)
            payer = load_account(self.payer_home)
            if index == 1 and not self.guild.is_open(entry.run):
                self.guild.open_run(payer, self.terms)  # a reorganisation has dropped it
            try:
                self.guild.record(payer, entry, signatures[: self.terms.quorum])
            except RevertError:
                # Another writer was faster, or one of those signers has since left the guild.
                if self._recorded() < index:
                    self.guild.record(payer, entry, signatures[:MAX_QUORUM])

    def flush_or_warn(self, warn: Callable[[str], None]) -> None:
        """At the end of a run, whose result a chain that is out of reach must not cost."""
        try:
            self.flush()
        except DamagedChainError as error:
            warn(str(error))
        except ChainError as error:
            command = f"fedguild ledger flush {self.folder.parent}"
            warn(f"{error}. Record the waiting rounds with: {command}")

    def contributions(self) -> dict[str, float]:
        """The shares after the latest round; equal shares before the first."""
        if count := self.count():
            totals = self.stored(count).round.totals
        else:
            totals = shares.add_outcome(self.terms, None, Outcome({}, (), {}, "participation"))
        return shares.named_shares(self.terms, shares.pack_marks(self.terms, totals))

    def count(self) -> int:
        """Rounds in the run folder, on the chain or not."""
        return max((int(path.stem) for path in self.folder.glob("rounds/*.round")), default=0)

    def stored(self, index: int) -> SignedRound:
        return files.load(self._path(index), SignedRound)

    def keep_evidence(self, evidence: RoundEvidence) -> None:
        """Before the round's checkpoint, so a round that is redone after a crash replaces it."""
        files.store(self._path(evidence.claim.index).with_suffix(".evidence"), evidence)

    def evidence(self, index: int) -> RoundEvidence | None:
        path = self._path(index).with_suffix(".evidence")
        return files.load(path, RoundEvidence) if path.exists() else None

    def keep_tally(self, index: int, signed: SignedTally | None) -> None:
        """A round on devices has this in place of vouchers, unless it was skipped."""
        if signed:
            files.store(self._path(index).with_suffix(".tally"), signed)
        else:
            self._path(index).with_suffix(".tally").unlink(missing_ok=True)

    def tally(self, index: int) -> SignedTally | None:
        path = self._path(index).with_suffix(".tally")
        return files.load(path, SignedTally) if path.exists() else None

    def keep_notes(self, index: int, notes: RoundNotes) -> None:
        files.store(self._path(index).with_suffix(".notes"), notes)

    def notes(self, index: int) -> RoundNotes | None:
        path = self._path(index).with_suffix(".notes")
        return files.load(path, RoundNotes) if path.exists() else None

    def keep_derived(self, name: str) -> None:
        """Record a file in the run folder that the server has made from the final model."""
        hashes = self.derived() | {name: files.file_hash(self.folder.parent / name)}
        files.store(self.folder / DERIVED_FILE, DerivedFiles(hashes))

    def derived(self) -> dict[str, str]:
        path = self.folder / DERIVED_FILE
        return files.load(path, DerivedFiles).hashes if path.exists() else {}

    def _path(self, index: int) -> Path:
        return self.folder / "rounds" / f"{index:06}.round"

    def _digest(self, index: int) -> bytes:
        return entries.digest_of(self.terms, self.stored(index).round) if index else NO_ROUND

    def _recorded(self) -> int:
        count, head = self.guild.head(entries.run_key(self.terms))
        if self._path(count).exists() and head != self._digest(count):
            raise ProtocolError(f"the chain holds another round {count} than {self.folder}")
        return count


def _places(folder: Path, url: str | None, account: str | None) -> tuple[str, Path]:
    """An embedded chain's payer lives beside it, unless the settings name another."""
    url = url or str(folder / CHAIN_FILE)
    return url, Path(account) if account else Path(url).parent


def propose_terms(
    run_folder: Path,
    settings: LedgerSettings,
    identifier: bytes,
    task: str,
    members: dict[str, str],
) -> Terms:
    """The terms that a run will have under the contract in `settings`, before it is opened."""
    accounts = {name: parse_address(address) for name, address in members.items()}
    return _guild_and_terms(run_folder / LEDGER_FOLDER, settings, identifier, task, accounts)[1]


def _open_run(
    folder: Path, settings: LedgerSettings, identifier: bytes, task: str, accounts: dict[str, str]
) -> Terms:
    guild, terms = _guild_and_terms(folder, settings, identifier, task, accounts)
    guild.open_run(load_account(_places(folder, settings.url, settings.account)[1]), terms)
    return terms


def _guild_and_terms(
    folder: Path, settings: LedgerSettings, identifier: bytes, task: str, accounts: dict[str, str]
) -> tuple["Guild", Terms]:
    from fedguild.ledger.founding import guild_and_terms

    url, payer_home = _places(folder, settings.url, settings.account)
    return guild_and_terms(url, payer_home, settings, identifier, task, accounts)
