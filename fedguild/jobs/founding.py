"""Setting up a federation. Each step can be repeated: it keeps the keys that exist."""

import dataclasses
import json
import re
import secrets
import tomllib
from collections.abc import Sequence
from pathlib import Path

import tomli_w
from flwr.app import UserConfig

from fedguild import files
from fedguild.crypto.certificates import create_certificate
from fedguild.crypto.randomness import digest
from fedguild.errors import InputError
from fedguild.jobs.registry import check_task, load_task
from fedguild.jobs.task import Horizontal
from fedguild.ledger.records import APP_TASK, DEFAULT_LABEL_SHARE, LedgerSettings
from fedguild.messages.session import MAX_MEMBERS
from fedguild.messages.settlement import SCORES_LEAK
from fedguild.privacy.settings import DEFAULT_EPSILON, Budget
from fedguild.runtime.federation import (
    FEDERATION_FILE,
    INVITATION_FILE,
    NODE_KEY_FILE,
    TLS_KEY_FILE,
    Federation,
    Invitation,
    MemberCard,
    create_node_key,
    is_operators,
    roster_of,
    split_address,
)
from fedguild.runtime.home import POLICY_FILE, ROSTER_FILE, Home
from fedguild.runtime.installed_apps import FlowerApp
from fedguild.runtime.policy import ApprovedApp, Policy, Roster, RosterContract

DEFAULT_ADDRESS = "127.0.0.1:9443"
EMBEDDED_CHAIN = LedgerSettings(url="ledger/chain.sqlite", account="ledger")

# Each key of a new policy: its comment, and the value to suggest where it has none.
_POLICY_HELP = {
    "name": ("This member's name on the roster.", None),
    "data": ("The file that jobs read, unless they ask for one of its data sets below.", None),
    "id": ("Its id column, where members hold different columns.", "id"),
    "label": ("Its label column, if this member has one.", "y"),
    "ignore": ("Columns that no model may use. `fedguild check` shows how each is read.", None),
    "tasks": ("The tasks that it takes part in.", None),
    "partners": ("If given, it joins only jobs with exactly these other members.", ("a", "b")),
    "model": ("Keys of a job's [model] table, with the only values it accepts.", {"depth": 3}),
    "computing_pairs": (
        "If given, the only pairs that it trusts not to collude over shares of its columns.",
        (("a", "b"),),
    ),
    "smallest_cohort": (
        "It adds to no sum of fewer members than this, or than a majority of the job's members.",
        None,
    ),
    "allow": (
        'Leaks that it accepts, by their names in the docs. With "scores" it is paid by merit.',
        None,
    ),
    "budget": (
        "Its privacy budget over all runs; a job spends epsilon 8 unless it says otherwise.\n"
        '# It joins a job with `privacy = false` only if `allow` lists "no-privacy".',
        None,
    ),
    "base_share": ("The part of every payout that is split by participation, not score.", None),
    "label_share": ("The part that goes to the label holder of a vertical job.", None),
    "version": ("The format of this file.", None),
}
_TABLES_HELP = """\
# Each job waits for `fedguild approve`. To approve some in advance, end this file with:
#   [[standing]]
#   name = "monthly"
#   tasks = ["align"]
#   until = 2030-12-31
#   count = 12

# A further data set, for jobs with `uses = "loans"` under this member:
#   [[data_sets]]
#   name = "loans"
#   data = "loans.csv"
#   id = "id"
"""


def init_member(folder: Path, policy: Policy, max_weight: float | None) -> Path:
    """Make a member's home, and return the file of its card."""
    check_policy(folder, policy)
    if max_weight is None and (weighted := next(filter(_is_horizontal, policy.tasks), None)):
        raise InputError(
            f"{weighted} pays by weight, so give --max-weight: "
            "the most examples that you may count in a round. Every member will see it"
        )
    policy = dataclasses.replace(
        policy,
        allow=(SCORES_LEAK,),
        budget=policy.budget or Budget(DEFAULT_EPSILON),
        base_share=LedgerSettings().base_share,
        label_share=DEFAULT_LABEL_SHARE,
    )
    if (folder / POLICY_FILE).exists():
        raise InputError(f"{folder} is a member's home already: edit its {POLICY_FILE}")
    entry = Home(folder).make_keys(policy.name)
    node_key = create_node_key(folder / NODE_KEY_FILE)
    card = MemberCard(entry.name, entry.key, entry.account, max_weight, node_key=node_key)
    files.write_toml(_card_file(folder, policy), card)
    files.write_bytes(folder / POLICY_FILE, _commented(policy).encode())
    return _card_file(folder, policy)


def check_policy(folder: Path, policy: Policy) -> None:
    for task in policy.tasks:
        check_task(task)
    usual = [(policy.name, policy.data)] if policy.data or not policy.data_sets else []
    for name, data in (*usual, *((each.name, each.data) for each in policy.data_sets)):
        if data is None or not (folder / Path(data).expanduser()).is_file():
            raise InputError(f"the data file of {name}, {data}, does not exist")


def create_federation(
    folder: Path, card_files: Sequence[Path], address: str | None, ledger: LedgerSettings | None
) -> Federation:
    """Make the server's certificate, the roster and the contract; or change an existing roster."""
    cards = read_cards(card_files)
    if (folder / FEDERATION_FILE).exists():
        if ledger:
            raise InputError(f"{folder} has its contract: edit [ledger] in {FEDERATION_FILE}")
        former = Federation.read(folder)
        invitation = dataclasses.replace(
            former.invitation, address=address or former.invitation.address
        )
        federation = dataclasses.replace(former, invitation=invitation, members=cards)
    else:
        federation = _found(folder, cards, address or DEFAULT_ADDRESS, ledger or EMBEDDED_CHAIN)
    files.write_toml(folder / FEDERATION_FILE, federation, secret=True)
    files.write_toml(folder / INVITATION_FILE, federation.invitation)
    return federation


