"""The key holder's rules, under both ciphers."""

import numpy as np
import pytest
from support_sums import Guild

from fedguild import wire
from fedguild.crypto.modular.ring import to_integers
from fedguild.crypto.packing import unpack_bits
from fedguild.crypto.paillier import PrivateKey
from fedguild.crypto.sums.holder import KeyPair
from fedguild.errors import ProtocolError, RefusalError

both = pytest.mark.parametrize("scheme", ["paillier", "bfv"])


def one_upload_as_the_sum(scheme):
    guild = Guild(scheme, 3)
    guild.start(300)
    guild.upload({"m001": np.zeros(300, np.int32)})
    return guild.reveal("m000", guild.collector.requests()["m000"], survivors=guild.names)


def test_one_paillier_upload_passed_off_as_the_sum_is_refused():
    with pytest.raises(ProtocolError, match="not the sum"):
        one_upload_as_the_sum("paillier")


def test_one_bfv_upload_passed_off_as_the_sum_opens_as_noise():
    opened = unpack_bits(one_upload_as_the_sum("bfv"), 32, 300)
    assert 0.45 < np.unpackbits(opened.view(np.uint8)).mean() < 0.55


@both
def test_a_holder_keeps_its_key_and_a_lost_holder_means_a_new_one(scheme):
    guild = Guild(scheme, 4)
    guild.start(4)
    key = guild.memory["m000"]
    guild.start(4)
    assert guild.memory == {"m000": key, "m001": b"", "m002": b"", "m003": b""}
    guild.start(4, cohort=guild.names[1:])
    assert guild.memory["m001"] not in (key, b"")


@both
def test_the_private_key_stays_with_the_holder_and_nobody_else_opens(scheme):
    guild = Guild(scheme, 3)
    guild.start(4)
    guild.upload(guild.random_vectors())
    assert wire.decode(guild.memory["m000"], KeyPair).private[-64:] not in guild.offers["m000"]
    with pytest.raises(RefusalError, match="only the key holder"):
        guild.reveal("m001", guild.collector.requests()["m000"])


def test_phe_decrypts_an_upload_and_finds_only_a_pad():
    guild = Guild("paillier", 3)
    guild.start(100)
    upload = wire.decode(guild.protect("m001", np.zeros(100, np.int32)), np.ndarray)
    key = wire.decode(wire.decode(guild.memory["m000"], KeyPair).private, PrivateKey).phe_key
    plaintexts = [key.raw_decrypt(int(ciphertext)) for ciphertext in to_integers(upload)]
    assert len(plaintexts) == 2
    assert all(850 < plaintext.bit_count() < 1200 for plaintext in plaintexts)


def test_bfv_is_exact_at_its_largest_cohort_and_refuses_a_larger_one():
    guild = Guild("bfv", 257)
    guild.start(4096, bits=48, cohort=guild.names[:256])
    vectors = guild.random_vectors(guild.plan.cohort)
    guild.upload(vectors)
    assert guild.open().tolist() == guild.expected(vectors)
    guild.start(1)
    with pytest.raises(RefusalError, match="at most 256"):
        guild.protect("m001", np.arange(1))
