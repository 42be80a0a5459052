"""Seeded problems that have a solution, for every Gaussian estimator, and a verdict on each fit.

To add an estimator, write a function from a `Draw` to a `Problem` and list it in `ESTIMATORS`.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple
from zlib import crc32

import jax
import jax.numpy as jnp
import numpy as np
import oracle

import jaxggm as gg

MAX_ROWS = 60


class Problem(NamedTuple):
    """`fit()` is an eager call on `fit.args`; `exact(fit)` is the oracle's answer."""

    fit: partial
    exact: Callable[[gg.Fit], oracle.Answer]


class Draw:
    """The random choices that estimators share, for a shape (p,) or (K, p)."""

    def __init__(self, rng, shape):
        self.rng, self.classes, self.p = rng, shape[:-1], shape[-1]
        self.scale = self.log_uniform(1e-8, 1e8)
        spread = self.one_of(0, 0.5, 1)
        self.sd = np.sqrt(self.scale) * np.exp(spread * rng.normal(size=self.p).clip(-2, 2))
        self.scalar_strengths = self.chance(0.3)
        self.method = self.one_of("auto", "parallel", "admm")

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def log_uniform(self, low, high, size=None):
        return np.exp(self.rng.uniform(np.log(low), np.log(high), size))

    def symmetric(self, A):
        return np.triu(A) + np.triu(A, 1).T

    def rows(self, fewest=3):
        """Log-uniform, so that a singular S is common even for small p."""
        return int(self.log_uniform(fewest, MAX_ROWS + 1))

    def covariance(self, rows=None):
        """From a noisy factor model. Classes have similar loadings and variances."""
        normal, rank = self.rng.standard_normal, self.rng.integers(1, 6)
        shared, noise, matrices = normal((rank, self.p)), self.log_uniform(0.1, 3), []
        for _ in np.ndindex(self.classes):
            n, loadings = rows or self.rows(), shared + 0.3 * normal(shared.shape)
            R = np.corrcoef((normal((n, rank)) @ loadings + noise * normal((n, self.p))).T)
            sd = self.sd * np.exp(0.2 * normal(self.p)) if self.classes else self.sd
            matrices.append(self.symmetric(R * np.outer(sd, sd)))
        return np.reshape(matrices, (*self.classes, self.p, self.p))

    def scalar(self, low=1e-3):
        return self.log_uniform(low, 1) * self.scale

    def strength(self, low=1e-3):
        """Positive, which is enough for a solution: W can then shrink S towards its diagonal.

        A scalar is spelled out as a matrix, so that it does not compile separately.
        """
        if self.scalar_strengths:
            return np.full((self.p, self.p), self.scalar())
        uneven = self.log_uniform(0.5, 2, (self.p, self.p)) if self.chance(0.3) else 1
        return self.symmetric(self.log_uniform(low, 1) * uneven * np.outer(self.sd, self.sd))


class Attractive(NamedTuple):
    """The user's penalty of docs/penalties.md."""

    lam: float

    def value(self, T):
        off = T - jnp.diag(jnp.diag(T))
        return jnp.where((off > 0).any(), jnp.inf, -self.lam * off.sum())

    def prox(self, V, step):
        return jnp.where(jnp.eye(len(V), dtype=bool), V, jnp.minimum(V + step * self.lam, 0))


def _convex(fit, objective):
    return Problem(fit, lambda fit: objective.solve(fit.precision))


def glasso(draw):
    S, lam, diagonal = draw.covariance(), draw.strength(draw.one_of(1e-3, 1e-5)), draw.chance(0.2)
    if draw.chance(0.2):
        banned = np.triu(draw.rng.random(S.shape) < 0.3, 1)
        lam = np.where(banned | banned.T, np.inf, lam)
    fit = partial(gg.glasso, S, lam, penalize_diagonal=diagonal, method=draw.method)
    return _convex(fit, oracle.glasso(S, lam, diagonal))


