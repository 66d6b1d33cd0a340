"""What `fedguild server`, `member` and `submit` need: the SuperLink and its HTTP clients."""

import base64
import hashlib
import ssl
from collections.abc import Mapping
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Array, ArrayRecord, Message, RecordDict
from flwr.app.message import make_message, remove_content_from_message
from flwr.cli.build import build_fab_from_files
from flwr.common import serde
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, Status
from flwr.common.constant import SUPERLINK_NODE_ID as SUPERLINK_NODE_ID
from flwr.proto import control_pb2, fleet_pb2, message_pb2, runtime_pb2
from flwr.proto.fab_pb2 import Fab
from flwr.proto.node_pb2 import Node
from flwr.proto.run_pb2 import GetRunRequest
from flwr.supercore.constant import TASK_TOKEN_HEADER, TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.runtime import RuntimeHttpClient
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request

from fedguild.errors import FedguildError, ProtocolError
from fedguild.runtime.flower_private.local import Run, act_as_server
from fedguild.runtime.transport import Courier

try:  # Older releases serve nodes over gRPC.
    from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
    from flwr.supernode.fleet_http_client import FleetHttpClient
    from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
except ImportError as error:
    raise FedguildError(
        f"a deployment needs Flower 1.40 or later, not {version('flwr')}: "
        'pip install fedguild "flwr>=1.40"'
    ) from error

NODE_KEY_HEADER = FLEET_HTTP_PUBLIC_KEY_HEADER
GET_RUN_PATH = "/v1/fleet/get-run"
# Flower asks for one, but it is the relay that knows which members are there.
_HEARTBEAT_SECONDS = 30


def build_bundle(pyproject: str) -> bytes:
    """A Flower App Bundle without code. The same text gives the same bytes."""
    return build_fab_from_files({"pyproject.toml": pyproject.encode()})[0]


def create_superlink(node_keys: Mapping[str, str]) -> tuple[Any, dict[str, int]]:
    """The SuperLink as an ASGI app without an executor for bundles, and its ids for these nodes."""
    from flwr.superlink.main import create_app

    app = create_app()
    app.state.enable_supernode_auth = True
    state = app.state.linkstate_factory.state()
    return app, {
        name: state.create_node(
            NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key.encode(), _HEARTBEAT_SECONDS, name=name
        )
        for name, key in node_keys.items()
    }


def holds_node_key(headers: Headers) -> bool:
    """Flower's own check that the caller has just signed with the key that it names."""
    from flwr.superlink.routers.fleet.node_auth import authenticate_node

    claim = fleet_pb2.ActivateNodeRequest(public_key=base64.b64decode(headers[NODE_KEY_HEADER]))
    scope = {"type": "http", "headers": headers.raw, "state": {"protobuf_request": claim}}
    try:
        authenticate_node(Request(scope))
    except HTTPException:
        return False
    return True


class NodeConnection:
    """A SuperNode's side of the Fleet API."""

    def __init__(
        self, address: str, tls: ssl.SSLContext, key: ec.EllipticCurvePrivateKey, courier: Courier
    ) -> None:
        self._signer: Any = NodeAuthHttpInterceptor(key, key.public_key())
        self._fleet = _connect(FleetHttpClient, address, tls, self._signer, courier)

    def credentials(self) -> dict[str, str]:
        """The headers with which Flower signs a request at this moment."""
        request = httpx.Request("GET", "/")
        self._signer.intercept(SimpleNamespace(request=request), lambda _: None)
        return dict(request.headers)

    def runs_bundle(self, node_id: int, run_id: int, bundle: bytes) -> bool:
        run = self._fleet.GetRun(GetRunRequest(node=Node(node_id=node_id), run_id=run_id)).run
        return bool(run.fab_hash == hashlib.sha256(bundle).hexdigest())


class OperatorConnection:
    """A ServerApp's side of the Control and Runtime APIs."""

    def __init__(self, address: str, tls: ssl.SSLContext, courier: Courier) -> None:
        self._control = _connect(ControlHttpClient, address, tls, courier)
        self._runtime = _connect(RuntimeHttpClient, address, tls, courier)
        self._courier = courier

    def start_run(self, bundle: bytes) -> Run:
        """Start a run and take on its server task in this process."""
        fab = Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
        self._control.StartRun(control_pb2.StartRunRequest(fab=fab))
        wanted = runtime_pb2.AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])
        self._courier.headers[TASK_TOKEN_HEADER] = self._runtime.AcquireTask(wanted).token
        task = self._runtime.PullTaskInput(runtime_pb2.PullTaskInputRequest())
        act_as_server(task.run.run_id, task.task_id)
        return serde.run_from_proto(task.run)

    def end_runs(self) -> None:
        for run in self._control.ListRuns(control_pb2.ListRunsRequest()).run_dict.values():
            if run.status.status != Status.FINISHED:
                self._control.StopRun(control_pb2.StopRunRequest(run_id=run.run_id))

    def heartbeat(self) -> None:
        self._runtime.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest())


def _connect(kind: type[Any], address: str, tls: ssl.SSLContext, *interceptors: object) -> Any:
    client = kind(f"https://{address}", verify=tls, interceptors=interceptors)
    # A server must not be able to send its caller to another address.
    client._client.follow_redirects = False
    return client


def without_content(message: Message) -> Message:
    return remove_content_from_message(message)


def split_message(message: Message) -> tuple[bytes, dict[tuple[str, str], bytes]]:
    """The message serialised without its arrays' bytes, and those by record and key, uncopied."""
    arrays: dict[tuple[str, str], bytes] = {}
    if message.has_content():
        hollow = RecordDict(dict(message.content))
        for name, record in message.content.array_records.items():
            arrays |= {(name, key): array.data for key, array in record.items()}
            hollow[name] = ArrayRecord(
                {key: Array(a.dtype, a.shape, a.stype, b"") for key, a in record.items()}
            )
        message = make_message(message.metadata, hollow)
    return serde.message_to_proto(message).SerializeToString(), arrays


def join_message(shell: bytes, arrays: Mapping[tuple[str, str], bytes]) -> Message:
    try:
        message = serde.message_from_proto(message_pb2.Message.FromString(shell))
        for (name, key), data in arrays.items():
            message.content.array_records[name][key].data = data
    except Exception as error:  # Flower's records raise many kinds at an unexpected value
        raise ProtocolError("a message is malformed") from error
    return message
