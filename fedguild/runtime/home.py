"""A member's folder: its policy, roster, keys, privacy spending and log."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from flwr.app import UserConfig

from fedguild import files
from fedguild.crypto.identity import Identity
from fedguild.errors import InputError
from fedguild.ledger.records import WHOLE, Pin, Terms
from fedguild.messages.session import COORDINATOR
from fedguild.runtime.policy import Policy, Roster, RosterEntry
from fedguild.runtime.sent_log import log_sent

NODE_CONFIG_KEY = "home"
JOB_KEY = "fedguild-job"
DATA_SET_KEY = "fedguild-data-set"
POLICY_FILE = "policy.toml"
ROSTER_FILE = "roster.toml"
IDENTITY_FILE = "identity.key"
SPENDING_FILE = "privacy-spent.msgpack"
ERROR_FILE = "last-error.txt"


@dataclasses.dataclass(frozen=True)
class Home:
    """In a deployed run, `job` is its name, and `data_set` that of the data set that it uses."""

    path: Path
    job: str | None = None
    data_set: str | None = None

    @staticmethod
    def of(node_config: UserConfig) -> "Home | None":
        path = node_config.get(NODE_CONFIG_KEY)
        job, data_set = (str(node_config.get(key, "")) for key in (JOB_KEY, DATA_SET_KEY))
        return None if path is None else Home(Path(str(path)), job or None, data_set or None)

    @cached_property
    def policy(self) -> Policy:
        return files.read_toml(self.path / POLICY_FILE, Policy).offering(self.data_set)

    @cached_property
    def roster(self) -> Roster:
        path = self.path / ROSTER_FILE
        return _read_roster(path, path.stat().st_mtime_ns if path.exists() else 0)

    @cached_property
    def identity(self) -> Identity:
        path = self.path / IDENTITY_FILE
        identity = files.load(path, Identity)
        if identity.seed not in path.read_bytes():  # without its field, a new seed is drawn
            raise InputError(f"{path} is damaged: it holds no key")
        return identity

    def run_folder(self, run: bytes) -> Path:
        """Named after the job. A run that began under release 0.1.0 keeps its folder."""
        by_id, by_name = (
            self.path / self.policy.runs.replace("{run}", name)
            for name in (run.hex(), self.job or run.hex())
        )
        return by_id if by_id.exists() else by_name

    def make_keys(self, name: str) -> RosterEntry:
        """Make the member's keys unless it has them, and return their public half."""
        from fedguild.ledger.accounts import create_account

        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (self.path / IDENTITY_FILE).exists():
            files.store(self.path / IDENTITY_FILE, Identity(), secret=True)
        return RosterEntry(name, self.identity.public.verify_key.hex(), create_account(self.path))

    def pin(self, terms: Terms) -> Pin:
        """The only terms under which it signs. What its files leave open is taken from `terms`."""
        contract, base_share = self.roster.contract, self.policy.base_share
        return Pin(
            contract.domain if contract else terms.domain,
            {member.name: member.account for member in self.roster.members},
            terms.base_share / WHOLE if base_share is None else base_share,
        )

    def log_sent(
        self,
        run: bytes,
        parts: Mapping[str, bytes],
        to: str = COORDINATOR,
        purpose: str | None = None,
    ) -> None:
        log_sent(self.path, self.job or run.hex(), to, parts, purpose)


def simulate_homes(
    folder: Path | str,
    policies: Sequence[Policy],
    max_weights: Mapping[str, float | None] | None = None,
) -> list[UserConfig]:
    """Give each member a home in `folder`, all on one roster, and return their node configs."""
    if not all(isinstance(policy, Policy) for policy in policies):
        raise InputError('simulate_homes takes a policy for each member, as in [Policy("north")]')
    homes = {policy.name: Home(Path(folder).resolve() / policy.name) for policy in policies}
    roster = Roster(
        tuple(
            dataclasses.replace(home.make_keys(name), max_weight=(max_weights or {}).get(name))
            for name, home in homes.items()
        )
    )
    for policy in policies:
        files.write_toml(homes[policy.name].path / POLICY_FILE, policy)
        files.write_toml(homes[policy.name].path / ROSTER_FILE, roster)
    return [{NODE_CONFIG_KEY: str(home.path)} for home in homes.values()]


@lru_cache(maxsize=1024)
def _read_roster(path: Path, _modified: int) -> Roster:
    return files.read_toml(path, Roster)