def known_graph(draw):
    """Part of a band, which is chordal: a fit exists if S is regular on each of its cliques."""
    rows, place = draw.rows(), draw.rng.permutation(draw.p)
    band = np.abs(place[:, None] - place) <= max(rows - 3, 1)
    edges = np.triu(band & (draw.rng.random(band.shape) < draw.rng.uniform(0.2, 1)), 1)
    S, edges = draw.covariance(rows), edges | edges.T
    fit = partial(gg.known_graph, S, edges, method=draw.method)
    return _convex(fit, oracle.known_graph(S, edges))


def joint(penalty, draw):
    S, lam1, lam2 = draw.covariance(), draw.strength(), draw.strength()
    weights = draw.log_uniform(0.3, 3, len(S)) if draw.chance(0.5) else np.ones(len(S))
    options = {"penalty": penalty, "class_weights": weights, "method": draw.method}
    fit = partial(gg.joint_glasso, S, lam1, lam2, **options)
    return _convex(fit, getattr(oracle, penalty)(S, lam1, lam2, weights))


def latent(draw):
    """With mu = k lam, a clique of k + 1 variables costs the same in either block."""
    S, lam, mu = draw.covariance(), draw.strength(), draw.scalar()
    if draw.chance(0.3):
        lam = np.full(S.shape, draw.scalar())
        mu = draw.one_of(1, 2, 3) * lam[0, 0]
    objective = oracle.latent(S, lam, mu)
    return Problem(
        partial(gg.latent_glasso, S, lam, mu),
        lambda fit: objective.solve([fit.sparse, fit.low_rank]),
    )


def elastic_net(draw):
    S, lam1, lam2 = draw.covariance(), draw.strength(), draw.strength()
    lam2 = lam2 * (draw.scale if draw.scalar_strengths else np.outer(draw.sd, draw.sd))
    fit = partial(gg.solve, S, gg.penalties.ElasticNet(lam1, lam2), method=draw.method)
    return _convex(fit, oracle.elastic_net(S, lam1, lam2))


def block(draw):
    """The blocks inside groups go unpenalised only where S is regular on them."""
    rows, groups = draw.rows(), draw.rng.integers(3, size=draw.p)
    S, lam = draw.covariance(rows), draw.scalar() * draw.symmetric(draw.log_uniform(1, 2, (3, 3)))
    regular = rows >= np.bincount(groups).max() + 2
    within = 0.0 if regular and draw.chance(0.5) else draw.scalar()
    fit = partial(gg.solve, S, gg.penalties.Block(lam, groups, within), method=draw.method)
    return _convex(fit, oracle.block(S, lam, groups, within))


def signed(draw):
    S, negative, positive = draw.covariance(), draw.strength(), draw.strength()
    positive = positive + draw.one_of(0, np.inf)
    fit = partial(gg.solve, S, gg.penalties.Signed(negative, positive), method=draw.method)
    return _convex(fit, oracle.signed(S, negative, positive))


