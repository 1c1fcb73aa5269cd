"""A tree flattened into branches, so that every cell appears once and is reachable without JavaScript."""

from dataclasses import dataclass

from branchbook.core.notebook import Cell
from branchbook.core.tree import Tree


@dataclass(frozen=True)
class Branch:
    title: str
    # Its own cells, each with the count of prompts up to and including it.
    cells: list[tuple[int, Cell]]


def list_branches(tree: Tree) -> list[Branch]:
    """Return the active branch of `tree`, then each other branch from its fork."""
    active_ids = {cell.id for cell in tree.active_branch}
    branches: list[Branch] = []

    def sort_children(parent: str | None) -> list[Cell]:
        return sorted(tree.get_children(parent), key=lambda cell: cell.id not in active_ids)

    forks = [(cell, 0, "another start") for cell in sort_children(None)]
    # The list grows as forks are found.
    for first, prompt_count, origin in forks:
        cells, branch_number, children = [], len(branches) + 1, [first]
        while children:
            cell = children[0]
            prompt_count += cell.kind == "prompt"
            cells.append((prompt_count, cell))
            children = sort_children(cell.id)
            location = f"after prompt {prompt_count}" if prompt_count else "before the first prompt"
            forks += [(other, prompt_count, f"leaves branch {branch_number} {location}") for other in children[1:]]
        branches.append(Branch(f"Branch {branch_number}: {origin}" if branches else "Branch 1", cells))
    if len(branches) != 1:
        return branches
    is_prompt_set = all(cell.fresh for _, cell in branches[0].cells if cell.kind == "prompt")
    return [Branch("Prompts" if is_prompt_set else "Conversation", branches[0].cells)]


def label_prompts(tree: Tree) -> dict[str, str]:
    """Map each prompt's id to the number beside it on the page: "3" on the branch on view, and "3b2" on branch 2."""
    return {
        cell.id: str(prompt_number) if branch_number == 1 else f"{prompt_number}b{branch_number}"
        for branch_number, branch in enumerate(list_branches(tree), 1)
        for prompt_number, cell in branch.cells
        if cell.kind == "prompt"
    }
