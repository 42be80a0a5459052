from itertools import combinations, product

import jax
import numpy as np
import pytest

from jaxggm import mrf

SIZES = (2, 3, 2, 4, 2)
CLIQUES = [(2, 0, 1), (2, 3), (4, 3), (1,)]


@pytest.fixture
def potentials():
    rng = np.random.default_rng(0)
    return {c: rng.lognormal(size=[SIZES[v] for v in c]) for c in CLIQUES}


def brute_force(potentials):
    table = np.ones(SIZES)
    for x in product(*map(range, SIZES)):
        for clique, psi in potentials.items():
            table[x] *= psi[tuple(x[v] for v in clique)]
    return table


def test_partition_function_and_marginals_match_a_plain_sum(potentials, float64):
    potentials[2, 3][0, 1] = 0
    model, table = mrf.from_potentials(potentials), brute_force(potentials)
    assert mrf.joint(model).dtype == np.float64
    np.testing.assert_allclose(mrf.log_partition(model), np.log(table.sum()), rtol=1e-6)
    np.testing.assert_allclose(mrf.joint(model), table / table.sum(), rtol=1e-5)
    expected = np.einsum("abcde->dab", table) / table.sum()
    np.testing.assert_allclose(mrf.marginal(model, [3, 0, 1]), expected, rtol=1e-5)
    np.testing.assert_array_equal(mrf.states(SIZES), list(product(*map(range, SIZES))))


@pytest.mark.slow
def test_separation_gives_conditional_independence_and_nothing_else_does(potentials, float64):
    model, seen = mrf.from_potentials(potentials), set()
    for a, b in [(0, 4), (3, 1), (0, 1)]:
        others = [v for v in range(5) if v not in (a, b)]
        for given in [*combinations(others, 1), others, ()]:
            separated = mrf.separated(model, [a], [b], given)
            assert separated == (mrf.dependence(model, [a], [b], given) < 1e-12)
            seen.add(separated)
    assert seen == {True, False}
    assert mrf.separated(model, [0, 1], [3, 4], [2])
    assert mrf.dependence(model, [0, 1], [3, 4], [2]) < 1e-12


def test_the_gradient_of_log_z_is_the_clique_marginal(potentials):
    model = mrf.from_potentials(potentials)
    gradient = jax.grad(mrf.log_partition)(model).log_potentials[0]
    np.testing.assert_allclose(gradient, mrf.marginal(model, CLIQUES[0]), rtol=1e-4)


@pytest.mark.parametrize(
    ("potentials", "message"),
    [
        ({(0,): [1, -1]}, "non-negative"),
        ({(0,): [1, np.nan]}, "finite"),
        ({(0, 1): [1, 1]}, "axis for each"),
        ({(0,): [1, 1], (0, 1): np.ones((3, 2))}, "Variable 0 has 3 values"),
        ({(0, 2): np.ones((2, 2))}, "cover"),
        ({(0,): [0, 0]}, "forbid every state"),
    ],
)
def test_bad_potentials_are_refused(potentials, message):
    with pytest.raises(ValueError, match=message):
        mrf.joint(mrf.from_potentials(potentials))


def test_a_field_too_large_to_enumerate_is_refused():
    with pytest.raises(MemoryError, match="too many states"):
        mrf.log_partition(mrf.from_potentials({(v,): [1, 2] for v in range(70)}))
