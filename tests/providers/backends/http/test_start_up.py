import subprocess
import sys


def test_opening_a_workspace_loads_no_library_that_only_some_commands_need(tmp_path):
    script = "import sys, branchbook; branchbook.Workspace(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()
    assert "httpx" in loaded
    assert not {"pandas", "numpy", "plotly", "streamlit", "genai_prices"} & set(loaded)


def test_a_command_does_not_load_the_libraries_of_the_httpx_command_line(cli):
    _, stderr = cli.run("ask", "Hi", "-m", "chat/oak", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "httpx" in imported
    assert not {"rich", "pygments"} & imported
