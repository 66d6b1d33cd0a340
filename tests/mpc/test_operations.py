"""Every operation against NumPy, on both backends, over random formats and the ends of their range.

A session's set-up costs more than most operations, so each test draws many cases for one session.
"""

from functools import partial

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax
from support_mpc import RESULT, given, in_clear, on_shares, shown

from fedguild.mpc import functions, inverse, products, tall, two_party
from fedguild.mpc.array import MOST_BITS, concatenate
from fedguild.mpc.inverse import invert
from fedguild.mpc.products import gram, matmul, weighted_grams
from fedguild.mpc.sorting import SHUFFLED_ORDER, sort_into_runs

OWNERS = (None, "a", "b", "c")


@pytest.fixture(params=[in_clear, on_shares])
def check(request):
    """Runs `case(mpc, generator)` for many seeds, at two members and a bystander."""

    def run(case, cases=20):
        async def algorithm(mpc):
            for seed in range(cases):
                await case(mpc, np.random.default_rng(seed))

        request.param(algorithm, ("a", "b", "c"), (RESULT, SHUFFLED_ORDER))

    return run


async def draw(mpc, generator, shape, bits, scale, owner="any"):
    """Numbers below 2**bits units, with the largest, the smallest and those around 0 among them."""
    top = 2**bits - 2 ** max(bits - 52, 0) * 2 if bits > 1 else 0
    integers = np.floor(generator.uniform(-1, 1, shape) * top).clip(-top, top)
    edges = generator.choice([-top, top, -min(top, 1), 0, min(top, 1)], shape)
    values = np.ldexp(np.where(generator.random(shape) < 0.4, edges, integers), -scale)
    owner = OWNERS[generator.integers(4)] if owner == "any" else owner
    return values, await given(mpc, values, scale, np.ldexp(float(top), -scale), owner)


def close(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, rtol=1e-15, atol=tolerance)


def test_what_a_party_does_alone(check):
    async def case(mpc, generator):
        (x, a), (y, b) = [
            await draw(mpc, generator, (3, 4), 20, int(s)) for s in generator.integers(0, 12, 2)
        ]
        k = generator.integers(-9, 9, 4)
        close(await shown(mpc, 2 - (a - b) * k + 0.5 * 2), 3 - (x - y) * k, 0)
        close(
            await shown(mpc, concatenate([a, -b]).mT.cumsum().sum(0)),
            np.vstack([x, -y]).T.cumsum(1).sum(0),
            0,
        )
        close(await shown(mpc, a[1:, ::2].ldexp(-3)), x[1:, ::2] / 8, 0)
        close(await shown(mpc, a.times(0.3)), 0.3 * x, a.bound * 2**-21)

    check(case)


def test_rounding(check):
    async def case(mpc, generator):
        bits, shift = int(generator.integers(1, MOST_BITS)), int(generator.integers(1, 50))
        x, a = await draw(mpc, generator, 40, bits, shift)
        close(await shown(mpc, await mpc.floor(a, 0)), np.floor(x), 0)
        close(await mpc.open(a, RESULT), np.floor(x) + (x - np.floor(x) >= 0.5), 0)
        either = await shown(mpc, await mpc.truncate(a, 0))
        assert ((either == np.floor(x)) | (either == np.ceil(x))).all()

    check(case, 60)


def test_random_rounding_has_no_bias(check):
    async def case(mpc, generator):
        value = generator.integers(-64, 64) / 16
        a = await given(mpc, np.full(10_000, value), 4, 4, OWNERS[generator.integers(4)])
        close((await shown(mpc, await mpc.truncate(a, 0))).mean(), value, 0.03)

    check(case, 6)


def test_signs_at_every_width(check):
    async def case(mpc, generator):
        for bits in range(1, MOST_BITS + 1):
            x, a = await draw(mpc, generator, 30, bits, 7)
            assert (await shown(mpc, await mpc.negative(a)) == (x < 0)).all()

    check(case, 2)