def slope(draw):
    S, lams = draw.covariance(), np.sort(draw.log_uniform(1, 4, draw.p * (draw.p - 1) // 2))[::-1]
    lams = lams * draw.scalar()
    return _convex(partial(gg.solve, S, gg.penalties.Slope(lams)), oracle.slope(S, lams))


def hub(draw):
    S, lam = draw.covariance(), draw.scalar(1e-2)
    lams = lam, lam * draw.log_uniform(0.1, 2.5), lam * draw.log_uniform(0.3, 4)
    objective = oracle.hub(S, *lams)
    return Problem(
        partial(gg.hub_glasso, S, *lams), lambda fit: objective.solve([fit.sparse, fit.columns])
    )


def user(draw):
    S, lam = draw.covariance(), draw.scalar()
    fit = partial(gg.solve, S, Attractive(lam), method=draw.method)
    return _convex(fit, oracle.attractive(S, lam))


def folded(estimator, exact, shape, draw):
    """SCAD and MCP leave large entries free, so S must be regular."""
    S, lam = draw.covariance(draw.rows(draw.p + 2)), draw.strength()
    return Problem(partial(estimator, S, lam), lambda fit: exact(S, lam, shape, fit.precision))


def adaptive(draw):
    S, lam, power = draw.covariance(), draw.strength(), draw.one_of(0.5, 1.0)
    return Problem(
        partial(gg.learn.adaptive_glasso, S, lam, power=power),
        # The pilot can be far from the adaptive fit, so Newton's method needs its own start.
        lambda fit: oracle.exact_adaptive(
            S, lam, power, fit.precision, gg.glasso(S, lam, strict=False).precision
        ),
    )


# Each shape compiles afresh, so there are few. The default test run uses only the first.
ESTIMATORS = {
    "glasso": (glasso, [(8,), (2,), (20,)]),
    "known_graph": (known_graph, [(8,), (3,), (12,)]),
    "fused": (partial(joint, "fused"), [(3, 6), (2, 10), (2, 2)]),
    "chain": (partial(joint, "chain"), [(3, 6), (2, 10), (4, 3)]),
    "group": (partial(joint, "group"), [(3, 6), (2, 10), (2, 2)]),
    "latent": (latent, [(6,), (3,), (10,)]),
    "elastic_net": (elastic_net, [(8,), (2,), (12,)]),
    "block": (block, [(8,), (4,), (12,)]),
    "signed": (signed, [(8,), (2,), (12,)]),
    "slope": (slope, [(8,), (3,)]),
    "hub": (hub, [(6,), (10,)]),
    "user": (user, [(8,), (2,), (12,)]),
    "scad": (partial(folded, gg.learn.scad_glasso, oracle.exact_scad, 3.7), [(8,), (3,)]),
    "mcp": (partial(folded, gg.learn.mcp_glasso, oracle.exact_mcp, 3.0), [(8,), (3,)]),
    "adaptive": (adaptive, [(8,), (3,), (12,)]),
}


def problem(estimator, seed):
    """Consecutive seeds take the estimator's shapes in turn."""
    build, shapes = ESTIMATORS[estimator]
    rng = np.random.default_rng([crc32(estimator.encode()), seed])
    return build(Draw(rng, shapes[seed % len(shapes)]))


class Verdict(NamedTuple):
    """What went wrong, and the ratio of the true error to `fit.error` where it is known."""

    faults: tuple[str, ...]
    ratio: float = 0.0


FAULTS = ("refused", "understated", "promise broken", "undecided")


def judge(estimator, seed, traced=False):
    """Fit one problem in JAX's current precision, and hold the fit against the exact answer."""
    case = problem(estimator, seed)
    try:
        fit = _under_jit(case.fit) if traced else case.fit()
    except gg.ConvergenceError:
        return Verdict(("refused",))
    T, claimed = np.asarray(fit.precision, float), float(fit.error)
    if not (fit.converged and np.isfinite(T).all()):
        return Verdict(("refused",))
    if not (np.array_equal(T, T.mT) and _definite(T)):
        return Verdict(("promise broken",))
    try:
        answer = case.exact(fit)
    except oracle.Undecided:
        return Verdict(("undecided",))
    error = max(answer.error_of(T) - answer.uncertainty, 0)
    found = {
        "understated": not error <= claimed,
        "promise broken": error > oracle.promised_error(answer.condition),
    }
    ratio = float(error / max(claimed, oracle.EPSILON))
    return Verdict(tuple(fault for fault in found if found[fault]), ratio)


@cache
def _compiled(function, **options):
    return jax.jit(partial(function, **options))


def _under_jit(fit):
    static = {name: value for name, value in fit.keywords.items() if isinstance(value, str | bool)}
    traced = {name: value for name, value in fit.keywords.items() if name not in static}
    return _compiled(fit.func, **static)(*fit.args, **traced)


def _definite(T):
    """By Cholesky, which unlike the eigenvalues does not depend on the units."""
    try:
        np.linalg.cholesky(T)
    except np.linalg.LinAlgError:
        return False
    return True
