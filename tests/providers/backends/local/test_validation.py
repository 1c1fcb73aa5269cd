"""Prompts to local models that cannot be started."""

import sys

import pytest

from branchbook import InputError
from branchbook.core.notebook import Notebook
from branchbook.runs.prompt import Prompt


@pytest.fixture(params=["local model my-model is not installed", "is missing", r"extra \[local\]"])
def cause(request, workspace, fake_model_directory, monkeypatch):
    model = workspace.local.add_folder(fake_model_directory)
    if "my-model" in request.param:
        workspace.local.remove(model.id)
    elif "missing" in request.param:
        fake_model_directory.rename(fake_model_directory.with_name("moved"))
    else:
        monkeypatch.setitem(sys.modules, "mistralrs", None)
    return request.param


def test_an_unavailable_model_rejects_the_prompt_before_any_request(workspace, provider, cause):
    with pytest.raises(InputError, match=cause) as error_info:
        workspace.ask("Hi", ["chat/oak", "local/my-model"])
    assert not provider.requests
    assert [check.problem for check in workspace.check("Hi", ["chat/oak", "local/my-model"])] == [
        None,
        str(error_info.value),
    ]


def test_switching_to_an_unavailable_model_is_rejected(workspace, cause):
    with pytest.raises(InputError, match=cause):
        workspace.composer.submit(Prompt("/model local/my-model", Notebook()))