def test_conditions(check):
    async def case(mpc, generator):
        (x, a), (y, b) = [await draw(mpc, generator, shape, 50, 9) for shape in ((5, 6), 6)]
        lower, negative = await mpc.both(functions.less(mpc, a, b), mpc.negative(b))
        both = await mpc.conjoin(~lower, negative)
        assert (await shown(mpc, both ^ lower) == ((x >= y) & (y < 0)) ^ (x < y)).all()
        close(await shown(mpc, await mpc.select(lower, a, b)), np.minimum(x, y), 0)
        close(await shown(mpc, await functions.clip(mpc, a, 2.0**39)), x.clip(-(2**39), 2**39), 0)

    check(case)


def test_products(check):
    async def case(mpc, generator):
        first = int(generator.integers(1, 50))
        x, a = await draw(mpc, generator, (4, 5), first, 12)
        y, b = await draw(mpc, generator, 5, MOST_BITS - first, 10)
        scale = int(generator.integers(0, 22))
        close(await shown(mpc, await mpc.multiply(a, b, scale=scale)), x * y, 2.0**-scale)

    check(case, 40)


def test_matrix_products(check):
    async def case(mpc, generator):
        rows, inner, columns = generator.permutation(
            [generator.integers(1, n) for n in (4, 30, 900)]
        )
        x, a = await draw(mpc, generator, (rows, inner), int(generator.integers(2, 26)), 14)
        y, b = await draw(mpc, generator, (2, inner, columns), int(generator.integers(2, 26)), 14)
        scale = int(generator.integers(4, 38)) - int(np.log2(inner * a.bound * b.bound))
        close(await shown(mpc, await matmul(mpc, a, b, scale=scale)), x @ y, 1.5 * 2.0**-scale)

    check(case, 30)


def test_gram_matrices(check):
    async def case(mpc, generator):
        drawn = [
            await draw(mpc, generator, (50, n), 14, 10)
            for n in generator.integers(0, 5, 3) + np.eye(3, dtype=int)[0]
        ]
        x, blocks = np.hstack([x for x, _ in drawn]), [a for _, a in drawn]
        w, weights = await draw(mpc, generator, (50, 2), 8, 8, None)
        close(await shown(mpc, await gram(mpc, blocks, scale=12, bound=50 * 256)), x.T @ x, 2**-11)
        found = await weighted_grams(mpc, blocks, weights, scale=12, bound=50 * 256)
        close(await shown(mpc, found), np.einsum("ik,ia,ib->kab", w, x, x), 2**-11)

    check(case, 12)


def test_the_largest(check):
    async def case(mpc, generator):
        x, a = await draw(
            mpc, generator, (generator.integers(1, 12), 7), int(generator.integers(1, 40)), 3
        )
        largest, place = await functions.maximum(mpc, a, mpc.constant(np.indices(x.shape)[0]))
        close(await shown(mpc, largest), x.max(axis=0), 0)
        close(await shown(mpc, place), x.argmax(axis=0), 0)

    check(case)


def test_division(check):
    async def case(mpc, generator):
        y = np.rint(2 ** generator.uniform(-2, 40, 30)) / 2**20
        x = np.rint(y * generator.normal(size=30) * 2**23).clip(-(2**44), 2**44) / 2**20
        a, b = await given(mpc, x, 20, 2**24), await given(mpc, y, 20, 2**20)
        ratio = np.divide(x, y, out=np.zeros(30), where=y > 0).clip(-16, 16)
        close(
            await shown(mpc, await functions.divide(mpc, a, b, scale=14, limit=16)), ratio, 2**-13
        )
        found = await shown(mpc, await functions.reciprocal(mpc, b, scale=14, limit=16))
        close(found[y > 0], np.minimum(1 / y[y > 0], 16), 2**-13)

    check(case, 5)


@pytest.mark.parametrize("cells", [64, 1024])
def test_sigmoid_and_softplus(check, cells):
    async def case(mpc, generator):
        x = np.r_[np.linspace(-17, 17, 273), -1e6, 1e6, -32, 32, -48, 48]
        a = await given(mpc, x, 8, 1e6, OWNERS[generator.integers(4)])
        close(await shown(mpc, await functions.sigmoid(mpc, a, cells=cells)), expit(x), 4.5 / cells)
        found = await shown(mpc, await functions.softplus(mpc, a, cells=cells))
        close(found, np.logaddexp(0, x), 18 / cells)

    check(case, 4)


