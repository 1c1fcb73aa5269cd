"""A prompt set's options and answers reach the notebook from the command line and from Python."""

from branchbook.core.feedback import Check

TABLE = "Size,Gold,Label,__expected\n5 µm ± 2,tiny,small,icontains:µm\n".encode("cp1252")


def test_batch_command_takes_expected_column_and_encoding(cli, workspace):
    options = "--column", "size", "--expected-column", "label", "--encoding", "cp1252"
    notebook_id = cli.run_json("batch", "-", "-m", "chat/oak", *options, piped=TABLE)["notebook"]
    (cell,) = workspace.notebooks.get(notebook_id).active_branch
    assert (cell.text, cell.expected, cell.checks) == ("5 µm ± 2", "small", (Check(kind="contains", value="µm"),))


def test_batch_method_takes_expected_column_and_encoding(workspace, tmp_path):
    (path := tmp_path / "set.jsonl").write_text('{"prompt": "5 µm?", "label": ["small", "tiny"]}', "cp1252")
    results = workspace.experiments.batch(path, "chat/oak", expected_column="label", encoding="cp1252").run()
    (cell,) = workspace.notebooks.get(results.notebook).active_branch
    assert (cell.text, cell.expected, cell.alternatives) == ("5 µm?", "small", ("tiny",))
