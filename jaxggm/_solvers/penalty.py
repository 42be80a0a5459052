"""What the solvers ask of a penalty, and the extra structure that they can use."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxggm._linalg.products import epsilon, inner, on_diagonal, symmetrize
from jaxggm._linalg.proxes import scale_strength
from jaxggm._runtime.trees import STATIC, pytree

PROX_ROUNDING = 100  # epsilons of asymmetry, as a prox made of a decomposition may have
PROBE_FACTORS = (0.03, -0.03, 0.003, -0.003)  # relative moves by which a prox is tested


class Penalty(Protocol):
    """A convex penalty P: a pytree with these two methods, on arrays shaped like S."""

    def value(self, T: Array) -> Array:
        """P(T), which is `inf` where a hard constraint is broken."""

    def prox(self, V: Array, step: ArrayLike) -> Array:
        """The X that minimises `|X - V|^2 / 2 + step * P(X)`."""


def symmetric_strength(strength: Array) -> Array:
    """A scalar, or the symmetric part of a matrix."""
    return symmetrize(strength) if strength.ndim else strength


def weighted_sum(strength: Array, size: Array) -> Array:
    """`sum(strength * size)`, in which an infinite strength costs nothing at size zero."""
    return jnp.where(size == 0, 0, scale_strength(*jnp.broadcast_arrays(strength, size))).sum()


@dataclass(frozen=True)
class Entrywise(ABC):
    """A penalty that is a sum over the positions ij, of a function of the K values there.

    Its strengths, the leaves, are scalars or (p, p) matrices. This structure allows a separate
    scale for each variable, exact screening and the column sweeps.
    """

    penalize_diagonal: bool = field(default=False, kw_only=True, metadata=STATIC)

    squared: ClassVar[tuple[str, ...]] = ()  # the strengths whose term is quadratic in T
    always_on_diagonal: ClassVar[tuple[str, ...]] = ()
    on_positive: ClassVar[int] = 0  # the strength that a positive diagonal cannot escape
    piecewise_linear: ClassVar[bool] = False  # in each entry, so that the prox's slope is 0 or 1

    @abstractmethod
    def sizes(self, T: Array) -> tuple[Array, ...]:
        """What each strength multiplies at each position, for T of shape (K, ., .)."""

    @abstractmethod
    def shrink(self, V: Array, *cuts: Array) -> Array:
        """The prox for V of shape (K, ., .), given each strength times the step."""

    @property
    def linear_on_diagonal(self) -> bool:
        """Whether a positive diagonal entry costs exactly `diagonal_slope()` times its value."""
        return not (self.penalize_diagonal or self.always_on_diagonal)

    def diagonal_slope(self) -> ArrayLike:
        """That slope, as a scalar or with shape (1, p)."""
        return 0.0

    def strengths(self) -> dict[str, Array]:
        """The strengths by name, as they were given."""
        return {f.name: getattr(self, f.name) for f in fields(self) if not f.metadata}

    def _matrices(self, like: Array) -> dict[str, Array]:
        free = jnp.zeros((1, 1), bool) if self.penalize_diagonal else on_diagonal(like)
        return {
            name: jnp.where(free & (name not in self.always_on_diagonal), 0, jnp.asarray(strength))
            for name, strength in self.strengths().items()
        }

    def value(self, T: Array) -> Array:
        """P(T), for T of shape (p, p) or (K, p, p)."""
        T = jnp.asarray(T).reshape(-1, *jnp.shape(T)[-2:])
        terms = zip(self._matrices(T[0]).values(), self.sizes(T), strict=True)
        return jnp.stack([weighted_sum(*term) for term in terms]).sum()

    def prox(self, V: Array, step: ArrayLike) -> Array:
        """The prox of `step * P`, where the step may differ from position to position."""
        stack = jnp.asarray(V).reshape(-1, *jnp.shape(V)[-2:])
        cuts = (scale_strength(lam, step) for lam in self._matrices(stack[0]).values())
        return self.shrink(stack, *cuts).reshape(jnp.shape(V))

    def in_units(self, units: Array) -> Self:
        """The same penalty as a function of `T * units`, with every strength a full matrix."""
        strengths: dict[str, Any] = {
            name: lam / units / units if name in self.squared else lam / units
            for name, lam in jax.tree.map(symmetric_strength, self)._matrices(units).items()
        }
        return replace(self, penalize_diagonal=True, **strengths)


@pytree
@dataclass(frozen=True)
class OnSupport:
    """The constraint that only the entries in a mask are non-zero."""

    free: Any

    def prox(self, V: Array, step: ArrayLike) -> Array:
        """The projection."""
        return jnp.where(self.free, V, 0)


@pytree
@dataclass(frozen=True)
class Scaled:
    """Any penalty as a function of `T * unit`, on the stack of classes that the solvers hold."""

    penalty: Penalty
    unit: Array
    shape: tuple[int, ...] = field(metadata=STATIC)
    classes: tuple[type, ...] = field(metadata=STATIC)  # `classes_of(penalty)`
    scales_each_variable: ClassVar = False

    def value(self, T: Array) -> Array:
        """P(T / unit)."""
        return self.penalty.value(T.reshape(self.shape) / self.unit)

    def prox(self, V: Array, step: ArrayLike) -> Array:
        """The prox of `value`."""
        return symmetrize(self._given_prox(V, step))

    def keeps_symmetry(self, V: Array, step: ArrayLike) -> Array:
        """Whether the prox is symmetric at V. If not, its symmetric part is no prox of P."""
        X = self._given_prox(V, step)
        return ~(jnp.abs(X - X.mT).max() > PROX_ROUNDING * epsilon(V) * jnp.abs(V).max())

    def matches_value(self, V: Array, step: ArrayLike) -> Array:
        """Whether no nearby point beats the prox at V, by the objective that `value` defines.

        The certificate assumes that the prox is exact, which composing two proxes may not be. The
        points tried scale the whole of the prox, or its off-diagonal part, so they keep its zeros.
        """
        X = self.prox(V, step)
        value = step * self.value(X)

        def is_better(probe: tuple[Array, Array]) -> Array:
            factor, scales_diagonal = probe
            move = jnp.where(on_diagonal(X) & ~scales_diagonal, 0, factor * X)
            change = step * self.value(X + move) - value + inner(move, move / 2 + X - V)
            rounding = jnp.abs(value) + inner(jnp.abs(move), jnp.abs(V))
            return change < -PROX_ROUNDING * epsilon(V) * rounding

        factors = jnp.array(PROBE_FACTORS * 2, V.dtype)
        probes = factors, jnp.arange(len(factors)) < len(PROBE_FACTORS)
        return ~lax.map(is_better, probes).any()

    def _given_prox(self, V: Array, step: ArrayLike) -> Array:
        X = self.penalty.prox(V.reshape(self.shape) / self.unit, step / self.unit**2)
        return self.unit * X.reshape(V.shape).astype(V.dtype)
