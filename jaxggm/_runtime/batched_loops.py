"""Loops and branches for an accelerator, where each test waits for the host.

Under `vmap`, a plain loop runs every batch element until the slowest has ended, and a plain branch
runs both sides.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxggm._runtime.device import by_platform
from jaxggm._runtime.tracing import select_tree

COMPACTION_RATIO = 16  # all elements run together until only one in this many is unfinished
GROUP_RATIO = 32  # and then the stragglers run in groups that are this many times narrower


def unroll_steps[State](
    step: Callable[[State], State],
    length: int,
    should_continue: Callable[[State], Array] | None = None,
) -> Callable[[State], State]:
    """A loop body that takes one step on a CPU, and `length` on an accelerator.

    If steps past the end can do harm, pass the loop's `should_continue` to discard them.
    """
    step = jax.jit(step)  # one trace serves every platform

    def masked_step(_: Array, state: State) -> State:
        return (
            step(state)
            if should_continue is None
            else select_tree(should_continue(state), step(state), state)
        )

    return partial(by_platform, cpu=step, default=partial(lax.fori_loop, 0, length, masked_step))


@custom_vmap
def reduce_any_over_batch(flag: Array) -> Array:
    """The flag; under `vmap`, whether any element has it, so that a branch on it stays a branch."""
    return flag


@reduce_any_over_batch.def_vmap
def _reduce_any_batched(batch_size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return reduce_any_over_batch(flags.any()), False


def run_if_any[Tree](is_due: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute()` if it is due. Under `vmap`, it is skipped unless some element needs it."""
    return lax.cond(
        reduce_any_over_batch(is_due),
        lambda: select_tree(is_due, compute(), otherwise),
        lambda: otherwise,
    )


def run_compacting_loop[Inputs, State](
    should_continue: Callable[[Inputs, State], Array],
    step: Callable[[Inputs, State], State],
    inputs: Inputs,
    state: State,
) -> State:
    """`state = step(given, state)` while `more(given, state)`. Slow elements hold up no others."""

    def run_unbatched(inputs: Inputs, state: State) -> State:
        return lax.while_loop(partial(should_continue, inputs), partial(step, inputs), state)

    def run_batched(batch_size: int, batched: Any, inputs: Inputs, state: Any) -> tuple[Any, Any]:
        axes = jax.tree.map(lambda flag: 0 if flag else None, batched[0])
        over = partial(jax.vmap, in_axes=(axes, 0))
        state = jax.tree.map(
            lambda x, flag: x if flag else jnp.broadcast_to(x, (batch_size, *x.shape)),
            state,
            batched[1],
        )
        find_unfinished = partial(over(should_continue), inputs)

        def run_group(state: State) -> State:
            is_unfinished = find_unfinished(state)
            # A group is filled up with its first element, which then gives the same state again.
            group = jnp.flatnonzero(
                is_unfinished, size=-(-batch_size // GROUP_RATIO), fill_value=is_unfinished.argmax()
            )
            group_inputs = jax.tree.map(lambda x, flag: x[group] if flag else x, inputs, batched[0])
            done = over(run_unbatched)(group_inputs, jax.tree.map(lambda x: x[group], state))
            return jax.tree.map(lambda x, part: x.at[group].set(part), state, done)

        state = lax.while_loop(
            lambda state: find_unfinished(state).sum() > -(-batch_size // COMPACTION_RATIO),
            partial(
                over(lambda inputs, s: select_tree(should_continue(inputs, s), step(inputs, s), s)),
                inputs,
            ),
            state,
        )
        state = lax.while_loop(lambda state: find_unfinished(state).any(), run_group, state)
        return state, jax.tree.map(lambda _: True, state)

    loop = custom_vmap(run_unbatched)
    loop.def_vmap(run_batched)
    return loop(inputs, state)
