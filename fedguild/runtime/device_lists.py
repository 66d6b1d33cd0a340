"""The checks on a list of devices. The committee enforces them, and the server foresees them."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, date, datetime

from fedguild.crypto.identity import PublicIdentity
from fedguild.crypto.randomness import digest
from fedguild.errors import RefusalError
from fedguild.ledger.device_tallies import DeviceTally
from fedguild.messages.devices import DeviceList, DevicePlan, DeviceStatement
from fedguild.messages.sums import SumSpec
from fedguild.runtime.policy import Policy, Roster, majority_of
from fedguild.runtime.revocations import Revoked


def today() -> date:
    return datetime.now(UTC).date()


def smallest_committee(policy: Policy, roster: Roster) -> int:
    return max(policy.smallest_cohort, majority_of(len(roster.members)))


def check_plan(plan: DevicePlan, spec: SumSpec, policy: Policy, roster: Roster) -> None:
    """The committee must be real members, and enough of them that one at least is honest."""
    if len(plan.committee) < (needed := smallest_committee(policy, roster)):
        raise RefusalError(f"refuses a committee of fewer than {needed} members")
    for card in plan.committee:
        if not roster[card.name].signed(
            card.signature, "card", plan.greeting, card.name, card.keys
        ):
            raise RefusalError(f"the keys given for {card.name!r} are not signed by it")
    if (spec.mechanism is None) != (plan.budget is None):
        raise RefusalError("refuses: every sum of a private run must carry noise, and no other")
    if spec.direction is not None or (spec.mechanism and spec.mechanism.ftrl):
        raise RefusalError("refuses: devices take part in neither scores nor DP-FTRL")


def check_statement(
    statement: DeviceStatement, plan: DevicePlan, terms: bytes, roster: Roster, day: date
) -> None:
    certificate, epsilon = statement.certificate, statement.epsilon
    signature = bytes.fromhex(certificate.signature)
    if not roster[certificate.member].signed(signature, *certificate.statement):
        raise RefusalError(f"a device's certificate is not signed by {certificate.member!r}")
    if certificate.until < day:
        raise RefusalError(f"a device's certificate ends on {certificate.until}: enrol it again")
    key = PublicIdentity(bytes.fromhex(certificate.key), b"")
    if not key.signed(statement.signature, *statement.about(terms)):
        raise RefusalError("a device was given another model, request or committee")
    most = plan.budget.epsilon if plan.budget else 0.0
    if (epsilon is None) != (plan.budget is None) or not 0 <= (epsilon or 0.0) <= most:
        raise RefusalError("a device states an epsilon that the run does not allow")


def check_not_revoked(statement: DeviceStatement, revoked: Revoked) -> None:
    certificate = statement.certificate
    if (certificate.member, certificate.key) in revoked:
        raise RefusalError(f"a device's certificate is revoked by {certificate.member!r}")


def check_list(survivors: DeviceList, roster: Roster, day: date) -> None:
    plan, statements, terms = survivors.plan, survivors.statements, survivors.terms
    if len({each.certificate.key for each in statements}) < len(statements):
        raise RefusalError("refuses a list that holds a device twice")
    if beside_the_largest(statements) < plan.fewest:
        raise RefusalError(
            f"refuses a sum with fewer than {plan.fewest} devices beside those of one member"
        )
    for statement in statements:
        check_statement(statement, plan, terms, roster, day)


def beside_the_largest(statements: Iterable[DeviceStatement]) -> int:
    """How many devices are real, if all of one member's were made up."""
    counts = _by_member(statements)
    return counts.total() - max(counts.values(), default=0)


def tally_of(survivors: DeviceList, roster: Roster) -> DeviceTally:
    plan, counts = survivors.plan, sorted(_by_member(survivors.statements).items())
    # Only a sum of updates is a round of training, and earns anything.
    is_training = survivors.spec.round > 0 and sum(survivors.spec.sizes) > 0
    return DeviceTally(
        plan.run,
        survivors.spec.round if is_training else 0,
        tuple(card.name for card in plan.committee),
        digest(survivors),
        {name: float(min(count, roster[name].max_weight or 0)) for name, count in counts},
        max(each.epsilon or 0.0 for each in survivors.statements) if plan.budget else None,
    )


def _by_member(statements: Iterable[DeviceStatement]) -> Counter[str]:
    return Counter(each.certificate.member for each in statements)
