"""Decisions about a table that also hold for its resamples.

A resampling function passes rows to a user's procedure, which calls this library again. The
decisions reach that inner call through a context, so that it does not make them again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import jax

from jaxggm._runtime.trees import STATIC, pytree


@pytree
@dataclass(frozen=True)
class Decisions:
    """What an inner call takes as given. The defaults leave every decision to that call.

    Attributes:
        serial: Whether the rows are a time series.
        kinds: The `DataSpec.kinds` of the original table.
        is_resample: Whether the rows come from a table that has been validated already.
        has_repeated_rows: Whether rows are drawn with replacement. Copies are then adjacent.
    """

    serial: bool | None = field(default=None, metadata=STATIC)
    kinds: tuple[str, ...] = field(default=(), metadata=STATIC)
    is_resample: bool = field(default=False, metadata=STATIC)
    has_repeated_rows: bool = field(default=False, metadata=STATIC)


_decisions: ContextVar[Decisions | None] = ContextVar("decisions", default=None)

# Part of the key of every `jit`, so that a user's jitted procedure is traced again under other
# decisions. Public functions reset it, since the library's own compiled code never reads them.
decisions_cache_key = jax.make_user_context(None)


def get_decisions() -> Decisions:
    """Return the decisions of the resampling run in progress, or the defaults."""
    return _decisions.get() or Decisions()


@contextmanager
def apply_decisions(decisions: Decisions) -> Iterator[None]:
    """Make `decisions` current for the duration of the context."""
    token = _decisions.set(decisions)
    try:
        with decisions_cache_key(decisions):
            yield
    finally:
        _decisions.reset(token)
