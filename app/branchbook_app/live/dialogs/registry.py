"""Dialog functions by the `do` value of the message that opens them."""

from branchbook_app.live.dialog import DialogFunction
from branchbook_app.live.dialogs import (
    cells,
    compare,
    export,
    inspect_reply,
    lineup,
    notebook_settings,
    tools,
)

DIALOGS_BY_NAME: dict[str, DialogFunction] = {
    "add_models": lineup.render_add_models_dialog,
    "answer_tools": tools.render_tool_results_dialog,
    "ask_another": cells.render_ask_another_dialog,
    "compare": compare.render_compare_dialog,
    "context": notebook_settings.render_context_dialog,
    "edit": cells.render_edit_dialog,
    "hand_off": cells.render_handoff_dialog,
    "inspect": inspect_reply.render_inspect_dialog,
    "lane": lineup.render_lane_dialog,
    "lineups": lineup.render_saved_lineups_dialog,
    "mark": cells.render_mark_dialog,
    "merge": cells.render_merge_dialog,
    "note": cells.render_new_note_dialog,
    "rename": notebook_settings.render_rename_dialog,
    "share": export.render_share_dialog,
    "tools": tools.render_tools_dialog,
}
