"""The contents of the built wheel."""

import subprocess
import sys
import zipfile

from tests.support import ROOT


def test_the_wheel_holds_the_code_the_data_the_page_assets_and_the_theme(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packaged = {name for name in archive.namelist() if ".dist-info/" not in name}
        theme = archive.read("branchbook_app/server/streamlit.toml")

    sources = {
        path.relative_to(ROOT / root).as_posix()
        for root in ("engine", "app", "data")
        for path in (ROOT / root).glob("branchbook*/**/*")
        if path.is_file() and path.suffix != ".pyc" and not path.name.startswith(".")
    }
    assert packaged == sources | {"branchbook_app/server/streamlit.toml"}
    assert {
        "branchbook_data/providers.toml",
        "branchbook_app/components/page.css",
        "branchbook_app/live/live.js",
    } <= packaged
    assert theme == (ROOT / ".streamlit" / "config.toml").read_bytes()
