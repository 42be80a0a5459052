"""Readers for the plainest arguments: arrays of numbers, single numbers, counts and choices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._runtime.device import require_memory
from jaxggm._runtime.tracing import Numbers, is_eager, is_traced


def as_numbers(x: Any, name: str) -> Numbers:
    """A floating-point array. JAX input stays on its device; host input keeps float64."""
    if isinstance(x, list | tuple) and is_traced(x):
        x = jnp.asarray(x)
    if not isinstance(x, Array):
        if np.ma.is_masked(x):
            raise ValueError(f"{name} has masked entries, for which there is no rule. Fill them.")
        try:
            x = np.asarray(dense(x, name))
            x = x.astype(float) if x.dtype == object and x.shape else x
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if x.dtype in (np.float32, np.float64):
        return x
    if x.dtype.kind not in "biuf" and x.dtype != jnp.bfloat16:
        raise ValueError(f"{name} must hold real numbers, but its dtype is {x.dtype}.")
    return x.astype(float)


def is_sparse(x: Any) -> bool:
    """Whether x is one of SciPy's sparse arrays, without the 0.1 s that importing them takes."""
    return type(x).__module__.startswith("scipy.sparse")


def dense(x: Any, name: str) -> Any:
    """A SciPy sparse array as a NumPy one; anything else as it is."""
    if not is_sparse(x):
        return x
    require_memory(8 * np.prod(x.shape, dtype=float), f"{name} as a dense array", "Use less of it.")
    return x.toarray()


def read_number(
    value: Any, name: str, low: float = -np.inf, high: float = np.inf, *, ends: bool = False
) -> Any:
    """A finite number between two bounds, or at one if `ends`. Traced, any other becomes NaN."""
    number = as_numbers(value, name)
    inside = (low <= number) & (number <= high) if ends else (low < number) & (number < high)
    if number.ndim == 0 and is_traced(number):
        return jnp.where(inside & jnp.isfinite(number), number, jnp.nan)
    if number.ndim or not (np.all(inside) and np.isfinite(np.asarray(number))):
        above, below = ("at least", "at most") if ends else ("above", "below")
        bounds = [
            f"{word} {end:g}" for word, end in ((above, low), (below, high)) if np.isfinite(end)
        ]
        rule = f", {' and '.join(bounds)}" if bounds else ""
        raise ValueError(f"{name} must be one finite number{rule}, not {value!r}.")
    return number


def read_count(value: Any, name: str, minimum: int = 1, *, may_be_traced: bool = False) -> Any:
    """A whole number of at least `minimum`. Most counts decide a shape, and so cannot be traced."""
    if is_traced(value):
        if may_be_traced:
            return value
        raise ValueError(f"{name} must be an integer, and cannot be traced.")
    whole = np.ndim(value) == 0 and (type(value) is int or np.asarray(value).dtype.kind in "iu")
    if not whole or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def read_key(key: Array | None) -> Array:
    """The given random key, or a fixed one, so that results repeat."""
    return jax.random.key(0) if key is None else key


def require_choice(name: str, value: Any, choices: Any) -> None:
    """Refuse an option that is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def validate_eager(operation_name: str, *inputs: object) -> None:
    """Raise `ValueError` if an operation that runs in Python is called under a transformation."""
    if not is_eager(inputs):
        raise ValueError(f"{operation_name} runs in Python: call it outside jit, vmap and grad.")


def validate_concrete(value: Any, message: str) -> None:
    """Raise `ValueError` with `message` if the value is traced."""
    if is_traced(value):
        raise ValueError(message)
