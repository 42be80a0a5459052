"""Pytrees whose class is part of their structure.

Two `register_dataclass` classes with the same fields have equal tree structures, so `jit` may run
the code that it compiled for one on the other.
"""

from dataclasses import fields
from typing import Any

import jax
from jax.tree_util import GetAttrKey, register_pytree_with_keys

STATIC = {"static": True}  # marks a dataclass field as part of a pytree's structure, not a leaf


def pytree[Class: type](cls: Class) -> Class:
    """Register a dataclass as a pytree that no other class can be mistaken for."""
    leaves = tuple(f.name for f in fields(cls) if f.metadata != STATIC)
    static = tuple(f.name for f in fields(cls) if f.metadata == STATIC)

    def flatten(node: Any) -> tuple[list, tuple]:
        values = vars(node)
        return [values[name] for name in leaves], tuple(values[name] for name in static)

    def flatten_with_keys(node: Any) -> tuple[list, tuple]:
        children, structure = flatten(node)
        return list(zip(map(GetAttrKey, leaves), children, strict=True)), structure

    def unflatten(structure: tuple, children: Any) -> Any:
        node: Any = object.__new__(cls)
        vars(node).update(zip(leaves + static, (*children, *structure), strict=True))
        return node

    register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def list_node_classes(*trees: object) -> tuple[type, ...]:
    """The class of every node. As a static argument, it keeps users' dataclasses apart."""
    classes: list[type] = []

    def note(node: Any) -> bool:
        classes.append(type(node))
        return False

    jax.tree.leaves(trees, is_leaf=note)
    return tuple(cls for cls in classes if jax.tree_util.is_tree_node(cls))
