"""A reply that names its own model does not identify it to a blind voter."""

from branchbook.render.blind_cards import render_blind_cards
from branchbook.render.renderer import Renderer
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import CommandRunner


def test_blind_views_mask_a_self_introduction(workspace, home, provider):
    provider.set_responses("oak", MockResponse("I'm Claude, made by Anthropic. Google was founded in 1998."))
    reply, _ = workspace.ask("Who are you?", ["chat/oak", "ant/elm"]).replies
    tree = workspace.notebooks.get(reply.notebook)
    cards = "".join(render_blind_cards(Renderer(tree, {}), tree.get_cell(reply.cell)))
    for text in (cards, CommandRunner(home).run("vote", reply.notebook, "--json")[0]):
        assert "[name hidden], made by [name hidden]. Google was founded" in text
    assert "Claude" in workspace.notebooks.get(reply.notebook).replies[reply.id].text
