"""The codec, and every message's decoder on damaged input."""

import dataclasses
import importlib
import math
import pkgutil
from collections import Counter
from random import Random

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from msgspec import inspect as types

import fedguild
from fedguild import files, wire
from fedguild.crypto import fixed_point
from fedguild.errors import InputError, ProtocolError
from fedguild.messages.jobs import BoardQuery, BoardView
from fedguild.messages.rounds import RoundInput
from fedguild.messages.sums import SumSpec, Thinning
from fedguild.privacy.mechanism import Mechanism
from fedguild.runtime.consents import Consent
from fedguild.runtime.frames import FromServer, Join, ToServer
from fedguild.runtime.job_queue import JobTicket

for found in pkgutil.walk_packages(fedguild.__path__, "fedguild."):
    if "messages" in found.name:
        importlib.import_module(found.name)
MESSAGES = [kind for kind in wire.TAGS if "messages" in kind.__module__]
SPEC = SumSpec(
    1,
    (3, 4),
    32,
    (0, 1),
    thinning=Thinning(2, 1),
    mechanism=Mechanism(1.0, 1.0),
    direction=np.ones(3),
)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats()
    | st.text(max_size=4)
    | st.binary(max_size=40)
)
EXTREMES = {
    types.BoolType: [False, True],
    types.IntType: [0, 1, 2, 32, -1, 2**31, 2**64 - 1],
    types.FloatType: [0.0, 0.5, -1.0, 1e308, math.nan, math.inf],
    types.StrType: ["", "ab", "../a", "\0", "0x" + "ab" * 20],
    types.BytesType: [b"", bytes(16), bytes(32), b"\xff" * 65],
    types.DateType: ["0001-01-01", "9999-12-31"],
    types.CustomType: [["<f8", [1], bytes(8)], ["<f8", [0, 2**40], b""], ["<f8", [0] * 99, b""]],
}
ANYTHING = st.recursive(
    SCALARS | st.just("<f8"), lambda inner: st.lists(inner, max_size=4), max_leaves=6
)


@given(
    arrays.arrays(
        st.sampled_from(["?", "u1", "i8", "f2", "f4", "f8"]),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_arrays_come_back_as_they_were(array):
    round_input = RoundInput(np.int64(3), {"a": array.T}, wire.Tagged.of(None))
    back = wire.decode(wire.encode(round_input), RoundInput).model["a"]
    assert back.dtype == array.dtype
    np.testing.assert_array_equal(back, array.T, strict=True)


@settings(max_examples=500)
@given(st.data())
def test_a_damaged_message_decodes_or_is_refused(data):
    encoded = bytearray(wire.encode(SPEC))
    encoded[data.draw(st.integers(0, len(encoded) - 1))] = data.draw(st.integers(0, 255))
    damaged = bytes(encoded[: data.draw(st.integers(0, 2 * len(encoded)))])
    try:
        assert isinstance(wire.decode(damaged, SumSpec), SumSpec)
    except ProtocolError as error:
        assert "malformed SumSpec" in str(error)


def extreme(kind, random):
    """A value of the right type, so that it gets as far as the message's own checks."""
    match kind:
        case types.DataclassType(fields=fields):
            chosen = (field for field in fields if field.required or random.random() < 0.5)
            return {field.name: extreme(field.type, random) for field in chosen}
        case types.UnionType(types=choices):
            return extreme(random.choice(choices), random)
        case types.TupleType(item_types=items):
            return [extreme(item, random) for item in items]
        case types.CollectionType(item_type=item):
            return [extreme(item, random) for _ in range(random.randrange(3))]
        case types.DictType(key_type=key, value_type=value):
            return {extreme(key, random): extreme(value, random)}
        case types.LiteralType(values=values):
            return random.choice(values)
    return random.choice(EXTREMES.get(type(kind), [None]))


def test_extreme_values_in_any_message_frame_or_stored_consent_decode_or_are_refused():
    random, outcomes = Random(0), Counter()
    for kind in [*MESSAGES, Join, ToServer, FromServer, BoardQuery, BoardView, Consent, JobTicket]:
        shape = types.type_info(kind)
        for _ in range(40):
            try:
                wire.decode(msgspec.msgpack.encode(extreme(shape, random)), kind)
                outcomes["decoded"] += 1
            except ProtocolError:
                outcomes["refused"] += 1
    assert min(outcomes["decoded"], outcomes["refused"]) > 5 * len(MESSAGES)


@settings(max_examples=300)
@given(st.sampled_from(MESSAGES), st.data())
def test_any_values_in_any_message_decode_or_are_refused(kind, data):
    fields = {field.name: data.draw(ANYTHING) for field in dataclasses.fields(kind)}
    try:
        assert isinstance(wire.decode(msgspec.msgpack.encode(fields), kind), kind)
    except ProtocolError as error:
        assert kind.__name__ in str(error)


@pytest.mark.parametrize(
    "array",
    [
        ["|O", [1], bytes(8)],
        ["<f8", [2**40], bytes(8)],
        ["<f8", [-1], bytes(8)],
        ["<f8", [0, 2**62], b""],
    ],
)
def test_an_array_must_be_numbers_that_are_there(array):
    with pytest.raises(ProtocolError):
        wire.decode(msgspec.msgpack.encode(array), wire.Array)


@pytest.mark.parametrize(
    "data", [b"\x91" * 10**6, b"\xdd\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff"]
)
def test_deep_nesting_and_false_lengths_are_refused(data):
    with pytest.raises(ProtocolError):
        wire.decode(b"\x81\xa9direction" + data, SumSpec)


def test_a_stored_file_of_another_version_or_damaged_is_named(tmp_path):
    files.store(tmp_path / "file", SPEC, version=2)
    with pytest.raises(InputError, match="holds Ask version 2"):
        files.load(tmp_path / "file", SumSpec)
    (tmp_path / "file").write_bytes(b"junk")
    with pytest.raises(InputError, match="file is damaged"):
        files.load(tmp_path / "file", SumSpec)


def test_no_flipped_bit_changes_what_a_stored_file_gives(tmp_path):
    stored, path = files.stored_bytes(SPEC), tmp_path / "file"
    for at, byte in enumerate(stored):
        path.write_bytes(stored[:at] + bytes([byte ^ 1 << at % 8]) + stored[at + 1 :])
        try:
            outcome = wire.encode(files.load(path, SumSpec))
        except InputError as error:
            outcome = str(error).partition(":")[0]
        assert outcome in (wire.encode(SPEC), f"{path} is damaged")


@given(
    st.lists(st.floats(-1e30, 1e30).map(lambda x: float(np.float32(x))), min_size=1, max_size=30),
    st.integers(16, 48),
)
def test_wide_numbers_add_up_exactly(values, bits):
    units = fixed_point.wide_units(bits, len(values))
    total = sum(fixed_point.spread(np.array([value]), units) for value in values)
    assert np.abs(total).max() < 2 ** (bits - 1)
    assert fixed_point.gather(total, units)[0] == math.fsum(values)


@pytest.mark.parametrize("bits", [16, 32, 48])
def test_many_wide_sums_are_each_correctly_rounded(bits):
    rng, units = np.random.default_rng(bits), fixed_point.wide_units(bits, 5)
    values = np.ldexp(rng.normal(size=(5, 5000)), rng.integers(-40, 40, (5, 5000)))
    values[1, ::2] = -values[0, ::2]
    total = sum(fixed_point.spread(own, units) for own in values)
    assert fixed_point.gather(total, units).tolist() == list(map(math.fsum, values.T))