def test_the_sigmoid_has_no_bias_even_in_its_tails(check):
    async def case(mpc, _generator):
        x = np.array([-6.1, -1.3, 0.2, 4.0])
        a = await given(mpc, np.tile(x, (20_000, 1)), 10, 8)
        mean = (await shown(mpc, await functions.sigmoid(mpc, a, cells=64))).mean(axis=0)
        assert (np.abs(mean - expit(x)) < 0.011 * expit(x) * expit(-x)).all()

    check(case, 1)


def test_sorting(check):
    async def case(mpc, generator):
        count = int(2 ** generator.uniform(0, 9))
        x, a = await draw(mpc, generator, count, int(generator.integers(1, 45)), 5)
        flags = await given(mpc, x > x[0], 0, 1)
        values, flags, _ = await sort_into_runs(mpc, a, flags, np.ones(count))
        close(await shown(mpc, values), np.sort(x), 0)
        assert (await shown(mpc, flags) == (np.sort(x) > x[0])).all()

    check(case, 15)


def test_inverses(check):
    async def case(mpc, generator):
        width, size = int(generator.integers(1, 12)), 2.0 ** generator.integers(-3, 3)
        axes = np.linalg.qr(generator.normal(size=(2, width, width)))[0]
        values = size * 2 ** generator.uniform(-10, 0, (2, 1, width))
        x = np.rint((axes * values) @ axes.mT * 2**24) / 2**24
        solution = generator.uniform(-1, 1, (2, width, 1))
        inverse = await invert(mpc, await given(mpc, x, 24, 4))
        found = await inverse.times(mpc, await given(mpc, x @ solution, 24, 64), scale=16, limit=8)
        errors = np.linalg.norm(await shown(mpc, found) - solution, axis=1)
        assert (errors < 0.08 * np.linalg.norm(solution, axis=1)).all()

    check(case, 6)


def test_a_singular_matrix_overflows_nothing(check):
    async def case(mpc, generator):
        column = generator.uniform(-1, 1, (9, 1))
        x = np.stack([column @ column.T, np.zeros((9, 9))])
        inverse = await invert(mpc, await given(mpc, x, 22, 1))
        wanted = x @ np.ones((9, 1))
        found = await inverse.times(mpc, await given(mpc, wanted, 22, 9), scale=16, limit=8)
        close(x @ await shown(mpc, found), wanted, 0.06 * np.abs(wanted).max())

    check(case, 3)


def test_large_arrays_go_in_chunks(monkeypatch):
    monkeypatch.setattr(two_party, "_MOST_WORDS", 700)

    async def algorithm(mpc):
        x, a = await draw(mpc, np.random.default_rng(0), (30, 9), 10, 7, None)
        found = await mpc.both(mpc.multiply(a, a, scale=14), functions.sigmoid(mpc, a, cells=64))
        close(await shown(mpc, found[0]), x * x, 0)
        close(await shown(mpc, found[1]), expit(x), 0.07)

    on_shares(algorithm)


def test_squares_and_products_with_whole_rows(check):
    async def case(mpc, generator):
        bits = int(generator.integers(1, 27))
        (x, a), (y, b) = [await draw(mpc, generator, (2, 3, n), bits, 4) for n in (1, 5)]
        close(await shown(mpc, await mpc.multiply(b, b, scale=8)), y * y, 0)
        close(await shown(mpc, await mpc.multiply(a, b, scale=8)), x * y, 0)
        flags = generator.integers(2, size=(2, 3))
        shared = await given(mpc, flags, 0, 1, OWNERS[generator.integers(4)])
        close(await shown(mpc, await mpc.gate_rows(shared, b)), flags[..., None] * y, 0)

    check(case)


