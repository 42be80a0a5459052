"""The interface of every solver, and the one loop that runs it."""

from functools import partial
from typing import Any, Protocol

from jax import Array, lax

from jaxggm._runtime.batched_loops import run_compacting_loop
from jaxggm._solvers.certificate import StoppingCriteria

type LoopInputs[Input] = tuple[Input, StoppingCriteria, Array | None]


class Solver[Input, State, Output](Protocol):
    """An iteration whose whole state is an argument, so that it can run in segments."""

    @property
    def compacts_batch(self) -> bool:
        """Whether, under `vmap`, the loop continues with only the unfinished batch elements."""

    def init(self, problem: Input, guess: Any, criteria: StoppingCriteria) -> State:
        """Return the state at `guess`."""

    def step(
        self, problem: Input, state: State, criteria: StoppingCriteria, segment_end: Array | None
    ) -> State:
        """Take at least one step, and stop when the step count reaches `segment_end`."""

    def should_continue(self, state: State, criteria: StoppingCriteria) -> Array:
        """Return whether more steps are needed, are allowed, and may help."""

    def count_steps(self, state: State) -> Array:
        """Return the number of steps taken."""

    def get_result(self, state: State) -> Output:
        """Return the best iterate."""


def run_loop[Input, State, Output](
    solver: Solver[Input, State, Output],
    problem: Input,
    state: State,
    criteria: StoppingCriteria,
    segment_end: Array | None = None,
) -> State:
    """Step until the solver has finished, or its step count reaches `segment_end`."""

    def should_continue(inputs: LoopInputs[Input], state: State) -> Array:
        _, criteria, segment_end = inputs
        is_in_segment = segment_end is None or solver.count_steps(state) < segment_end
        return solver.should_continue(state, criteria) & is_in_segment

    def step(inputs: LoopInputs[Input], state: State) -> State:
        return solver.step(inputs[0], state, *inputs[1:])

    inputs = problem, criteria, segment_end
    if solver.compacts_batch:
        return run_compacting_loop(should_continue, step, inputs, state)
    return lax.while_loop(partial(should_continue, inputs), partial(step, inputs), state)
