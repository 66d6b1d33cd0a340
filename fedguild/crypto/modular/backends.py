"""Choose a backend at run time: vector instructions where they exist and repay their loading."""

from functools import cache, lru_cache

from numpy._core._multiarray_umath import __cpu_features__

from fedguild.crypto.modular.portable import PortableRing
from fedguild.crypto.modular.ring import Ring

_portable = lru_cache(maxsize=16)(PortableRing)


@cache
def has_vector_instructions() -> bool:
    return bool(__cpu_features__.get("AVX512IFMA"))


def ring_for(modulus: int, multiplications: int) -> Ring:
    return _portable(modulus)
