"""Exact answers in float64 NumPy, which share no code with the library.

Every convex estimator minimises f(z) + P(z), where f is the likelihood term and z holds the upper
triangles of the unknown matrices. For any step s > 0, the solution and its subgradient u satisfy

    grad f(z) + u = 0,    z = prox(z + s u, s).

A penalty gives its prox and that prox's Jacobian, and semismooth Newton solves the two equations.
That needs a start with nearly the right zeros and ties. Where it fails, rounds of the augmented
Lagrangian method, which converges from anywhere, move the start closer.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import brentq, isotonic_regression

EPSILON = np.finfo(float).eps
ACCURACY = 1e-11  # of an answer, unless its condition number puts that out of reach
NEWTON_STEPS = 12  # from a good start three are enough
LAGRANGIAN_STEPS = 60  # Newton steps in one round
MAX_REWEIGHTINGS = 5000


class Undecided(Exception):
    """The oracle could not verify an answer of its own, which says nothing about the fit."""


class Answer(NamedTuple):
    """An exact precision, the units that errors are measured in, and its own relative error."""

    precision: np.ndarray
    units: np.ndarray
    uncertainty: float

    def error_of(self, precision):
        miss = (np.asarray(precision, float) - self.precision) * self.units
        return np.linalg.norm(miss) / np.linalg.norm(self.precision * self.units)

    @property
    def condition(self):
        return np.linalg.cond(self.precision * self.units).max()


# Symmetric matrices as vectors of the same norm


@cache
def _triangle(p):
    i, j = np.triu_indices(p)
    return i, j, np.where(i == j, 1, np.sqrt(2))


def _pack(A):
    i, j, weight = _triangle(A.shape[-1])
    return (A[..., i, j] * weight).ravel()


def _unpack(z, p):
    i, j, weight = _triangle(p)
    A = np.empty((len(z) // len(i), p, p))
    A[:, i, j] = A[:, j, i] = z.reshape(len(A), -1) / weight
    return A


def _congruence(A):
    """The matrix of the map X -> A X A^T."""
    i, j, weight = _triangle(len(A))
    left, right = A[i] * weight[:, None] / 2, A[j]
    return (left[:, i] * right[:, j] + left[:, j] * right[:, i]) * weight


# Proxes, each with its Jacobian


def _threshold(v, cut):
    """The prox of `sum(cut * |v|)`, and the diagonal of its Jacobian."""
    return np.sign(v) * np.maximum(np.abs(v) - cut, 0), 1.0 * (np.abs(v) >= cut)


def _shrink(v, cut, together):
    """The prox of the sum of `cut * norm` over groups; `together` says which entries share one."""
    norm = np.sqrt(together @ v**2)
    kept, norm = (norm > cut) | (cut == 0), np.where(norm > 0, norm, 1)
    factor = np.where(kept, 1 - cut / norm, 0)
    return factor * v, np.diag(factor) + together * np.outer(kept * cut * v / norm**3, v)


def _fuse(v, cut, links):
    """The prox of `cut * sum |v_k - v_l|` over the linked pairs of classes.

    The classes above a level t minimise `G(A) + t |A|` over subsets A, where G(A) is `cut` times
    the number of links that leave A, less the sum of v over A. So class k's level is the largest
    over A with k, of the smallest over B inside A without k, of `(G(B) - G(A)) / |A - B|`.
    """
    K = len(links)
    subsets = (np.arange(2**K)[:, None] >> np.arange(K)) & 1
    G = np.outer((subsets @ links * (1 - subsets)).sum(1), cut) - subsets @ v.reshape(K, -1)
    removed = subsets[:, None] - subsets
    levels = (G - G[:, None]) / np.maximum(removed.sum(2), 1)[..., None]
    allowed = (removed.min(2, keepdims=True) >= 0) & (removed == 1)
    lowest = np.where(allowed[..., None], levels[:, :, None], np.inf).min(1)
    x = np.where(subsets[..., None], lowest, -np.inf).max(0)
    tied = np.where(cut > 0, x[:, None] == x, np.eye(K)[..., None])
    J = np.einsum("kli,ij->kilj", tied / tied.sum(1, keepdims=True), np.eye(len(cut)))
    return x.ravel(), J.reshape(len(v), -1)


def _clip_spectrum(v, p):
    """The nearest semidefinite matrix."""
    e, Q = np.linalg.eigh(_unpack(v, p)[0])
    i, j, _ = _triangle(p)
    kept, rotation = np.maximum(e, 0), _congruence(Q)
    slopes = (kept[i] + kept[j]) / np.maximum(np.abs(e[i]) + np.abs(e[j]), 1e-300)
    return _pack(Q * kept @ Q.T), rotation * slopes @ rotation.T


# The solver


class Convex(NamedTuple):
    """A problem whose `prox(v, step)` acts on the packed `T * units`, or on its parts.

    Then z is the first part, packed, followed by the second, which adds `second @ z` to it.
    """

    S: np.ndarray
    units: np.ndarray
    prox: Callable
    weights: np.ndarray | float = 1.0
    second: np.ndarray | None = None

    def precisions(self, z):
        return _unpack(z if self.second is None else self.join @ z, self.S.shape[-1])

    @property
    def join(self):
        return np.hstack([np.eye(len(self.second)), self.second])

    def gradient(self, z):
        slack = self.S / self.units - np.linalg.inv(self.precisions(z))
        g = _pack(np.reshape(self.weights, (-1, 1, 1)) * (slack + slack.mT) / 2)
        return g if self.second is None else g @ self.join

    def hessian(self, z, residual):
        W = np.linalg.inv(self.precisions(z))
        W = np.sqrt(np.reshape(self.weights, (-1, 1, 1))) * (W + W.mT) / 2
        H = _congruence(W[0]) if len(W) == 1 else block_diag(*map(_congruence, W))
        if self.second is None:
            return H
        # The split need not be unique, so damp the second part as Levenberg and Marquardt do.
        damping = max(np.linalg.norm(residual), 1e-9) / np.linalg.norm(z)
        return self.join.T @ H @ self.join + np.diag(damping * (np.arange(len(z)) >= len(H)))

    def reach(self, z, dz):
        """How much of the step keeps every precision well inside the positive definite cone."""
        root = np.linalg.inv(np.linalg.cholesky(self.precisions(z)))
        return 0.8 / max(-np.linalg.eigvalsh(root @ self.precisions(dz) @ root.mT).min(), 0.8)

    def newton(self, z, u):
        """The solution, its subgradient and its relative error, or None."""
        spectrum = np.linalg.eigvalsh(self.precisions(z))
        step, size = spectrum.max(), np.linalg.norm(spectrum)
        rounding = EPSILON * spectrum.max() / spectrum.min()
        for _ in range(NEWTON_STEPS):
            g, (x, J) = self.gradient(z), self.prox(z + step * u, step)
            residual = np.concatenate([g + u, (z - x) / step])
            H = self.hessian(z, residual)
            dz = np.linalg.solve(np.eye(len(z)) - J + step * J @ H, x - z - step * J @ (g + u))
            move = np.linalg.norm(self.precisions(dz)) / size
            gap = np.linalg.norm(self.precisions(x - z)) / size
            if max(move, np.abs(residual).max()) <= max(ACCURACY, 10 * rounding):
                return x, u, 2 * move + gap + 10 * rounding
            if self.reach(z, dz) < 1:
                break
            z, u = z + dz, -g - H @ dz
        return None

    def lagrangian_round(self, z, u, step):
        """Minimise f plus the Moreau envelope of P at `z + step * u`, and update u."""

        def linearise(z):
            x, J = self.prox(z + step * u, step)
            return self.gradient(z) + u + (z - x) / step, J

        def slope(t, z, dz):
            return linearise(z + t * dz)[0] @ dz

        for _ in range(LAGRANGIAN_STEPS):
            g, J = linearise(z)
            dz = -np.linalg.solve(self.hessian(z, g) + (np.eye(len(z)) - J) / step, g)
            if -g @ dz < 1e-15:
                break
            t = self.reach(z, dz)
            if slope(t, z, dz) > -0.01 * g @ dz:
                t = brentq(slope, 0, t, (z, dz), rtol=1e-4, disp=False)
            z = z + t * dz
        return z, u + (z - self.prox(z + step * u, step)[0]) / step

    def solve(self, near):
        """The `Answer`, from any positive definite precision, or from the two parts."""
        near = np.asarray(near, float) * self.units
        if self.second is None or self.second.shape[1] == len(self.second):
            z = _pack(near)
        else:
            z = np.concatenate([_pack(near[0]), near[1].ravel()])
        try:
            u = -self.gradient(z)
            for step in np.geomspace(1, 1e-5, 16):
                if found := self.newton(z, u):
                    T = self.precisions(found[0]).reshape(self.S.shape)
                    np.linalg.cholesky(T)
                    return Answer(T / self.units, self.units, found[2])
                z, u = self.lagrangian_round(z, u, step)
        except np.linalg.LinAlgError as error:
            raise Undecided("The problem is too ill-conditioned for float64.") from error
        raise Undecided("Newton's method did not settle.")


# The estimators


def _variances(S):
    return np.diagonal(S, axis1=-2, axis2=-1).reshape(-1, S.shape[-1]).mean(0)


def _unit_variances(S):
    return np.sqrt(np.outer(_variances(S), _variances(S)))


def _overall_scale(S):
    return np.full(S.shape[-2:], np.exp(np.log(_variances(S)).mean()))


def _off_diagonal(lam, like):
    """The packed strengths for matrices shaped `like`, with the diagonal free."""
    return _pack(np.broadcast_to(np.where(np.eye(like.shape[-1]), 0, lam), like.shape))


def elastic_net(S, lam1, lam2):
    units, (i, j, _) = _unit_variances(S), _triangle(len(S))
    l1, ridge = _off_diagonal(lam1 / units, S), (lam2 / units**2)[i, j] * (i != j)

    def prox(v, step):
        x, kept = _threshold(v, step * l1)
        return x / (1 + step * ridge), np.diag(kept / (1 + step * ridge))

    return Convex(S, units, prox)


def glasso(S, lam, penalize_diagonal=False):
    """The diagonal of T is positive, so a penalty on it only adds to the variances."""
    return elastic_net(S + np.where(penalize_diagonal * np.eye(len(S)), lam, 0), lam, 0)


def known_graph(S, adjacency):
    return glasso(S, np.where(adjacency, 0, np.inf))


def _linked(S, lam1, lam2, links, weights):
    units = _unit_variances(S)
    l1, l2 = _off_diagonal(lam1 / units, S), _pack(lam2 / units)

    def prox(v, step):
        levels, J = _fuse(v, step * l2, links)
        x, kept = _threshold(levels, step * l1)
        return x, kept[:, None] * J

    return Convex(S, units, prox, weights)


def fused(S, lam1, lam2, weights=1.0):
    return _linked(S, lam1, lam2, 1 - np.eye(len(S)), weights)


def chain(S, lam1, lam2, weights=1.0):
    links = np.eye(len(S), k=1) + np.eye(len(S), k=-1)
    return _linked(S, lam1, lam2 * (1 - np.eye(S.shape[-1])), links, weights)


def _sparse_groups(l1, l2, labels):
    together = 1.0 * (labels[:, None] == labels)

    def prox(v, step):
        sparse, kept = _threshold(v, step * l1)
        x, J = _shrink(sparse, step * l2, together)
        return x, J * kept

    return prox


def group(S, lam1, lam2, weights=1.0):
    units = _unit_variances(S)
    l1, l2 = _off_diagonal(lam1 / units, S), _off_diagonal(lam2 / units, S)
    labels = np.arange(len(l1)) % (len(l1) // len(S))
    return Convex(S, units, _sparse_groups(l1, l2, labels), weights)


def block(S, lam, groups, within):
    units, inside, (i, j, _) = _overall_scale(S), groups[:, None] == groups, _triangle(len(S))
    lam = lam[np.ix_(groups, groups)] if np.ndim(lam) else lam
    l1, l2 = _off_diagonal(inside * within / units, S), _pack(~inside * lam / units)
    labels = np.minimum(groups[i], groups[j]) * len(S) + np.maximum(groups[i], groups[j])
    return Convex(S, units, _sparse_groups(l1, l2, labels))


def attractive(S, lam):
    """l1, with no entry off the diagonal positive."""
    units, (i, j, _) = _overall_scale(S), _triangle(len(S))
    l1 = _off_diagonal(lam / units, S)

    def prox(v, step):
        kept = (i == j) | (v + step * l1 < 0)
        return kept * (v + step * l1), np.diag(1.0 * kept)

    return Convex(S, units, prox)


def latent(S, lam, mu):
    units = _unit_variances(S)
    l1, trace = _off_diagonal(lam / units, S), _pack(mu * np.eye(len(S)) / units)

    def prox(v, step):
        sparse, kept = _threshold(v[: len(l1)], step * l1)
        low_rank, J = _clip_spectrum(v[len(l1) :] - step * trace, len(S))
        return np.concatenate([sparse, low_rank]), np.block([[np.diag(kept), 0 * J], [0 * J, J]])

    return Convex(S, units, prox, second=-np.eye(len(l1)))


def hub(S, lam1, lam2, lam3):
    units, p = _overall_scale(S), len(S)
    l1, l2 = _off_diagonal(lam1 / units, S), np.where(np.eye(p), np.inf, lam2 / units).ravel()
    columns, each = _sparse_groups(l2, lam3 / units.ravel(), np.arange(p * p) % p), np.eye(p * p)

    def prox(v, step):
        (sparse, kept), (V, J) = _threshold(v[: len(l1)], step * l1), columns(v[len(l1) :], step)
        return np.concatenate([sparse, V]), block_diag(np.diag(kept), J)

    second = np.array([_pack(E + E.T) for E in each.reshape(-1, p, p)]).T
    return Convex(S, units, prox, second=second)


def signed(S, negative, positive):
    units = _unit_variances(S)
    low, high = (_off_diagonal(lam / units, S) for lam in (negative, positive))

    def prox(v, step):
        x, kept = _threshold(v, step * np.where(v < 0, low, high))
        return x, np.diag(kept)

    return Convex(S, units, prox)


def slope(S, lams):
    units, (i, j, _) = _overall_scale(S), _triangle(len(S))
    pairs, cuts = np.flatnonzero(i != j), np.sqrt(2) * lams / units[0, 0]

    def prox(v, step):
        order = pairs[np.argsort(-np.abs(v[pairs]))]
        found = isotonic_regression(np.abs(v[order]) - step * cuts, increasing=False)
        x, J, signs = v.copy(), np.eye(len(v)), np.sign(v[order]) * (found.x > 0)
        together = found.x[:, None] == found.x
        x[order], J[np.ix_(order, order)] = (
            signs * found.x,
            np.outer(signs, signs) * together / together.sum(0),
        )
        return x, J

    return Convex(S, units, prox)


def exact_adaptive(S, lam, power, near, pilot_start):
    """The adaptive lasso with an exact pilot, so that the error of a fit includes its pilot's."""
    pilot = glasso(S, lam).solve(pilot_start)
    with np.errstate(divide="ignore"):
        answer = glasso(S, lam / np.abs(pilot.precision * pilot.units) ** power).solve(near)
    return answer._replace(uncertainty=answer.uncertainty + pilot.uncertainty)


