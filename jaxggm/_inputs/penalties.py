"""Reading a penalty, ours or a user's, into the problem that the solvers take."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxggm._inputs.labels import in_order, names_of
from jaxggm._inputs.matrices import Matrix, read_square
from jaxggm._runtime.arguments import as_numbers, require_choice
from jaxggm._runtime.tracing import cast_like, is_traced
from jaxggm._runtime.trees import list_node_classes
from jaxggm._solvers.checks import require_penalty
from jaxggm._solvers.penalty import Entrywise, Scaled
from jaxggm._solvers.problem import Problem
from jaxggm.penalties import BUILT_IN, Block, Chain, Fused, Group, Slope

JOINT_PENALTIES: dict[str, Any] = {"fused": Fused, "chain": Chain, "group": Group}


def read_problem(matrix: Matrix, penalty: Any, class_weights: Any = None) -> Problem:
    """The problem for one matrix or a stack of them."""
    stack = matrix.S.reshape(-1, *matrix.S.shape[-2:])
    return Problem(stack, matrix.class_weights(class_weights), _read_penalty(penalty, matrix))


def joint_penalty(name: str, lam1: Any, lam2: Any) -> Entrywise:
    """The joint penalty of this name."""
    require_choice("penalty", name, JOINT_PENALTIES)
    return JOINT_PENALTIES[name](lam1, lam2)


def _read_penalty(penalty: Any, matrix: Matrix) -> Any:
    S = matrix.S
    if isinstance(penalty, Entrywise) and type(penalty) in BUILT_IN:
        read: Any = {name: matrix.strength(lam, name) for name, lam in penalty.strengths().items()}
        return replace(penalty, **read)
    require_penalty(penalty)

    def in_dtype(leaf: Any) -> Any:
        if np.shape(leaf) == S.shape[-2:] and names_of(leaf):
            leaf = read_square(leaf, "The penalty's matrix", matrix.names)
        leaf = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
        return cast_like(leaf, S) if leaf.dtype.kind == "f" else leaf

    penalty = _read_block(penalty, matrix) if type(penalty) is Block else penalty
    penalty = _read_slope(penalty, matrix) if type(penalty) is Slope else penalty
    return Scaled(
        jax.tree.map(in_dtype, penalty), S.dtype.type(1), S.shape, list_node_classes(penalty)
    )


def _read_block(penalty: Block, matrix: Matrix) -> Block:
    groups = as_numbers(in_order(penalty.groups, matrix.names, "groups"), "groups")
    lam, p = as_numbers(penalty.lam, "lam"), matrix.S.shape[-1]
    count = len(lam) if lam.ndim else p
    if lam.shape not in ((), (count, count)):
        raise ValueError(f"lam must be a scalar or a square matrix, but has shape {lam.shape}.")
    if groups.shape != (p,) or not (is_traced(groups) or np.isin(groups, range(count)).all()):
        raise ValueError(
            f"groups must give each of {p} variables an integer from 0 to {count - 1}."
        )
    return Block(lam, groups, matrix.strength(penalty.within, "within"))


def _read_slope(penalty: Slope, matrix: Matrix) -> Slope:
    lams, p = as_numbers(penalty.lams, "lams"), matrix.S.shape[-1]
    if lams.shape != (pairs := p * (p - 1) // 2,):
        raise ValueError(
            f"lams must have one entry for each of {pairs} pairs, not shape {lams.shape}."
        )
    return Slope(lams)
