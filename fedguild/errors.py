"""Errors that are shown to the user as a message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class FedguildError(Exception):
    """Something went wrong that the user can act on."""


class InputError(FedguildError):
    """A file or option is wrong. The text may quote data, so it stays with the data's owner."""


class RefusalError(FedguildError):
    """A member's policy or a protocol's rule says no. The text is safe to send to the server."""


class ProtocolError(FedguildError):
    """A peer's message is malformed, forged or out of turn. The text is safe to send."""


class PeerError(ProtocolError):
    """A ProtocolError whose sender is known."""

    def __init__(self, sender: str, reason: str) -> None:
        super().__init__(f"from {sender}: {reason}")
        self.sender = sender
        self.reason = reason


@contextmanager
def blaming(sender: str) -> Iterator[None]:
    """Name the sender in a ProtocolError that is raised while checking its message."""
    try:
        yield
    except PeerError:
        raise
    except ProtocolError as error:
        raise PeerError(sender, str(error)) from error
