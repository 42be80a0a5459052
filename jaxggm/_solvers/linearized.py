"""The linear system behind every derivative and every estimate of a distance.

A minimum of f + P satisfies `Z = prox(Z - t grad f(Z), t)` for every t > 0. Write J for the prox's
Jacobian and H for the Hessian of f. If something moves the right side by b, then Z moves by X, with

    X - J(X - t H(X)) = b.

Conjugate gradients solve this with a few arrays the size of Z.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.products import epsilon, inner
from jaxggm._runtime.batched_loops import run_if_any, unroll_steps

Linear = Callable[[Array], Array]

MAX_STEPS = 5000
UNROLLED_STEPS = 3  # steps for each test; an easy problem needs about ten
TOL = {"float32": 1e-5, "float64": 1e-10}  # the relative residual at which to stop


class _ConjugateGradientState(NamedTuple):
    y: Array
    residual: Array
    direction: Array
    energy: Array
    convex: Array  # whether every direction so far curved upwards
    steps: Array


class System(NamedTuple):
    """J, H and t, with an approximation to the inverse of H."""

    J: Linear
    H: Linear
    H_inverse: Linear
    t: Array | float

    def solve(self, b: Array, solvable: Array) -> Array:
        """X, as a transposable function of b; NaN unless `solvable`, or if the iteration fails."""
        J, H, _, t = self

        def checked(b: Array) -> Array:
            y, solved, _ = self.iterate(b, jnp.where(solvable, MAX_STEPS, 0))
            return jnp.where(solvable & solved, y, jnp.nan)

        def forward(_: Linear, b: Array) -> Array:
            rest = b - J(b)  # starting from here avoids cancellation when J is a projector
            y = checked((b + rest) / t - H(rest))
            return rest + J(y) + 0 * y  # J would mask the NaN of a failure

        def backward(_: Linear, b: Array) -> Array:
            return jnp.where((b == 0).all(), 0, checked(b / t))

        return lax.custom_linear_solve(lambda X: X - J(X - t * H(X)), b, forward, backward)

    def solve_projected(self, b: Array, solvable: Array, shortcut: Callable[..., Any]) -> Array:
        """`solve`, for a J that is a projection which keeps b. It is then a symmetric system.

        `shortcut(G)` gives the X in the range of J with `J H(X) = G`, and whether it did.
        """
        J, H, _, t = self

        def forward(_: Linear, b: Array) -> Array:
            kept = J(b)
            X, found = shortcut(kept / t)

            def slowly() -> Array:
                y, solved, _ = self.iterate(kept / t, MAX_STEPS)
                return jnp.where(solved, J(y), jnp.nan)

            return jnp.where(solvable, b - kept + run_if_any(solvable & ~found, slowly, X), jnp.nan)

        def backward(_: Linear, b: Array) -> Array:
            return jnp.where((b == 0).all(), 0, forward(_, b))

        return lax.custom_linear_solve(lambda X: X - J(X - t * H(J(X))), b, forward, backward)

    def _apply(self, y: Array) -> tuple[Array, Array]:
        Jy = self.J(y)
        return (y - Jy) / self.t + self.H(Jy), Jy

    def _precondition(self, r: Array) -> tuple[Array, Array]:
        """An exact inverse makes the eigenvalues at least 1, so the energy bounds the error."""
        Jr = self.J(r)
        z = self.H_inverse(Jr) + self.t * (r - Jr)
        return z, inner(Jr, z)

    def iterate(self, b: Array, limit: Array | int) -> tuple[Array, Array, Array]:
        """Solve `(I - J) y / t + H J y = b`, which is self-adjoint in the product `<a, J b>`.

        Also returns whether that succeeded within `limit` steps, and whether H seemed definite.
        """
        J = self.J
        t = self.t
        scale = jnp.maximum(jnp.abs(b).max(), jnp.finfo(b.dtype).tiny)  # keeps squares in range
        b = b / scale
        # The part of b that J annihilates is solved first, or its rounding would swamp the rest.
        y = b - J(b)
        y = t * jnp.where(jnp.abs(J(y)) < 100 * epsilon(b), y, 0)
        residual = b - self._apply(y)[0]
        direction, first = self._precondition(residual)

        def step(s: _ConjugateGradientState) -> _ConjugateGradientState:
            image, weighted = self._apply(s.direction)
            length = s.energy / inner(weighted, image)
            y = s.y + length * s.direction
            residual = s.residual - length * image
            z, energy = self._precondition(residual)
            direction = z + energy / s.energy * s.direction
            return _ConjugateGradientState(
                y, residual, direction, energy, s.convex & (length > 0), s.steps + 1
            )

        target = TOL[b.dtype.name] ** 2 * jnp.abs(first)

        def more(s: _ConjugateGradientState) -> Array:
            return (s.energy > target) & (s.steps < limit)

        y, residual, _, energy, convex, _ = lax.while_loop(
            more,
            unroll_steps(step, UNROLLED_STEPS, more),
            _ConjugateGradientState(
                y, residual, direction, first, first == first, jnp.zeros_like(first, jnp.int32)
            ),
        )
        # The iteration cannot see the null space of J, where the operator is I / t. Rounding adds
        # about eps times the condition number, which the fit's certificate has bounded.
        return scale * (y + t * (residual - J(residual))), jnp.abs(energy) <= target, convex
