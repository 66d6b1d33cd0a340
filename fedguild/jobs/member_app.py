"""The ClientApp that can take part in any registered task."""

from typing import Any

from fedguild.clients.member_app import Member, MemberApp
from fedguild.clients.relay import RelayMember
from fedguild.clients.rows import RowMember
from fedguild.clients.seat import Seat
from fedguild.jobs.registry import load_task
from fedguild.jobs.task import Relay


def new_app() -> MemberApp:
    return MemberApp(lambda task: load_task(task).options, _join)


def _join(task: str, seat: Seat[Any]) -> Member:
    protocol = load_task(task).protocol(seat.options)
    if isinstance(protocol, Relay):
        return RelayMember(protocol.member, seat)
    return RowMember(protocol.learner(seat), seat)


app = new_app()
