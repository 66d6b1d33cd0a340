"""X25519 (RFC 7748) on eight points at a time with AVX-512 IFMA, compiled on first use.

A field element is five vectors of 51-bit limbs. Every operation ends with a carry, which keeps
limbs below the 52 bits that IFMA reads. No branch or address depends on the scalar.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir

from fedguild.wire import Array

_LANES, _LIMBS, _BITS = 8, 5, 51
_MASK = (1 << _BITS) - 1
_FOLD = 19  # 2**255 modulo the prime
_TWICE_THE_PRIME = [2 * (_MASK + 1 - _FOLD)] + [2 * _MASK] * (_LIMBS - 1)
_A24 = 121665
_STEPS = 255

_WORD = ir.IntType(64)
_VECTOR = ir.VectorType(_WORD, _LANES)


class Ladder:
    """Multiplies by one scalar. Calls release the GIL."""

    def __init__(self, scalar: bytes) -> None:
        bits = np.unpackbits(np.frombuffer(scalar, np.uint8), bitorder="little")
        bits[:3], bits[254], bits[255] = 0, 1, 0
        swaps = (bits[1:] ^ bits[:-1])[::-1]  # the last bit is 0, so no swap is left at the end
        self._masks = np.repeat(-swaps.astype(np.int64), _LANES)
        self._run = _compile()[1]

    def __call__(self, points: Array) -> Array:
        """Rows of 32 bytes to rows of 32 bytes. A point of small order gives zeros."""
        words = np.zeros((-(-len(points) // _LANES) * _LANES, 4), np.uint64)
        words[: len(points)] = np.ascontiguousarray(points).view(np.uint64)
        blocks = _split(words).reshape(_LIMBS, -1, _LANES).swapaxes(0, 1).copy()
        self._run(blocks.ctypes.data, len(blocks), self._masks.ctypes.data)
        return _join(blocks.swapaxes(0, 1).reshape(_LIMBS, -1))[: len(points)].view(np.uint8)


def _split(words: Array) -> Array:
    limbs = np.empty((_LIMBS, len(words)), np.uint64)
    for k in range(_LIMBS):
        word, shift = divmod(k * _BITS, 64)
        limbs[k] = words[:, word] >> shift
        if shift + _BITS > 64:
            limbs[k] |= words[:, word + 1] << (64 - shift)
    return limbs & _MASK


def _join(limbs: Array) -> Array:
    """Reduce numbers below twice the prime fully, and pack them into four words each."""
    overflow = np.full(limbs.shape[1], _FOLD, np.uint64)
    for limb in limbs:
        overflow = (limb + overflow) >> _BITS
    carry, words = overflow * _FOLD, np.zeros((limbs.shape[1], 4), np.uint64)
    for k in range(_LIMBS):
        carry, limb = divmod(limbs[k] + carry, _MASK + 1)
        word, shift = divmod(k * _BITS, 64)
        words[:, word] |= limb << shift
        if shift + _BITS > 64:
            words[:, word + 1] |= limb >> (64 - shift)
    return words


def _splat(value: int) -> Any:
    return _VECTOR([value] * _LANES)


@dataclass(frozen=True)
class _Element:
    """A field element in the code being built: its operators emit instructions."""

    code: Any
    limbs: list[Any]

    def __add__(self, other: "_Element") -> "_Element":
        return self._carried(list(map(self.code.add, self.limbs, other.limbs)))

    def __sub__(self, other: "_Element") -> "_Element":
        raised = map(self.code.add, self.limbs, map(_splat, _TWICE_THE_PRIME))
        return self._carried(list(map(self.code.sub, raised, other.limbs)))

    def __mul__(self, other: "_Element") -> "_Element":
        low, high = [_splat(0)] * 2 * _LIMBS, [_splat(0)] * 2 * _LIMBS
        for i, left in enumerate(self.limbs):
            for j, right in enumerate(other.limbs):
                low[i + j] = self._fused("l", low[i + j], left, right)
                high[i + j + 1] = self._fused("h", high[i + j + 1], left, right)
        add = self.code.add
        # High halves start at bit 52, one above the next limb, so they count twice.
        sums = [add(lo, add(hi, hi)) for lo, hi in zip(low, high, strict=True)]
        folded = (self.code.mul(limb, _splat(_FOLD)) for limb in sums[_LIMBS:])
        return self._carried(list(map(add, sums[:_LIMBS], folded)))

    def swapped(self, other: "_Element", mask: Any) -> tuple["_Element", "_Element"]:
        xor = self.code.xor
        changes = [self.code.and_(bits, mask) for bits in map(xor, self.limbs, other.limbs)]
        first, second = (list(map(xor, side.limbs, changes)) for side in (self, other))
        return _Element(self.code, first), _Element(self.code, second)

    def store(self, address: Any) -> None:
        for k, limb in enumerate(self.limbs):
            self.code.store(limb, self.code.gep(address, [_WORD(k)]), align=8)

    def _carried(self, sums: list[Any]) -> "_Element":
        carries = [self.code.lshr(limb, _splat(_BITS)) for limb in sums]
        first, *rest = (self.code.and_(limb, _splat(_MASK)) for limb in sums)
        first = self._fused("l", first, carries[-1], _splat(_FOLD))
        return _Element(self.code, [first, *map(self.code.add, rest, carries)])

    def _fused(self, half: str, total: Any, left: Any, right: Any) -> Any:
        name = f"llvm.x86.avx512.vpmadd52{half}.uq.512"
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = self.code.module.declare_intrinsic(name, fnty=kind)
        return self.code.call(function, [total, left, right])


def _load(code: Any, address: Any) -> _Element:
    return _Element(
        code, [code.load(code.gep(address, [_WORD(k)]), align=8) for k in range(_LIMBS)]
    )


def _constant(code: Any, value: int, limbs: int = _LIMBS) -> _Element:
    return _Element(code, [_splat(value)] + [_splat(0)] * (limbs - 1))


@contextmanager
def _loop(code: Any, count: Any) -> Iterator[Any]:
    """Repeat the code emitted inside `count` times, which is at least once."""
    before, body = code.block, code.append_basic_block()
    code.branch(body)
    code.position_at_end(body)
    index = code.phi(_WORD)
    index.add_incoming(_WORD(0), before)
    yield index
    following, after = code.add(index, _WORD(1)), code.append_basic_block()
    index.add_incoming(following, code.block)
    code.cbranch(code.icmp_unsigned("<", following, count), body, after)
    code.position_at_end(after)


def _emit_ladder(code: Any, point: Any, masks: Any, state: list[Any]) -> tuple[_Element, _Element]:
    """RFC 7748, section 5, with its names."""
    zero, one = _constant(code, 0), _constant(code, 1)
    for value, address in zip((one, zero, _load(code, point), one), state, strict=True):
        value.store(address)
    with _loop(code, _WORD(_STEPS)) as step:
        x_2, z_2, x_3, z_3 = (_load(code, address) for address in state)
        mask = code.load(code.gep(masks, [step]), align=8)
        (x_2, x_3), (z_2, z_3) = x_2.swapped(x_3, mask), z_2.swapped(z_3, mask)
        a, b = x_2 + z_2, x_2 - z_2
        da, cb = (x_3 - z_3) * a, (x_3 + z_3) * b
        total, difference = da + cb, da - cb
        x_3, z_3 = total * total, _load(code, point) * (difference * difference)
        aa, bb = a * a, b * b
        e = aa - bb
        x_2, z_2 = aa * bb, e * (aa + e * _constant(code, _A24, limbs=1))
        for value, address in zip((x_2, z_2, x_3, z_3), state, strict=True):
            value.store(address)
    return x_2, z_2


def _emit_inverse(code: Any, z: _Element, scratch: Any) -> _Element:
    """z to the power 2**255 - 21, whose bits are fifty times 11111 and then 01011."""

    def extend(power: _Element, bits: str) -> _Element:
        for bit in bits:
            power = power * power * z if bit == "1" else power * power
        return power

    five_ones = extend(z, "1111")
    five_ones.store(scratch)
    with _loop(code, _WORD(49)):
        power = extend(_load(code, scratch), "00000") * five_ones
        power.store(scratch)
    return extend(power, "01011")


@cache
def _compile() -> tuple[Any, Any]:
    """The engine, which must outlive the function, and the function."""
    pointer = _VECTOR.as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [pointer, _WORD, pointer])
    function = ir.Function(ir.Module(), kind, "x25519")
    code = ir.IRBuilder(function.append_basic_block())
    blocks, count, masks = function.args
    state = [code.alloca(_VECTOR, _LIMBS) for _ in range(4)]
    with _loop(code, count) as block:
        point = code.gep(blocks, [code.mul(block, _WORD(_LIMBS))])
        x, z = _emit_ladder(code, point, masks, state)
        (x * _emit_inverse(code, z, state[0])).store(point)
    code.ret_void()

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(function.module)), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
    return engine, signature(engine.get_function_address("x25519"))
