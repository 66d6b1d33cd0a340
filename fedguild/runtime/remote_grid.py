"""A Grid over a SuperLink, on which every message gets an answer within a bounded time."""

import logging
import ssl
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from fedguild.errors import FedguildError
from fedguild.runtime.flower_private import NodeInfo, OperatorConnection, Run
from fedguild.runtime.transport import OPERATOR_HEADER, Courier, Pace, ServerError, beating

_CHECK_SECONDS = 1.0
_REMINDER_SECONDS = 30.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Awaited:
    """A message without its content, and its node as it was when the message left."""

    shell: Message
    node: NodeInfo | None
    sent_at: float


class RemoteGrid(Grid):
    """A member that dies, restarts or is silent for `patience` seconds answers with an error."""

    def __init__(
        self, connection: OperatorConnection, run: Run, members: Collection[str], patience: float
    ) -> None:
        self._connection = connection
        self._run = run
        self._members = members
        self._patience = patience
        self._awaited: dict[str, _Awaited] = {}
        self._checked_at = self._reminded_at = time.monotonic()

    @property
    def run(self) -> Run:
        return self._run

    def set_run(self, run: Run) -> None:
        self._run = run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_nodes(self) -> list[NodeInfo]:
        return [node for node in self._connection.online_nodes() if node.name in self._members]

    def get_node_ids(self) -> list[int]:
        return [node.node_id for node in self.get_nodes()]

    def wait_for_members(self, seconds: float) -> None:
        deadline, told = time.monotonic() + seconds, None
        while absent := set(self._members) - {node.name for node in self.get_nodes()}:
            names = ", ".join(sorted(absent))
            if time.monotonic() > deadline:
                raise FedguildError(f"not connected after {seconds:g} s: {names}")
            if names != told:
                log.info("Waiting for %s to connect", told := names)
            time.sleep(_CHECK_SECONDS / 4)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        online = {node.node_id: node for node in self.get_nodes()}
        ids = []
        for message in messages:
            shell = self._connection.send(message)
            node = online.get(message.metadata.dst_node_id)
            ids.append(shell.metadata.message_id)
            self._awaited[ids[-1]] = _Awaited(shell, node, time.monotonic())
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return list(self._pull(set(message_ids), self._patience))

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        """Send at once, and yield each reply as it comes, so that few are in memory together."""
        return self._collect(set(self.push_messages(messages)), timeout)

    def _collect(self, ids: set[str], timeout: float | None) -> Iterator[Message]:
        patience = self._patience if timeout is None else min(timeout, self._patience)
        pace = Pace()
        while not ids.isdisjoint(self._awaited):
            pace.pause()
            yield from self._pull(ids, patience)

    def _pull(self, ids: set[str], patience: float) -> Iterator[Message]:
        if not (ids := ids & self._awaited.keys()):
            return
        for reply in self._connection.receive(list(ids)):
            if awaited := self._awaited.pop(reply.metadata.reply_to_message_id, None):
                from_node = reply.metadata.src_node_id == awaited.shell.metadata.dst_node_id
                # The SuperLink answers in its own name for a node that has gone silent.
                yield reply if from_node else _failure(awaited, "lost its connection")
        if time.monotonic() > self._checked_at + _CHECK_SECONDS:
            yield from self._give_up(ids & self._awaited.keys(), patience)

    def _give_up(self, ids: set[str], patience: float) -> Iterator[Message]:
        online = {node.node_id: node for node in self.get_nodes()}
        now = self._checked_at = time.monotonic()
        slow = []
        for message_id in ids:
            awaited = self._awaited[message_id]
            node = online.get(awaited.shell.metadata.dst_node_id)
            if not (node and awaited.node):
                reason = "lost its connection"
            elif node.last_activated_at != awaited.node.last_activated_at:
                reason = "was restarted"
            elif now > awaited.sent_at + patience:
                reason = f"gave no answer within {patience:g} s"
            else:
                if now > max(awaited.sent_at, self._reminded_at) + _REMINDER_SECONDS:
                    slow.append(node.name)
                continue
            yield _failure(self._awaited.pop(message_id), reason)
        if slow:
            self._reminded_at = now
            log.info("Still waiting for %s", ", ".join(sorted(slow)))


def _failure(awaited: _Awaited, reason: str) -> Message:
    return Message(Error(0, reason), reply_to=awaited.shell)


@contextmanager
def open_run(
    address: str, tls: ssl.SSLContext, operator_token: str, bundle: bytes
) -> Iterator[tuple[OperatorConnection, Run]]:
    """Start a run with this process as its server side. It ends what a crashed one left."""
    courier = Courier({OPERATOR_HEADER: operator_token}, patient=True)
    connection = OperatorConnection(address, tls, courier)
    connection.end_runs()
    try:
        run = connection.start_run(bundle)
        with beating(connection.heartbeat):
            yield connection, run
    finally:
        courier.patient = False
        with suppress(ServerError):
            connection.end_runs()
