"""Recursive transformation of every value in a notebook, so that no field is missed."""

from collections.abc import Callable
from functools import partial
from typing import Any

from branchbook.core.base_model import FrozenModel
from branchbook.core.tree import Tree


def transform_tree(tree: Tree, transform: Callable[[Any], Any]) -> Tree:
    """Apply `transform` to every string and `FrozenModel` in `tree`, innermost first."""
    groups = (tree.cells, tree.replies, tree.votes, tree.marks)
    visit = partial(transform_value, transform=transform)
    return Tree(visit(tree.notebook)).copy_with(None, *(map(visit, group.values()) for group in groups))


def transform_value(value: Any, transform: Callable[[Any], Any]) -> Any:
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, FrozenModel):
        fields = vars(value).items()
        changes = {name: new for name, old in fields if old and (new := transform_value(old, transform)) is not old}
        return transform(value.copy_with(**changes) if changes else value)
    if isinstance(value, tuple | list):
        return type(value)(transform_value(item, transform) for item in value)
    if isinstance(value, dict):
        return {transform_value(name, transform): transform_value(item, transform) for name, item in value.items()}
    return value
