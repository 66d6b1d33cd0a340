"""`fedguild federation`: the steps from nothing to members that trust each other."""

from pathlib import Path
from typing import Annotated

import typer

from fedguild.errors import InputError
from fedguild.runtime.display import printable

app = typer.Typer(help="Set up a federation of separate machines.", no_args_is_help=True)

HomeFolder = Annotated[Path, typer.Argument(metavar="HOME", help="The member's own folder.")]
Cards = Annotated[list[Path], typer.Argument(metavar="CARD...", help="The members' cards.")]


@app.command()
def init(
    home: HomeFolder,
    data: Annotated[Path, typer.Option(help="The file that jobs read.")],
    task: Annotated[list[str], typer.Option(help="A task to take part in; may be repeated.")],
    name: Annotated[str | None, typer.Option(help="By default, the folder's name.")] = None,
    id_column: Annotated[str | None, typer.Option("--id", help="The id column.")] = None,
    label: Annotated[str | None, typer.Option(help="The label column.")] = None,
    epsilon: Annotated[
        float | None, typer.Option(help="A privacy budget for all runs.", show_default="8")
    ] = None,
    max_weight: Annotated[
        int | None, typer.Option(min=1, help="The most examples that you may count in a round.")
    ] = None,
) -> None:
    """As a member: make your keys, your policy, and a card with the public parts."""
    from fedguild import files
    from fedguild.jobs.founding import init_member
    from fedguild.runtime.policy import Policy

    choices = {
        "name": name or home.resolve().name,
        "data": str(data.resolve()),
        "id": id_column,
        "label": label,
        "tasks": task,
        "budget": None if epsilon is None else {"epsilon": epsilon},
    }
    card = init_member(home, files.convert(choices, Policy, place="the options"), max_weight)
    print(f"Read {home / 'policy.toml'}, then send {card} to the operator and every member.")


@app.command()
def create(
    folder: Annotated[Path, typer.Argument(help="The operator's folder.")],
    cards: Cards,
    address: Annotated[
        str | None,
        typer.Option(help="HOST:PORT where members reach the server.", show_default="loopback"),
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="A JSON-RPC node.", show_default="an embedded chain")
    ] = None,
    account: Annotated[
        Path | None, typer.Option(help="With --url: the keystore that pays for gas.")
    ] = None,
) -> None:
    """As the operator: make the certificate, roster and contract, or change the roster."""
    from fedguild.jobs.founding import create_federation, describe_roster
    from fedguild.ledger.records import LedgerSettings, is_url
    from fedguild.runtime.federation import INVITATION_FILE

    if bool(url) != bool(account) or (url and not is_url(url)):
        raise InputError("give both --url, like https://HOST, and --account, or neither")
    ledger = LedgerSettings(url, account=str(account.resolve())) if account else None
    federation = create_federation(folder, cards, address, ledger)
    print(describe_roster(federation.roster))
    print(f"Contract: {federation.invitation.contract.address}")
    print(f"Send {folder / INVITATION_FILE} to every member.")


@app.command()
def join(
    home: HomeFolder,
    invitation: Annotated[Path, typer.Argument(help="The operator's invitation.toml.")],
    cards: Cards,
) -> None:
    """As a member: accept the server, and the cards that the other members gave you."""
    from fedguild.jobs.founding import describe_roster, join_federation

    print(describe_roster(join_federation(home, invitation, cards)))
    print("If any card came through the operator, compare the fingerprint with every member.")


@app.command()
def install(
    folder: Annotated[Path, typer.Argument(help="A member's home, or the operator's folder.")],
    source: Annotated[Path, typer.Argument(metavar="APP", help="A Flower app's folder.")],
    node_config: Annotated[
        str, typer.Option(help="As a member: what the app finds in its node_config.")
    ] = "",
) -> None:
    """Install a Flower app that you have read, so that jobs can run it by name and hash."""
    from fedguild.jobs.founding import install_app

    installed = install_app(folder, source, node_config)
    typer.echo(printable(f"Installed {', '.join(map(str, installed.paths))}"), err=True)
    print(installed.id)


@app.command()
def revoke(
    home: HomeFolder,
    devices: Annotated[
        list[str] | None,
        typer.Argument(metavar="[DEVICE]...", help="The name of its folder, or its key."),
    ] = None,
    lists: Annotated[
        list[Path] | None, typer.Option("--list", help="Another member's list; may be repeated.")
    ] = None,
) -> None:
    """As a member: revoke your devices' certificates, or take in another member's list."""
    from fedguild.runtime.device_home import revoke_devices
    from fedguild.runtime.home import Home
    from fedguild.runtime.revocations import held_lists, import_list, list_file

    member = Home(home)
    name = member.policy.name
    for path in lists or ():
        import_list(member, path)
    if devices:
        for device, key in zip(devices, revoke_devices(member, devices), strict=True):
            print(printable(f"{device}: revoked, with the key {key[:16]}..."))
    held = held_lists(member)
    for listed in held:
        print(f"{listed.member} has revoked {len(listed.keys):,} device(s)")
    if devices:
        print(f"Send {list_file(member, name)} to every member, to take in with --list.")
    elif not held:
        print("No device is revoked.")
