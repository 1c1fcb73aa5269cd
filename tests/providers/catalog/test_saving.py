from branchbook.core.system.files import open_output_file


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_output_file("~draft-of-costs.csv") as file:
        file.write(b"1")
    assert (tmp_path / "~draft-of-costs.csv").read_bytes() == b"1"
