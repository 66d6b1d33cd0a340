"""A deployed member's ClientApp: it lets through only the run that the member has approved.

Until a greeting matches an approval, no task is started and no data is read. After that, consent
is checked before each message is taken and before each one leaves.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedguild import wire
from fedguild.errors import InputError, ProtocolError, RefusalError
from fedguild.jobs import consent as decisions
from fedguild.jobs.app_member import AppMember
from fedguild.jobs.app_task import AppOptions
from fedguild.jobs.member_app import new_app
from fedguild.ledger.records import APP_TASK
from fedguild.ledger.vouchers import Claim
from fedguild.messages.jobs import NO_CONSENT, JobRequest
from fedguild.messages.relay import SignedResults
from fedguild.messages.rounds import FinalModel, RoundInput
from fedguild.messages.session import Assignment, Failure, Hello
from fedguild.messages.settlement import Settle, Signature
from fedguild.messages.sums import Prepare, SumSpec
from fedguild.runtime.consents import Consents
from fedguild.runtime.home import DATA_SET_KEY, JOB_KEY, POLICY_FILE, Home
from fedguild.runtime.message_parts import RECORD_KEY, MessageParts
from fedguild.runtime.node_context import StreamingContext
from fedguild.runtime.policy import Policy

log = logging.getLogger(__name__)


@dataclass
class _Admitted:
    """`policy` is as at the start. `checked` is what the files in `sources` held last time."""

    request: JobRequest
    name: str
    policy: Policy
    app: Callable[[Message, Context], Message]
    sources: tuple[Path, Path]
    checked: object = None


class ConsentGate(ClientApp):
    def __init__(self, home: Path) -> None:
        super().__init__()
        self._path = home
        self._consents = Consents(home)
        self._run: _Admitted | None = None

    def __call__(self, message: Message, context: Context) -> Message:
        if RECORD_KEY not in message.content:
            return Message(Error(0, "this member sends nothing in the clear"), reply_to=message)
        received = MessageParts.inside(message.content)
        try:
            if Hello in received:
                self._run = self._admit(received.get(Hello), context)
            if self._run is None:
                lost = MessageParts(Failure("has restarted and lost its session", True))
                return Message(RecordDict({RECORD_KEY: lost.record()}), reply_to=message)
            self._check_consent(self._run)
            _check_parts(self._run.request, received)
            reply = self._run.app(message, context)
            self._check_consent(self._run)
        except (RefusalError, ProtocolError) as error:
            name, self._run = self._run.name if self._run else "", None
            log.warning("Stopped %s: %s", f"job {name}" if name else "a run", error)
            refusal = {wire.tag_of(Failure): str(error).encode()}
            Home(self._path, name or None).log_sent(b"", refusal)
            return Message(Error(NO_CONSENT, str(error)), reply_to=message)
        is_last = FinalModel in received or SignedResults in received
        if is_last and Signature in MessageParts.inside(reply.content):
            decisions.use_up(Home(self._path), self._run.name)
        return reply

    def _admit(self, hello: Hello, context: Context) -> _Admitted:
        home, self._run = Home(self._path), None
        requests = [c.request for c in self._consents.all() if c.state == "approved" and c.request]
        request = next((request for request in requests if request.hello == hello), None)
        if request is None:
            raise RefusalError("has not approved this job: it can with `fedguild approve`")
        data_set = request.data_sets.get(home.policy.name, "")
        context.node_config = {**context.node_config, JOB_KEY: request.name, DATA_SET_KEY: data_set}
        app = _app_for(Home(self._path, request.name, data_set), request)
        sources = self._path / POLICY_FILE, self._consents.file(request.name)
        run = _Admitted(request, request.name, home.policy, app, sources)
        if isinstance(context, StreamingContext):
            context.check_consent = lambda: self._check_consent(run)
        return run

    def _check_consent(self, run: _Admitted) -> None:
        """This runs for every envelope, so the files are parsed only when they have changed."""
        try:
            seen = date.today(), *(path.read_bytes() for path in run.sources)
            if seen == run.checked:
                return
            home, consent = Home(self._path), self._consents.consent(run.name)
            if reason := decisions.objection(home, run.request):
                raise RefusalError(f"{decisions.WITHDRAWN}: {reason}")
            if not (
                consent.state in ("approved", "used")
                and consent.hash == decisions.approval_hash(home, run.request)
                and decisions.is_in_force(home, consent)
                and set(run.policy.allow).issubset(home.policy.allow)
                and run.policy.computing_pairs == home.policy.computing_pairs
            ):
                raise RefusalError(decisions.WITHDRAWN)
        except (InputError, OSError) as error:
            log.error("%s", error)
            raise RefusalError(
                "cannot read its policy or its approval; its log says why"
            ) from error
        run.checked = seen


def _app_for(home: Home, request: JobRequest) -> Callable[[Message, Context], Message]:
    if request.assignment.task == APP_TASK:
        return AppMember(home, wire.decode(request.assignment.options, AppOptions))
    return new_app()


def _check_parts(request: JobRequest, received: MessageParts) -> None:
    """Whatever a message says about the job must be what was approved."""
    rounds, settle = request.assignment.rounds, received.find(Settle)
    claim, pay = received.find(Claim), request.assignment.pay
    prepare, spec = received.find(Prepare), received.find(SumSpec)
    differences: dict[str, object] = {
        "settings": received.find(Assignment) not in (None, request.assignment),
        "pay terms": settle and settle.terms != request.terms,
        "way of paying": claim and claim.scoring and not (pay and pay.validated),
        "members": prepare and not set(prepare.cohort).issubset(request.assignment.members),
    }
    if request.assignment.task != APP_TASK:  # An app's job states none of these.
        differences |= {
            "secure sum": prepare and prepare.scheme != request.secure_sum,
            "compression": spec and spec.thinning and spec.thinning.stride != request.compression,
            "number of rounds": spec and rounds and RoundInput in received and spec.round > rounds,
        }
    for what, differs in differences.items():
        if differs:
            raise RefusalError(f"refuses: the server has changed the {what} since the approval")