def exact_reweighted(S, slopes, near):
    """The limit of exact reweighting from `near`; `slopes(|T|)` is at unit variances."""
    units, T, previous = _unit_variances(S), np.asarray(near, float), 0.0
    for _ in range(MAX_REWEIGHTINGS):
        answer = glasso(S, slopes(np.abs(T) * units) * units).solve(T)
        move, T = answer.error_of(T), answer.precision
        if move <= max(ACCURACY, answer.uncertainty):
            # The moves still to come are a geometric series.
            rate = min(move / previous, 0.999) if previous else 0.9
            return answer._replace(uncertainty=(move + answer.uncertainty) / (1 - rate))
        previous = move
    raise Undecided("Reweighting did not settle.")


def exact_scad(S, lam, a, near):
    lam = lam / _unit_variances(S)
    return exact_reweighted(S, lambda x: np.clip((a * lam - x) / (a - 1), 0, lam), near)


def exact_mcp(S, lam, gamma, near):
    lam = lam / _unit_variances(S)
    return exact_reweighted(S, lambda x: np.maximum(lam - x / gamma, 0), near)


def exact_glasso(S, lam, near):
    return glasso(S, lam).solve(near).precision


def true_error(S, lam, fit):
    """A fit's relative error, and the exact answer's condition number, both at unit variances."""
    answer = glasso(S, lam).solve(fit.precision)
    return answer.error_of(fit.precision), answer.condition


def promised_error(condition):
    return 1e-3 if condition > 1e3 else 1e-4


def assert_solves(S, lam, fit):
    """Check all that is promised of a converged fit."""
    T = np.asarray(fit.precision)
    assert fit.converged
    assert np.array_equal(T, T.T)
    answer = glasso(S, lam).solve(T)
    assert answer.error_of(T) <= fit.error + answer.uncertainty
    assert answer.error_of(T) <= promised_error(answer.condition)


def optimality_violation(S, lam, T):
    """The largest violation of the l1 optimality conditions, for problems too large to polish."""
    T = np.asarray(T, float)
    slack, lam = np.linalg.inv(T) - S, lam * (1 - np.eye(len(S)))
    return np.where(T != 0, np.abs(slack - lam * np.sign(T)), np.abs(slack) - lam).max()
