import pytest


@pytest.mark.parametrize(
    ("query", "is_found"),
    [
        ("users migrate", True),
        ("  TABLE   hello ", True),
        ('"a users" migrate', True),
        ("übersicht-q3.csv", True),
        ('"users migrate"', False),
        ("users orders", False),
        ("digest", False),
        ('"', False),
    ],
)
def test_search_matches_all_words_in_any_order(workspace, tmp_path, query, is_found):
    (tmp_path / "Übersicht-Q3.csv").write_text("a,b")
    notebook = workspace.ask("How do I migrate a users table?", "chat/oak").notebook
    workspace.ask("And this?", notebook=notebook, attach=[tmp_path / "Übersicht-Q3.csv"])
    workspace.ask("List the orders", "chat/oak")
    assert [item.id for item in workspace.notebooks.search(query)] == [notebook] * is_found
