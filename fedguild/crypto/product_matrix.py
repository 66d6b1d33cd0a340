"""`A.T @ B` for two members' real matrices. The holder of A learns it; the holder of B, nothing.

Each column becomes integers of norm at most 2**24, so that no inner product wraps around. A's
scales stay with its holder. B has one scale, from a bound that its holder chooses to make known.
"""

import numpy as np

from fedguild.crypto.lattice import EncryptionKey, SecretKey
from fedguild.crypto.product import Encrypted, Masked, Multiplier, encrypt, join
from fedguild.errors import ProtocolError, RefusalError
from fedguild.wire import Array, tagged

COLUMN_NORM = 2.0**24
_LEAST_SCALE = 1e-200  # a product that is divided by less could overflow


@tagged("EncryptedMatrix")
class EncryptedMatrix:
    public_key: bytes
    matrix: Encrypted


@tagged("MaskedProduct")
class MaskedProduct:
    masked: Masked
    share: Array
    scale: float


class Receiver:
    """The holder of A. It sends `encrypted` once, and may then open any number of products."""

    def __init__(self, matrix: Array, other_columns: int) -> None:
        """`other_columns` is B's width; a wrong guess only costs time."""
        if not np.isfinite(matrix).all():
            raise RefusalError("a matrix for a secure product holds NaN or infinity")
        norms = np.linalg.norm(matrix.astype(np.float64), axis=0)
        self._scales = COLUMN_NORM / np.where(norms > 0, norms, 1.0)
        self._key = SecretKey()
        integers = np.rint(matrix * self._scales).astype(np.int64)[:, :, None]
        encrypted = encrypt(self._key, integers, ((len(matrix), 1, other_columns), (0,)))
        self.encrypted = EncryptedMatrix(self._key.public(), encrypted)

    def open(self, product: MaskedProduct) -> Array:
        if not _LEAST_SCALE < product.scale < np.inf:
            raise ProtocolError("a product's scale is not a positive number")
        slots = self._key.decrypt(product.masked.ciphertexts)
        share = product.masked.share(slots, (len(self._scales), *product.share.shape[1:2]))
        return np.asarray(join(share, product.share) / self._scales[:, None] / product.scale)


class Lender:
    """The holder of B."""

    def __init__(self, encrypted: EncryptedMatrix) -> None:
        self._multiplier = Multiplier(EncryptionKey(encrypted.public_key), encrypted.matrix)
        if self._multiplier.shape[2:] != (1,):
            raise ProtocolError("the encrypted array is not a matrix")

    def multiply(self, matrix: Array, bound: float) -> MaskedProduct:
        """No column's root mean square may pass `bound`, which the receiver gets to know."""
        values = matrix.astype(np.float64)
        if not (np.sqrt(np.mean(values**2, axis=0)) <= bound * 1.001).all():
            raise RefusalError(f"a matrix for a secure product is not within its bound of {bound}")
        scale = float(COLUMN_NORM / (bound * np.sqrt(len(matrix))))
        integers = np.rint(values * scale).astype(np.int64)[:, None, :]
        return MaskedProduct(*self._multiplier.multiply(integers, summed=(0,)), scale)
