"""The embedded engine: a Flower Grid whose nodes run in this process."""

import itertools
import secrets
from collections.abc import Callable, Iterable, Sequence

from flwr.app import Context, Error, Message, RecordDict, UserConfig

from fedguild.errors import InputError
from fedguild.runtime.base_grid import BaseGrid
from fedguild.runtime.flower_private.local import (
    act_as_server,
    copy_context,
    copy_message,
    stamp_message_id,
)

_FIRST_NODE_ID = 1000
_CLIENT_APP_RAISED = 2


class LocalGrid(BaseGrid):
    """Runs a ClientApp as `num_nodes` nodes, one after the other.

    Messages and state are serialised as in a deployment. `round_trips` and `bytes` count the
    traffic. Node i has `node_config["partition-id"] == i`, plus `node_configs[i]` if given.
    """

    def __init__(
        self,
        app: Callable[[Message, Context], Message],
        num_nodes: int,
        *,
        run_config: UserConfig | None = None,
        node_configs: Sequence[UserConfig] = (),
    ) -> None:
        if node_configs and len(node_configs) < num_nodes:
            raise InputError(
                f"{num_nodes} nodes need as many node_configs, not {len(node_configs)}"
            )
        super().__init__(act_as_server(secrets.randbits(62) + 1))
        self.round_trips = 0
        self.bytes_down = 0
        self.bytes_up = 0
        self._app = app
        self._message_ids = itertools.count(1)
        self._replies: dict[str, Message] = {}
        self._contexts = {
            _FIRST_NODE_ID + index: Context(
                run_id=self._run.run_id,
                node_id=_FIRST_NODE_ID + index,
                node_config={"partition-id": index, "num-partitions": num_nodes}
                | (node_configs[index] if node_configs else {}),
                state=RecordDict(),
                run_config=dict(run_config or {}),
            )
            for index in range(num_nodes)
        }

    @property
    def bytes(self) -> int:
        return self.bytes_down + self.bytes_up

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        by_id = {str(next(self._message_ids)): message for message in messages}
        for message_id, message in by_id.items():
            stamp_message_id(message, message_id)
        self._replies.update(zip(by_id, self._deliver_all(list(by_id.values())), strict=True))
        self.round_trips += bool(by_id)
        return list(by_id)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))

    def _deliver_all(self, messages: list[Message]) -> list[Message]:
        return [self._deliver(message) for message in messages]

    def _deliver(self, message: Message) -> Message:
        received, size = copy_message(message)
        self.bytes_down += size
        node_id = message.metadata.dst_node_id
        context = copy_context(self._contexts[node_id])
        try:
            reply = self._app(received, context)
            self._contexts[node_id] = context
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            reply = Message(Error(_CLIENT_APP_RAISED, reason), reply_to=received)
        reply, size = copy_message(reply)
        self.bytes_up += size
        return reply


class ResidentGrid(LocalGrid):
    """For a job, whose members keep their state in memory and send only encoded parts.

    Nothing needs serialising again, and the job counts its own bytes.
    """

    def _deliver(self, message: Message) -> Message:
        return self._app(message, self._contexts[message.metadata.dst_node_id])
