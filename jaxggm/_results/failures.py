"""The one table from a failed status to its error."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from jaxggm._results.base import ConvergenceError
from jaxggm._solvers.certificate import Status, StoppingCriteria


class FailureMessage(NamedTuple):
    """The error of a status. `default_cause` is that of a Gaussian fit."""

    error_type: type[Exception]
    template: str
    default_cause: str


FAILURE_MESSAGES = {
    Status.NOT_CONVERGED: FailureMessage(
        ConvergenceError,
        "{subject} did not converge: the error is {error:.1e} after {steps} steps, and tol is "
        "{tol:.1e}. {cause} To continue, {options}{suggestion}.{strict_hint}",
        "It stalled: it is too ill-conditioned for that tol, or its solution does not exist.",
    ),
    Status.NO_SOLUTION: FailureMessage(
        ConvergenceError,
        "{subject} does not exist: {cause} To get one, {suggestion}.",
        "no solution exists where S is indefinite, or singular to within its rounding, in a "
        "direction that the penalty leaves too free.",
    ),
    Status.INVALID_INPUT: FailureMessage(
        ValueError,
        "{cause}",
        "The penalty's prox must take a symmetric matrix to the symmetric X that minimises "
        "|X - V|^2 / 2 + step * value(X), but does not. Applying the proxes of two penalties in "
        "turn is not always the prox of their sum. jaxggm.penalties.check names the fault.",
    ),
}
FLOAT64_OPTION = "use float64 (jax.config.update('jax_enable_x64', True), and float64 input)"


class FailureContext(NamedTuple):
    """What an estimator adds to a message, so that it names only arguments that it accepts.

    Attributes:
        suggestion: How to make the problem easier, as an imperative clause.
        subject: What failed.
        causes: Those that replace a status's `default_cause`.
        parameters: Which of "tol", "max_steps" and "strict" the estimator accepts.
    """

    suggestion: str
    subject: str = "The fit"
    causes: Mapping[Status, str] = MappingProxyType({})
    parameters: tuple[str, ...] = ("tol", "max_steps", "strict")


def make_failure_error(
    status: int, error: float, steps: int, criteria: StoppingCriteria, context: FailureContext
) -> Exception:
    """Return the exception for one fit that ended with this status, error bound and step count."""
    message = FAILURE_MESSAGES[Status(status)]
    cause = context.causes.get(Status(status), message.default_cause)
    options = []
    if status == Status.NOT_CONVERGED and steps >= criteria.max_steps:
        cause = "It reached its limit on steps."
        options += ["raise max_steps"] * ("max_steps" in context.parameters)
    if error < 1:
        options += ["loosen tol"] * ("tol" in context.parameters)
        options += [FLOAT64_OPTION] * (criteria.tol.dtype == np.float32)
    text = message.template.format(
        subject=context.subject,
        error=error,
        steps=steps,
        tol=float(criteria.tol),
        cause=cause,
        options="".join(f"{option}, or " for option in options),
        suggestion=context.suggestion,
        strict_hint=" strict=False returns the best iterate." * ("strict" in context.parameters),
    )
    return message.error_type(text)
