"""Plain Streamlit apps, to measure ours beside."""

import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.workspace_fixtures import wait_until

EMPTY = 'import streamlit as st\nst.chat_input("Ask")\n'
ONE_DIALOG = """
import streamlit as st
@st.dialog("Edit")
def edit():
    with st.form("edit"):
        st.text_area("Prompt")
        st.form_submit_button("Send")
if st.button("Edit"):
    edit()
"""
# The long notebook as native widgets: a caption, the text and two buttons for each reply.
NATIVE_NOTEBOOK = """
import json, pathlib
import streamlit as st
for cell, texts in enumerate(json.loads((pathlib.Path(__file__).parent / "data.json").read_text())):
    st.write(f"Question {cell}")
    for lane, (column, text) in enumerate(zip(st.columns(len(texts)), texts)):
        column.caption("300 ms, 96 tok/s, $0.005")
        column.markdown(text)
        column.button("Continue from this", key=f"continue-{cell}-{lane}")
        column.button("Retry", key=f"retry-{cell}-{lane}")
"""
SETTINGS = {
    "server.address": "127.0.0.1",
    "server.headless": "true",
    "server.fileWatcherType": "none",
    "browser.gatherUsageStats": "false",
}


@contextmanager
def start_plain_streamlit(script, data=""):
    """Yield the process and its URL once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "app.py").write_text(script)
        Path(directory, "data.json").write_text(data)
        options = [f"--{name}={value}" for name, value in {**SETTINGS, "server.port": port}.items()]
        command = [sys.executable, "-m", "streamlit", "run", "app.py", *options]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(is_listening, 60)
                yield process, f"http://127.0.0.1:{port}"
            finally:
                process.kill()
