from branchbook import Lane, Settings
from branchbook.experiments import formatting
from tests.support.workspace_fixtures import get_sent_messages

SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}
SETTINGS = Settings(system="Be terse", temperature=0.2, max_tokens=300, stop=("END",), seed=7, json_schema=SCHEMA)
TOOLS = [{"name": "weather"}]


def get_bodies(provider, model):
    """Request bodies without the model's name and earlier answers."""
    return [
        request.body
        | {"model": None, "messages": [message for message in get_sent_messages(request) if message[0] != "assistant"]}
        for request in provider.requests
        if request.model == model
    ]


def test_a_replay_sends_each_turn_the_originals_request(workspace, provider):
    notebook = workspace.ask("One", Lane(model="chat/oak", settings=SETTINGS), tools=TOOLS).notebook
    workspace.ask("Two", notebook=notebook, settings=Settings(temperature=0.9))
    results = workspace.experiments.replay(notebook, "chat/elm").run()
    assert get_bodies(provider, "elm") == get_bodies(provider, "oak")
    assert [body["temperature"] for body in get_bodies(provider, "elm")] == [0.2, 0.9]
    assert not any("differs" in note for note in formatting.list_notes(results))


def test_overrides_are_shown_in_the_quote_and_the_results(workspace, provider):
    notebook = workspace.ask("One", Lane(model="chat/oak", settings=SETTINGS)).notebook
    proposal = workspace.experiments.replay(notebook, "chat/elm", settings=Settings(temperature=0, system="Be kind"))
    note = (
        "chat/elm differs from the original: temperature 0 in place of 0.2; "
        "system prompt “Be kind” in place of “Be terse”."
    )
    assert note in proposal.quote.notes and note in formatting.list_notes(proposal.run())
    [body] = get_bodies(provider, "elm")
    assert (body["temperature"], body["seed"], body["messages"][0]) == (0, 7, ("system", "Be kind"))


def test_a_setting_that_the_new_model_rejects_is_reported(workspace):
    notebook = workspace.ask("One", "chat/oak", settings=Settings(seed=7)).notebook
    notes = formatting.list_notes(workspace.experiments.replay(notebook, "ant/elm").run())
    assert any(note.startswith("ant/elm") and "seed" in note.lower() for note in notes)


def test_through_chooses_whose_settings_are_inherited(workspace, provider):
    lanes = [Lane(model=f"chat/{model}", settings=Settings(system=model)) for model in ("oak", "yew")]
    turn = workspace.ask("One", lanes)
    proposal = workspace.experiments.replay(turn.notebook, "chat/elm")
    assert any("Other lanes had different settings: chat/yew" in note for note in proposal.quote.notes)
    proposal.run()
    workspace.experiments.replay(turn.notebook, "chat/elm", through=turn.replies[1].id).run()
    assert [body["messages"][0][1] for body in get_bodies(provider, "elm")] == ["oak", "yew"]


def test_a_system_prompt_that_changed_later_is_reproduced_and_changed_tools_are_reported(workspace, provider):
    notebook = workspace.ask("One", "chat/oak").notebook
    workspace.ask("Two", notebook=notebook, system="First")
    workspace.ask("Three", notebook=notebook, system="Second", tools=TOOLS)
    results = workspace.experiments.replay(notebook, "chat/elm").run()
    assert [body["messages"] for body in get_bodies(provider, "elm")] == [
        body["messages"] for body in get_bodies(provider, "oak")
    ]
    assert any("tools changed after 2 original turns" in note for note in formatting.list_notes(results))


def test_a_repeat_gives_a_new_lane_the_replys_request(workspace, provider):
    [reply] = workspace.ask("One", Lane(model="chat/oak", settings=SETTINGS), tools=TOOLS).replies
    workspace.experiments.repeat_reply(reply.id, 2, ["chat/elm"]).run()
    assert get_bodies(provider, "elm") == get_bodies(provider, "oak") * 2


def test_the_command_overrides_or_drops_inherited_settings(cli, provider):
    notebook = cli.run_json("ask", "One", "-m", "chat/oak", "--temperature", 0.2)["notebook"]
    cli.run("replay", notebook, "-m", "chat/elm", "--system", "Be kind")
    output, _ = cli.run("replay", notebook, "-m", "chat/elm", "--no-inherit-settings")
    overridden, dropped = get_bodies(provider, "elm")
    assert (overridden["temperature"], overridden["messages"][0]) == (0.2, ("system", "Be kind"))
    assert "temperature" not in dropped and "temperature none in place of 0.2" in output
