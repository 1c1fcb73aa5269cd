import os
from importlib.util import find_spec

import pytest

from tests.support.prerequisites import require_prerequisite

REMEDY = "Run `bash .ci/servers python3 run.py test tests/live`; see docs/testing.md."


@pytest.fixture(scope="session")
def model_directory():
    require_prerequisite(find_spec("mistralrs"), "the extra `local`", "Run the tests with `python3 run.py test`.")
    return require_prerequisite(os.environ.get("BRANCHBOOK_TEST_MODEL"), "SmolLM2-135M-Instruct", REMEDY)


@pytest.fixture(scope="session")
def server_urls():
    return {
        "ollama": require_prerequisite(os.environ.get("BRANCHBOOK_TEST_OLLAMA"), "an Ollama server", REMEDY),
        "llamacpp": require_prerequisite(os.environ.get("BRANCHBOOK_TEST_LLAMACPP"), "a llama.cpp server", REMEDY),
    }
