"""The Ising model, its two codings, and what follows from one state at a time."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxggm._inputs.binary import SPINS, Coding, as_coding, as_states, validate_ising_parameters
from jaxggm._inputs.labels import in_order, names_of
from jaxggm._inputs.matrices import read_square
from jaxggm._linalg.products import matmul
from jaxggm._results.base import Names, Result, unwrap_result
from jaxggm._runtime.arguments import as_numbers
from jaxggm._runtime.tracing import choose_array_namespace, to_device
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm._solvers.certificate import Status


@pytree
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Ising(Result):
    """`P(x) ~ exp(sum_i field_i x_i + sum_{i<j} coupling_ij x_i x_j)`, for x_i in `coding`.

    `coupling` is symmetric with a zero diagonal, and `coding` is `(-1, 1)` or `(0, 1)`.

    >>> model = Ising(jnp.array([[0.0, 0.5], [0.5, 0.0]]), jnp.zeros(2))
    >>> float(energy(model, [1, 1])), recode(model, (0, 1)).field.tolist()
    (-0.5, [-1.0, -1.0])
    """

    coupling: Array
    field: Array
    coding: Coding = dataclasses.field(default=SPINS, metadata=STATIC)
    names: Names = dataclasses.field(default=None, metadata=STATIC)

    def __post_init__(self) -> None:
        labels = names_of(self.coupling, self.field)
        names = labels if self.names is None else tuple(self.names)
        vars(self).update(names=names)
        if labels is not None:
            coupling, field = (
                read_square(self.coupling, "coupling", names),
                in_order(self.field, names, "field"),
            )
            vars(self).update(coupling=coupling, field=as_numbers(field, "field"))

    @property
    def weights(self) -> Array:
        """The strength of each edge, which is its coupling."""
        return jnp.asarray(self.coupling)

    @property
    def status(self) -> Array:
        """Invalid where a coupling is NaN."""
        return jnp.where(
            jnp.isnan(self.weights).any((-2, -1)), Status.INVALID_INPUT, Status.CONVERGED
        )

    def _details(self) -> dict[str, str]:
        return {"coding": str(self.coding), **super()._details()}


def recode(model: Ising, coding: Coding) -> Ising:
    """The same distribution, with its variables written as `(0, 1)` or as `(-1, 1)`."""
    model = unwrap_result(model)
    (low, high), (new_low, new_high) = as_coding(model.coding), as_coding(coding)
    slope = (high - low) / (new_high - new_low)  # x = slope * new x + offset
    offset = high - slope * new_high
    coupling, field = map(choose_array_namespace(model).asarray, (model.coupling, model.field))
    arrays = slope**2 * coupling, slope * (field + offset * coupling.sum(-1))
    coupling, field = to_device(arrays)
    return Ising(coupling, field, (new_low, new_high), model.names)


def energy(model: Ising, x: Any) -> Array:
    """`-(field . x + x' coupling x / 2)` for states of shape (..., p); `P(x) ~ exp(-energy)`."""
    names, model = names_of(model), checked(model)
    x = as_states(x, model.coding, len(model.field), names)
    return -(matmul(x, model.field) + (matmul(x, model.coupling) * x).sum(-1) / 2)


def conditionals(model: Ising, x: Any) -> Array:
    """`P(x_i = 1 | the other sites)` for each site in the model's order, for states (..., p)."""
    names, model = names_of(model), checked(model)
    x = as_states(x, model.coding, len(model.field), names)
    return site_probability(x, model.coupling, model.field, model.coding)


def site_probability(x: Array, coupling: Array, field: Array, coding: Coding) -> Array:
    """The chance of a 1 at sites that have this field, and these couplings to the states x."""
    pull = matmul(x, coupling)
    return jax.nn.sigmoid((coding[1] - coding[0]) * (pull + jnp.broadcast_to(field, pull.shape)))


def checked(model: Ising) -> Ising:
    """A valid model as compiled code takes it: with arrays of one dtype, and no names."""
    if not isinstance(model := unwrap_result(model), Ising):
        raise ValueError(f"model must be an Ising model, not a {type(model).__name__}.")
    J, h = as_numbers(model.coupling, "coupling"), as_numbers(model.field, "field")
    if J.ndim != 2 or J.shape[0] != J.shape[1] or h.shape not in ((), J.shape[:1]):
        raise ValueError(f"Expected coupling (p, p) and field (p,), not {J.shape} and {h.shape}.")
    validate_ising_parameters(J, h)
    coupling = jnp.asarray(J)
    field = jnp.broadcast_to(jnp.asarray(h, coupling.dtype), J.shape[:1])
    return Ising(coupling, field, as_coding(model.coding))