def join_federation(folder: Path, invitation_file: Path, card_files: Sequence[Path]) -> Roster:
    """Pin the server and the contract, and take these cards and the member's own as its roster."""
    home = Home(folder)
    invitation = files.read_toml(invitation_file, Invitation)
    if (folder / ROSTER_FILE).exists() and home.roster.contract != invitation.contract:
        raise InputError(
            f"{invitation_file} names another contract than {folder / ROSTER_FILE}: "
            "delete that roster to leave the former federation"
        )
    roster = roster_of(read_cards([_card_file(folder, home.policy), *card_files]), invitation)
    files.write_toml(folder / INVITATION_FILE, invitation)
    files.write_toml(folder / ROSTER_FILE, roster)
    return roster


def install_app(folder: Path, source: Path, config: str) -> FlowerApp:
    """Copy an app into a home or the operator's folder. A member's policy then lists it."""
    node_config = _node_config(config)
    if is_operators(folder):
        if node_config:
            raise InputError("--node-config is for a member's home")
        return FlowerApp(source).install(folder)
    app, path = FlowerApp(source), folder / POLICY_FILE
    approved = ApprovedApp(app.id, node_config)
    listed = [each for each in Home(folder).policy.apps if each.app == app.id]
    if listed and node_config and listed != [approved]:
        raise InputError(f"{path} lists this app already: change its `config` there")
    installed = app.install(folder)
    if not listed:
        lines = [_toml_line(key, value) for key, value in vars(approved).items() if value]
        text = "\n".join([path.read_text(encoding="utf-8-sig"), "[[apps]]", *lines, ""])
        try:
            tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f'add {{ app = "{app.id}" }} to `apps` in {path} by hand') from error
        files.write_bytes(path, text.encode())
    return installed


def _node_config(text: str) -> UserConfig:
    """As Flower's --node-config takes it."""
    try:
        table = tomllib.loads("\n".join(re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", text)))
    except ValueError as error:
        raise InputError(f"--node-config takes pairs like 'id=0 name=\"a\"': {error}") from error
    return files.convert({"app": "", "config": table}, ApprovedApp, place="--node-config").config


def read_cards(paths: Sequence[Path]) -> tuple[MemberCard, ...]:
    """Distinct cards, by name. Two that share a name or a key would let one party count twice."""
    cards = {files.read_toml(path, MemberCard) for path in paths}
    owners: dict[tuple[str, str], str] = {}
    for card in cards:
        for field in ("name", "key", "account", "node_key"):
            claim = field, getattr(card, field).casefold()
            if claim in owners:
                raise InputError(f"the cards of {owners[claim]} and {card.name} share a {field}")
            owners[claim] = card.name
    if not 2 <= len(cards) <= MAX_MEMBERS:
        raise InputError(f"a federation needs 2 to {MAX_MEMBERS} members' cards, not {len(cards)}")
    return tuple(sorted(cards, key=lambda card: card.name))


def fingerprint(roster: Roster) -> str:
    """Short enough to read out on a call: equal at two members only if their rosters are."""
    return digest("roster", roster)[:16].hex("-", 2)


def describe_roster(roster: Roster) -> str:
    lines = [f"Members: {', '.join(member.name for member in roster.members)}"]
    for member in roster.members:
        if member.max_weight:
            lines.append(f"{member.name} counts at most {member.max_weight:,.0f} examples a round")
    return "\n".join([*lines, f"Fingerprint: {fingerprint(roster)}"])


def _is_horizontal(name: str) -> bool:
    if name == APP_TASK:
        return True
    task = load_task(name)
    return isinstance(task.protocol(task.options()), Horizontal)


def _found(
    folder: Path, cards: tuple[MemberCard, ...], address: str, ledger: LedgerSettings
) -> Federation:
    from fedguild.ledger.founding import found_guild

    host, _ = split_address(address)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    chain = ledger.relative_to(folder)
    accounts = {card.name: card.account for card in cards}
    domain = found_guild(str(chain.url), Path(str(chain.account)), accounts).domain
    contract = RosterContract(domain.chain_id, domain.contract, domain.salt.hex())
    invitation = Invitation(address, create_certificate(folder / TLS_KEY_FILE, [host]), contract)
    ledger = dataclasses.replace(ledger, contract=domain.contract)
    return Federation(secrets.token_hex(32), invitation, ledger, cards)


def _card_file(folder: Path, policy: Policy) -> Path:
    return folder / f"{policy.name}.card"


def _commented(policy: Policy) -> str:
    table = dataclasses.asdict(policy)
    paragraphs = []
    for key, (comment, suggestion) in _POLICY_HELP.items():
        line = _toml_line(key, suggestion if table[key] is None else table[key])
        paragraphs.append(f"# {comment}\n{'# ' if table[key] is None else ''}{line}\n")
    return "\n".join([*paragraphs, _TABLES_HELP])


def _toml_line(key: str, value: object) -> str:
    """One line, even for a table, so that keys may follow it in any order."""
    if isinstance(value, dict):
        return f"{key} = {{ {', '.join(_toml_line(*item) for item in value.items())} }}"
    if isinstance(value, tuple):
        return f"{key} = {json.dumps(value)}"
    return tomli_w.dumps({key: value}).strip()
