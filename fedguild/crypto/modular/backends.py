"""Choose a backend at run time."""

from functools import lru_cache

from fedguild.crypto.modular.portable import PortableRing
from fedguild.crypto.modular.ring import Ring

_portable = lru_cache(maxsize=16)(PortableRing)


def ring_for(modulus: int, multiplications: int) -> Ring:
    return _portable(modulus)