def test_inverse_roots_have_the_same_relative_error_over_their_whole_range(check):
    async def case(mpc, generator):
        low, high = int(generator.integers(-8, 4)), int(generator.integers(4, 38))
        x = np.r_[2.0 ** np.arange(low, high + 1), 2 ** generator.uniform(low, high, 60)]
        x = np.floor(np.r_[x, x[x > 2**low * 1.1] * 0.93] * 256) / 256
        cells = 2 ** int(generator.integers(8, 11))
        shared = await given(mpc, x, 8, 2.0**high)
        root = await functions.inverse_root(mpc, shared, least=2.0**low, cells=cells)
        close(await shown(mpc, root) * np.sqrt(x), 1, 7 / cells)

    check(case, cases=8)


def test_softmax_and_its_logarithm(check):
    async def case(mpc, generator):
        x = np.rint(generator.normal(size=(generator.choice([3, 4, 40]), 9)) * 3 * 256) / 256
        x[:, 0], x[0, 1] = 0, 200
        shared = await given(mpc, x, 8, 200)
        found = await shown(mpc, await functions.softmax(mpc, shared, scale=12))
        close(found, softmax(x, axis=0), 0.015)
        assert 0 <= found.min() <= found.max() <= 1
        close(await shown(mpc, await functions.log_sum_exp(mpc, shared)), logsumexp(x, 0), 0.03)

    check(case, cases=4)


def test_long_arrays_are_compared_bit_by_bit(monkeypatch):
    monkeypatch.setattr(two_party, "_RIPPLE_FROM", 1)

    async def algorithm(mpc):
        for bits in (1, 7, 61):
            x, a = await draw(mpc, np.random.default_rng(bits), 500, bits, 3, None)
            assert (await shown(mpc, await mpc.negative(a)) == (x < 0)).all()
        close(
            await shown(mpc, await mpc.floor(await given(mpc, x / 2**20, 23, 2**38), 0)),
            x // 2**20,
            0,
        )

    on_shares(algorithm)


def test_the_sigmoid_of_many_values_reaches_both_tails(monkeypatch):
    monkeypatch.setattr(functions, "_FOLDED_FROM", 1)
    x = np.r_[np.linspace(-17, 17, 273), -1e6, 1e6, -32, 32, -48, 48]

    async def algorithm(mpc):
        for rough in (False, True):
            found = await functions.sigmoid(mpc, await given(mpc, x, 6, 1e6), cells=64, rough=rough)
            close(await shown(mpc, found), expit(x), 0.07 * (1 + rough))

    on_shares(algorithm)


def test_the_inverse_of_a_wide_matrix():
    generator, width = np.random.default_rng(0), inverse.WIDE + 2
    axes = np.linalg.qr(generator.normal(size=(width, width)))[0]
    x = (axes * 2 ** generator.uniform(-9, -3, width)) @ axes.T
    solution = generator.uniform(-1, 1, (1, width, 1))

    async def algorithm(mpc):
        inverted = await invert(mpc, await given(mpc, (x + x.T)[None] / 2, 22, 1))
        found = await inverted.times(mpc, await given(mpc, x @ solution, 22, 2), scale=16, limit=8)
        return await shown(mpc, found)

    error = in_clear(algorithm).results["a"] - solution
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(solution)


def test_a_tall_input_and_its_weighted_squares(monkeypatch):
    monkeypatch.setattr(tall, "bands_of", partial(tall.bands_of, cells=3000))
    x, weights = np.split(np.random.default_rng(0).normal(size=(4000, 5)).clip(-4, 4), [3], axis=1)

    async def algorithm(mpc):
        for owner in ("c", "b"):
            block = await tall.input_tall(mpc, owner, x, x.shape, scale=10, bound=4, norm=70)
            close(await shown(mpc, block), x, 2**-11)
        shared = await given(mpc, weights, 10, 4)
        sums = await products.weighted_squares(mpc, block, shared, scale=4, bound=20_000)
        close(await shown(mpc, sums), (x**2).T @ weights, 15)

    on_shares(algorithm, ("a", "b", "c"))
    with pytest.raises(OverflowError, match="passes its bound"):
        in_clear(lambda mpc: tall.input_tall(mpc, "a", x, x.shape, scale=10, bound=4, norm=50))
