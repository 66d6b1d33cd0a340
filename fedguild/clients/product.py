"""`A.T @ B` between two members, in two round trips.

The holder of A learns the product and B's bound. The holder of B learns A's shape.
"""

from fedguild.crypto.product_matrix import EncryptedMatrix, Lender, MaskedProduct, Receiver
from fedguild.runtime.link import Link
from fedguild.wire import Array


async def learn_product(link: Link, peer: str, matrix: Array, other_columns: int) -> Array:
    receiver = Receiver(matrix, other_columns)
    link.send(peer, receiver.encrypted)
    with link.blaming(peer):
        return receiver.open(await link.receive(peer, MaskedProduct))


async def lend_product(link: Link, peer: str, matrix: Array, bound: float) -> None:
    """No column's root mean square may pass `bound`."""
    with link.blaming(peer):
        lender = Lender(await link.receive(peer, EncryptedMatrix))
        link.send(peer, lender.multiply(matrix, bound))
