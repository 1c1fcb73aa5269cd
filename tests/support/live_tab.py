"""A tab's view without a browser: it keeps the regions that it is sent, and operates their dialog."""

import json
import re
from html import unescape

from branchbook_app.live.actions import TabSession, handle_message
from branchbook_app.live.messages import parse_message
from branchbook_app.live.view import NotebookView
from tests.support.workspace_fixtures import wait_until

_SLOT = re.compile(r'<div data-slot="([^"]*)"></div>')


class LiveTab:
    def __init__(self, workspace, notebook_id, session=None):
        self.session = session or TabSession()
        self.view, self.regions, self.downloads = NotebookView(workspace, notebook_id), {}, []
        self._classes = {}
        self._apply_patch()

    def click(self, action, **arguments):
        handle_message(self.view, self.session, parse_message(json.dumps({"do": action, **arguments})))
        self._apply_patch()
        wait_until(lambda: self._apply_patch() or not (self.view.dialog and self.view.dialog.is_waiting))

    @property
    def tree(self):
        return self.view.create_renderer().tree

    def get_html(self, key):
        return _SLOT.sub(lambda slot: self.get_html(slot[1]), "".join(self.regions[key]))

    def render_page(self):
        """The whole page as a browser assembles it, with every cell drawn."""
        self.click("near", ids=list(self.tree.cells))
        while self.view.has_pending_cells:
            self._apply_patch()
        return self._assemble("notebook") + self._assemble("composer")

    def _assemble(self, key):
        content = _SLOT.sub(lambda slot: self._assemble(slot[1]), "".join(self.regions[key]))
        return f'<div class="{self._classes[key]}">{content}</div>'

    @property
    def dialog(self):
        return self.get_html(self.view.dialog.region_key) if self.view.dialog else ""

    def find_field(self, label):
        """The id of the first field that shows `label`."""
        fields = (key for key in self.regions if key.startswith("field:"))
        return next(key for key in fields if re.search(f'[>"]{re.escape(label)}[<"]', unescape(self.get_html(key))))

    def fill(self, label, text, enter=False):
        field = self.find_field(label)
        self.report({field: [text]}, field if enter else "")

    def select_option(self, label):
        field = self.find_field(label)
        [index] = re.findall(rf'value="(\d+)"[^>]*>(?:<span[^>]*>)?{re.escape(label)}<', unescape(self.get_html(field)))
        self.report({field: [index]})

    def press(self, label):
        self.report({}, re.search(rf'data-press="([^"]*)">(<b>)?{re.escape(label)}<', self.dialog)[1])

    def report(self, values, pressed=""):
        self.click("report", dialog=self.view.dialog.state.key, values=values, pressed=pressed)

    def _apply_patch(self):
        patch = self.view.build_patch() or {"regions": {}, "drop": []}
        for key, (css_class, length, changed) in patch["regions"].items():
            self._classes[key] = css_class
            blocks = dict(enumerate(self.regions.get(key, ()))) | dict(changed)
            self.regions[key] = [blocks[index] for index in range(length)]
        for key in patch["drop"]:
            self.regions.pop(key, None)
        self.downloads += filter(None, [patch.get("download")])
