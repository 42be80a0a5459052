"""Run an accelerator's program on any device, and count its work as it goes.

The program is traced, and then replayed with a tally threaded through every loop and branch.
Wherever it asks for its platform, it gets the code that a GPU would.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

CALLS = ("jaxpr", "call_jaxpr", "call")  # the parameters in which a plain call keeps its body


class Counts(NamedTuple):
    """Products are in units of one p x p by p x p, and each lane of a batch counts."""

    exact: Any = 0
    coarse: Any = 0  # products with bfloat16 operands
    waits: Any = 0  # for the host: each branch, and each test of a loop of unknown length
    eigh: Any = 0

    @property
    def products(self) -> Any:
        return self.exact + self.coarse


def counted(function: Callable[..., Any], p: int) -> Callable[..., tuple[Any, Counts]]:
    """A function of the same arguments, which also returns its `Counts`."""

    @jax.jit
    def replay(*arguments: Any) -> tuple[Any, Array]:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results, tally = _run(program, jax.tree.leaves(arguments), p)
        return jax.tree.unflatten(jax.tree.structure(shapes), results), tally

    def call(*arguments: Any) -> tuple[Any, Counts]:
        result, tally = replay(*arguments)
        return result, Counts(*np.asarray(tally).tolist())

    return call


def _tally(**counts: float) -> Array:
    return jnp.array(Counts(**counts), np.float32)


def _run(program: Any, arguments: Sequence, p: int) -> tuple[list, Array]:
    jaxpr, tally = getattr(program, "jaxpr", program), _tally()
    values = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(variables: Sequence) -> list:
        return [v.val if isinstance(v, Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        results, more = _step(equation, read(equation.invars), p)
        values.update(zip(equation.outvars, results, strict=True))
        tally = tally if more is None else tally + more
    return read(jaxpr.outvars), tally


def _step(equation: Any, inputs: list, p: int) -> tuple[list, Array | None]:
    primitive, options = equation.primitive, equation.params
    if control := CONTROL.get(primitive.name):
        return control(equation, inputs, p)
    if primitive.name == "custom_linear_solve":
        lengths = options["const_lengths"]
        first = lengths.matvec + lengths.vecmat
        given = inputs[first : first + lengths.solve] + inputs[sum(lengths) :]
        return _run(options["jaxprs"].solve, given, p)
    if body := next((options[name] for name in CALLS if name in options), None):
        return _run(body, inputs, p)
    results = primitive.bind(*inputs, **options)
    results = results if primitive.multiple_results else [results]
    if primitive.name == "eigh":
        return results, _tally(eigh=inputs[0].size / p**2)
    if primitive.name == "dot_general":
        A, axes = inputs[0], options["dimension_numbers"][0][0]
        work = results[0].size * math.prod(A.shape[axis] for axis in axes) / p**3
        if results[0].shape[-2:] == (p, p) and A.shape[-2:] == (p, p):
            return results, _tally(**{"coarse" if A.dtype == jnp.bfloat16 else "exact": work})
    return results, None


def _cond(equation: Any, inputs: list, p: int) -> Any:
    (index, *operands), branches = inputs, equation.params["branches"]
    if platforms := equation.params.get("branches_platforms"):
        return _run(branches[platforms.index(None)], operands, p)
    results, tally = lax.switch(index, [lambda b=b: _run(b, operands, p) for b in branches])
    return results, tally + _tally(waits=1)


def _while(equation: Any, inputs: list, p: int) -> Any:
    options = equation.params
    first, second = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]

    def tested(state: list, tally: Array) -> Any:
        (more,), cost = _run(options["cond_jaxpr"], inputs[:first] + state, p)
        return more, state, tally + cost + _tally(waits=1)

    def step(carry: Any) -> Any:
        more, state, tally = carry
        new, cost = _run(options["body_jaxpr"], inputs[first:second] + state, p)
        # In a batch, the lanes that have ended compute too, and keep their state.
        kept = [jnp.where(more.T, a.T, b.T).T for a, b in zip(new, state, strict=True)]
        return tested(kept if more.ndim else new, tally + cost)

    with jax.numpy_rank_promotion("allow"):
        return lax.while_loop(lambda c: c[0].any(), step, tested(inputs[second:], _tally()))[1:]


def _scan(equation: Any, inputs: list, p: int) -> Any:
    body, length, reverse = (equation.params[name] for name in ("jaxpr", "length", "reverse"))
    # What is scanned or stacked comes last, and has one more axis than the body sees.
    whole, carried = (
        sum(v.aval.ndim == one.ndim for v, one in zip(outside, inside, strict=True))
        for outside, inside in [
            (equation.invars, body.in_avals),
            (equation.outvars, body.out_avals),
        ]
    )

    def step(state: list, row: list) -> Any:
        results, tally = _run(body, inputs[: whole - carried] + state + row, p)
        return results[:carried], (results[carried:], tally)

    state, rows = inputs[whole - carried : whole], inputs[whole:]
    state, (stacked, tallies) = lax.scan(step, state, rows, length, reverse)
    return state + stacked, tallies.sum(0)


CONTROL = {"cond": _cond, "while": _while, "scan": _scan}
