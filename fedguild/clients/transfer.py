"""A member in transfer learning. Its role is in transfer_source.py or transfer_target.py."""

from pathlib import Path
from typing import Any

from fedguild.clients.seat import Seat
from fedguild.errors import RefusalError
from fedguild.messages.relay import Findings
from fedguild.messages.transfer import TransferOptions
from fedguild.runtime.link import Link
from fedguild.runtime.policy import Policy


async def transfer_member(link: Link, seat: Seat[TransferOptions], encoder: Any = None) -> Findings:
    """`encoder` is a Keras model that takes the place of the one that the options name."""
    # The roles import TensorFlow, which the server and `predict` do without.
    from fedguild.clients.transfer_source import source_role
    from fedguild.clients.transfer_target import target_role

    if len(link.members) != 2 or seat.label_holder not in link.members:
        raise RefusalError("transfer takes two members, of which one has labels")
    is_source = seat.name == seat.label_holder
    if encoder is None:
        encoder = named_encoder(seat.options, seat.data, seat.policy, is_source=is_source)
    return await (source_role if is_source else target_role)(link, seat, encoder)


def named_encoder(options: TransferOptions, data: Path, policy: Policy, *, is_source: bool) -> Any:
    """The Keras model that the options name for the member with this file, or None."""
    from fedguild.models.transfer_encoder import load_encoder

    name = options.source_encoder if is_source else options.target_encoder
    if name is None:
        return None
    # The server chose the name, so nothing is opened before the member's own policy agrees.
    policy.require(f"encoder:{name}")
    return load_encoder(data.with_name(name), policy.allow)
