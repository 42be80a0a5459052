"""Tests of a user's penalty, whose prox the certificate has to trust."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np

from jaxggm._runtime.arguments import read_count
from jaxggm._runtime.tracing import Numbers

SIZES = 10.0 ** np.arange(-3, 4)  # of the entries tried, since the strengths' units are unknown
STEPS = (0.1, 1.0, 7.0)
ROUNDING = 1e-9  # relative, in float64
NUDGE, SLOPE_ERROR = 1e-6, 1e-4  # a relative step of a difference, and what that may be off by
KINKS = 0.15  # the share of the differences that may straddle a kink

FAULTS = {
    "symmetry": "prox does not take a symmetric matrix to a symmetric one",
    "domain": "value is not finite at a result of prox",
    "convexity": "value is not convex",
    "match": "prox does not minimise |X - V|^2 / 2 + step * value(X)",
    "derivative": "the derivative of prox differs from its central differences",
    "special": "the derivative of prox is not finite at a multiple of the identity",
}


def check(penalty: Any, shape: Any) -> bool:
    """Test a penalty on random symmetric matrices, and return True if it passes.

    Args:
        penalty: A pytree with `value(T)` and `prox(V, step)`.
        shape: That of S: (p, p), (K, p, p), or p.

    Raises:
        ValueError: With every fault found: a prox that loses symmetry or does not match the value,
            a value that is not convex, or a wrong derivative in V or in the strengths.

    >>> from jaxggm.penalties import Signed
    >>> check(Signed(0.1, np.inf), (4, 4))
    True
    """
    shape = tuple(read_count(n, "shape") for n in ((shape,) * 2 if np.ndim(shape) == 0 else shape))
    if len(shape) not in (2, 3) or shape[-1] != shape[-2]:
        raise ValueError(f"shape must be (p, p) or (K, p, p), not {shape}.")
    require_penalty(penalty)
    rng = np.random.default_rng(0)
    found = list[str]()

    def draw(size: float) -> np.ndarray:
        A = rng.standard_normal(shape)
        return size * (A + A.mT)

    with jax.enable_x64(True), np.errstate(all="ignore"):
        penalty = jax.tree.map(lambda x: np.asarray(x, float) if _is_float(x) else x, penalty)
        value = jax.jit(lambda T: penalty.value(T))

        @jax.jit
        def along(V: Numbers, dV: Numbers, step: Any, t: Any) -> Any:
            return jax.jvp(partial(_moved_prox, penalty, V, dV, step), (t,), (1.0,))

        def prox(V: np.ndarray, step: float) -> np.ndarray:
            return np.asarray(along(V, V, step, 0.0)[0])

        for size, step in product(SIZES, STEPS):
            identity = np.broadcast_to(size * np.eye(shape[-1]), shape)
            V = draw(size) + rng.choice([0, 4]) * identity
            other = draw(size)
            found += _value_faults(value, prox, V, other, step)
            down, here, up = (np.asarray(along(V, other, step, t)) for t in (-NUDGE, 0.0, NUDGE))
            found += ["derivative"] * _is_wrong(here[1], (up[0] - down[0]) / (2 * NUDGE), V)
            found += ["special"] * (not np.isfinite(along(identity, other, step, 0.0)[1]).all())
    allowed = {"derivative": KINKS * len(SIZES) * len(STEPS)}
    if faults := [
        text for name, text in FAULTS.items() if found.count(name) > allowed.get(name, 0)
    ]:
        raise ValueError(f"{type(penalty).__name__} fails: {'; '.join(faults)}.")
    return True


def require_penalty(penalty: Any) -> None:
    """Refuse what is not a pytree with the two methods."""
    if not all(callable(getattr(penalty, method, None)) for method in ("value", "prox")):
        raise ValueError(
            f"A penalty needs the methods value(T) and prox(V, step); got {penalty!r}."
        )
    if jax.tree_util.all_leaves([penalty]):
        raise ValueError(
            f"A penalty must be a pytree. Make {type(penalty).__name__} a NamedTuple, or a "
            "dataclass decorated with jax.tree_util.register_dataclass."
        )


def _is_float(x: Any) -> bool:
    return np.asarray(x).dtype.kind == "f"


def _value_faults(
    penalty_value: Callable, prox: Callable, V: np.ndarray, other: np.ndarray, step: float
) -> Iterator[str]:
    def value(X: np.ndarray) -> float:
        return step * float(penalty_value(X))

    X = prox(V, step)
    if X.shape != V.shape or not np.abs(X - X.mT).max() <= ROUNDING * np.abs(V).max():
        yield "symmetry"
        return
    if not np.isfinite(here := value(X)):
        yield "domain"
        return
    rivals = [prox(V, step * factor) for factor in (0.5, 0.95, 1.05, 2)]
    rivals += [prox(V + share * other, step) for share in (0.01, -0.01, 1)]
    for Y in [*rivals, V, other, 0 * X, X + 0.01 * other, X - 0.01 * other]:
        there = value(Y)
        move = Y - X
        slack = ROUNDING * (abs(here) + abs(there) + (V**2).sum())
        if value(X + move / 2) > (here + there) / 2 + slack:
            yield "convexity"
        # No point on the way to Y may do better than X.
        for t in (1, 1e-3):
            if value(X + t * move) - here + t * ((t * move / 2 + X - V) * move).sum() < -t * slack:
                yield "match"


def _is_wrong(slope: Numbers, difference: Numbers, V: np.ndarray) -> bool:
    size = np.abs(difference).max() + np.abs(V).max()
    return not np.abs(slope - difference).max() <= SLOPE_ERROR * size


def _moved_prox(penalty: Any, V: Numbers, dV: Numbers, step: Any, t: Any) -> Any:
    """The prox when V and each finite strength move in proportion to t, each at its own rate."""
    leaves, tree = jax.tree.flatten(penalty)
    moved = (
        x + t * np.where(np.isfinite(x), x, 0) / (k + 2) if _is_float(x) else x
        for k, x in enumerate(leaves)
    )
    return jax.tree.unflatten(tree, moved).prox(V + t * dV, step)
