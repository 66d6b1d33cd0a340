import numpy as np
import pytest

from fedguild.crypto.hinted_product import HintedPlan
from fedguild.crypto.product_ring import DEGREE
from fedguild.crypto.shared_product import ProductKey
from fedguild.crypto.ternary_product import TernaryEvaluator

PRECISION = 40


def evaluated(height, vectors):
    plan, key = HintedPlan(height, 100, PRECISION).product(vectors), ProductKey()
    words = np.random.default_rng(height).integers(0, 2**64, (DEGREE, height), np.uint64)
    return plan, key, words, TernaryEvaluator(plan, key.public, key.encrypt(plan, words))


@pytest.mark.parametrize("height", [1, 7, 300, 690])
def test_shares_add_up_to_the_product(height):
    signs = np.random.default_rng(0).integers(-1, 2, (11, DEGREE))
    signs[:3] = [[-1], [0], [1]]
    plan, key, words, evaluator = evaluated(height, len(signs))
    reply, share = evaluator.multiply(plan, signs)
    error = share + key.share(plan, reply) - signs.view(np.uint64) @ words
    assert np.abs(error.view(np.int64)).max() < 2 ** (64 - PRECISION)


def test_the_reply_is_random_even_for_zeros():
    """Without the fresh encryption of zero, the key's owner could solve for the signs."""
    plan, _, _, evaluator = evaluated(7, 1)
    replies = [evaluator.multiply(plan, np.zeros((1, DEGREE)))[0] for _ in range(2)]
    first, second = (np.unpackbits(np.frombuffer(each, np.uint8)) for each in replies)
    assert np.mean(first != second) == pytest.approx(0.5, abs=0.02)
