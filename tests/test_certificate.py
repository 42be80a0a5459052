"""The certificate's promises, for every Gaussian estimator and method, against exact answers.

`python -m benchmarks.certificate` runs the same check on many more problems, of every shape.
"""

import numpy as np
import oracle
import pytest
from problems import ESTIMATORS, judge
from support import HAS_CVXPY_BUILD, ar, draw, requires_cvxpy

if HAS_CVXPY_BUILD:
    import cvxpy as cp

PROBLEMS = 40  # for each shape; compiling takes longer than solving these
QUICK = ("glasso",)
CASES = [
    pytest.param(
        dtype,
        name,
        index,
        id=f"{dtype.__name__}-{name}-{'x'.join(map(str, shape))}",
        marks=[] if name in QUICK and not index else [pytest.mark.slow],
    )
    for name, (_, shapes) in ESTIMATORS.items()
    for index, shape in enumerate(shapes)
    if index in (0, len(shapes) - 1)
    for dtype in ([np.float32] if index else [np.float32, np.float64])
]


@pytest.mark.parametrize(("dtype", "estimator", "shape"), CASES, indirect=["dtype"])
def test_solvable_problems_solve_and_are_as_accurate_as_they_say(dtype, estimator, shape):
    stride = len(ESTIMATORS[estimator][1])
    verdicts = {seed: judge(estimator, seed) for seed in range(shape, stride * PROBLEMS, stride)}
    assert {seed: verdict for seed, verdict in verdicts.items() if verdict.faults} == {}


# The oracle itself

SD = np.array([1.0, 2.0, 0.7, 1.5, 1.0])
STACK = np.stack([np.cov((draw(ar(5, 0.6), 12, k) * SD).T) for k in range(3)])
S, OFF, WEIGHTS = STACK[0], 1 - np.eye(5), np.array([0.5, 1.0, 2.0])
GROUPS, BAND = np.array([0, 1, 0, 2, 1]), ar(5, 0.5) > 0.2


def l1(T, lam=1.0):
    return cp.sum(cp.multiply(lam * OFF, cp.abs(T)))


def by_cvxpy(S, penalty, weights=(1.0,)):
    """`penalty` takes the precisions, and returns its value followed by any constraints."""
    Ts = [cp.Variable((5, 5), symmetric=True) for _ in weights]
    terms = zip(weights, S.reshape(-1, 5, 5), Ts, strict=True)
    loss = sum(w * (cp.trace(one @ T) - cp.log_det(T)) for w, one, T in terms)
    value, *constraints = penalty(*Ts)
    cp.Problem(cp.Minimize(loss + value), constraints).solve(cp.SCS, eps=1e-10)
    return np.reshape([T.value for T in Ts], S.shape)


def fused(A, B, C):
    differences = sum(cp.sum(cp.abs(D)) for D in (A - B, A - C, B - C))
    return [0.1 * sum(map(l1, (A, B, C))) + 0.08 * differences]


def chain(A, B, C):
    return [0.1 * sum(map(l1, (A, B, C))) + 0.15 * (l1(A - B) + l1(B - C))]


def group(*Ts):
    entries = cp.vstack([T[OFF > 0] for T in Ts])
    return [0.1 * sum(map(l1, Ts)) + 0.2 * cp.sum(cp.norm(entries, axis=0))]


def block(T):
    between = [np.outer(a == GROUPS, b == GROUPS) for a in range(3) for b in range(3) if a != b]
    return [
        0.3 * sum(cp.norm(T[mask]) for mask in between) + l1(T, 0.1 * (GROUPS[:, None] == GROUPS))
    ]


def latent(mu, T):
    L = cp.Variable((5, 5), PSD=True)
    return [0.1 * l1(T + L) + mu * cp.trace(L)]


def hub(T):
    V = cp.multiply(OFF, cp.Variable((5, 5)))
    return [0.2 * l1(T - V - V.T) + 0.1 * l1(V) + 0.35 * cp.sum(cp.norm(V, axis=0))]


def slope(T):
    sizes, drops = cp.abs(T[np.triu_indices(5, 1)]), -np.diff(LAMS, append=0)
    return [2 * sum(drop * cp.sum_largest(sizes, k + 1) for k, drop in enumerate(drops))]


LAMS = np.linspace(0.4, 0.05, 10)
PENALTIES = {
    "hub": (oracle.hub(S, 0.2, 0.1, 0.35), hub),
    "slope": (oracle.slope(S, LAMS), slope),
    "signed": (
        oracle.signed(S, 0.3, 0.02),
        lambda T: [cp.sum(cp.multiply(OFF, cp.maximum(-0.3 * T, 0.02 * T)))],
    ),
    "glasso": (oracle.glasso(S, 0.4 * ar(5, 0.8)), lambda T: [l1(T, 0.4 * ar(5, 0.8))]),
    "diagonal": (oracle.glasso(S, 0.2, True), lambda T: [0.2 * cp.sum(cp.abs(T))]),
    "known_graph": (oracle.known_graph(S, BAND), lambda T: [0, T[~BAND] == 0]),
    "fused": (oracle.fused(STACK, 0.1, 0.08, WEIGHTS), fused),
    "chain": (oracle.chain(STACK, 0.1, 0.15, WEIGHTS), chain),
    "group": (oracle.group(STACK, 0.1, 0.2, WEIGHTS), group),
    "latent": (oracle.latent(S, 0.1, 0.15), lambda T: latent(0.15, T)),
    "degenerate_latent": (oracle.latent(S, 0.1, 0.1), lambda T: latent(0.1, T)),
    "elastic_net": (
        oracle.elastic_net(S, 0.1, 0.6),
        lambda T: [0.1 * l1(T) + 0.3 * cp.sum_squares(T[OFF > 0])],
    ),
    "block": (oracle.block(S, 0.3, GROUPS, 0.1), block),
    "attractive": (oracle.attractive(S, 0.05), lambda T: [0.05 * l1(T), T[OFF > 0] <= 0]),
}


@pytest.mark.parametrize("name", PENALTIES)
@requires_cvxpy
def test_the_oracle_agrees_with_cvxpy(name):
    objective, penalty = PENALTIES[name]
    joint, start = objective.S.ndim == 3, np.broadcast_to(np.eye(5), objective.S.shape)
    answer = objective.solve(start if objective.second is None else [2 * start, 0.1 * start])
    expected = by_cvxpy(STACK, penalty, WEIGHTS) if joint else by_cvxpy(S, penalty)
    assert (answer.precision * OFF).any()
    assert answer.uncertainty < 1e-9
    assert answer.error_of(expected) < 1e-6


@pytest.mark.parametrize(
    ("exact", "slopes"),
    [
        (oracle.exact_scad, lambda x: np.interp(x, [0.25, 0.75], [0.25, 0])),
        (oracle.exact_mcp, lambda x: np.interp(x, [0, 0.75], [0.25, 0])),
    ],
    ids=["scad", "mcp"],
)
@requires_cvxpy
def test_the_oracle_reweights_to_a_stationary_point(exact, slopes):
    units = np.sqrt(np.outer(np.diag(S), np.diag(S)))
    answer = exact(S, 0.25 * units, 3.0, np.eye(5) / units)
    lam = slopes(np.abs(answer.precision) * units) * units
    assert (answer.precision * OFF).any()
    assert answer.error_of(by_cvxpy(S, lambda T: [l1(T, lam)])) < 1e-6


def test_the_oracle_does_not_answer_a_problem_without_a_solution():
    with pytest.raises(oracle.Undecided):
        oracle.glasso(np.cov(draw(np.eye(5), 3).T), 0.0).solve(np.eye(5))
