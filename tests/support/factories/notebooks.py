"""Large notebooks, written straight to the store."""

from decimal import Decimal

from branchbook import Lane, Reply
from branchbook.core.call import Timing
from branchbook.core.cost import Cost
from branchbook.core.messages import Text
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.usage import Usage


def create_long_notebook(workspace, cells, models, text=lambda n: f"Answer {n}", **fields):
    lanes = tuple(Lane(model=model) for model in models)
    notebook = Notebook(title=f"{cells} cells", lineup=lanes)
    all_cells, replies, last = [], [], {}
    for number in range(cells):
        parent = all_cells[-1].id if all_cells else None
        cell = Cell(notebook=notebook.id, parent=parent, parts=(Text(text=f"Question {number}"),), lanes=lanes)
        all_cells.append(cell)
        for lane in lanes:
            reply = Reply(
                notebook=notebook.id,
                cell=cell.id,
                lane=lane.id,
                follows=last.get(lane.id),
                model=lane.model,
                status="complete",
                parts=(Text(text=text(len(replies))),),
                usage=Usage(input_tokens=450 * number + 10, output_tokens=450),
                cost=Cost(usd=Decimal("0.005"), source="computed"),
                timing=Timing(ttft_ms=300, first_answer_ms=300, last_token_ms=5000, total_ms=5010),
                **fields,
            )
            last[lane.id] = reply.id
            replies.append(reply)
    workspace._store.save_notebook(notebook.copy_with(tip=all_cells[-1].id), all_cells, replies)
    return notebook.id
