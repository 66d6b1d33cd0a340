"""Errors that are shown to the user as a message, without a traceback."""


class FedguildError(Exception):
    """Something went wrong that the user can act on."""


class InputError(FedguildError):
    """A file or option is wrong. The text may quote data, so it stays with the data's owner."""


class RefusalError(FedguildError):
    """A member's policy or a protocol's rule says no. The text is safe to send to the server."""


class ProtocolError(FedguildError):
    """A peer's message is malformed, forged or out of turn. The text is safe to send."""
