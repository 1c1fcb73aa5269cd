import subprocess
import sys

import pytest

from branchbook import InputError
from branchbook.providers.backends.local.runtime import LocalBackend


def test_a_new_home_has_no_models_and_is_not_written_to(runtime, tmp_path):
    assert runtime.list_installed() == []
    assert not (tmp_path / "home").exists()


def test_a_directory_is_registered_and_kept_after_removal(runtime, fake_model_directory, tmp_path):
    model = runtime.add_folder(fake_model_directory)
    assert (model.id, model.name, model.context_window, model.size) == ("my-model", "My Model", 512, 100)
    assert LocalBackend(tmp_path / "home").list_installed() == [model]
    runtime.remove(model.id)
    assert runtime.list_installed() == []
    assert len(list(fake_model_directory.iterdir())) == 3


@pytest.mark.parametrize("input_path", ['"{}"', "  {}/ \n", "'{}'", "{}/../My Model"])
def test_a_pasted_path_names_the_same_model(runtime, fake_model_directory, input_path):
    assert runtime.add_folder(fake_model_directory) == runtime.add_folder(input_path.format(fake_model_directory))
    assert len(runtime.list_installed()) == 1


@pytest.mark.parametrize("input_path", ["", "/no/such/directory", "~nobody-at-all/x", "a\0b"])
def test_a_bad_path_is_refused(runtime, input_path):
    with pytest.raises(InputError, match=r"no folder|cannot be added"):
        runtime.add_folder(input_path)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_missing_file_is_named(runtime, fake_model_directory, name):
    (fake_model_directory / name).unlink()
    with pytest.raises(InputError, match=f"has no .*{name.removeprefix('model')}"):
        runtime.add_folder(fake_model_directory)


@pytest.mark.parametrize(
    "config", ["", "[]", "{}", *(f'{{"max_position_embeddings": {value}}}' for value in ("null", "-1", "0", "1e999"))]
)
def test_a_config_without_a_window_is_refused(runtime, fake_model_directory, config):
    (fake_model_directory / "config.json").write_text(config)
    with pytest.raises(InputError, match="context window"):
        runtime.add_folder(fake_model_directory)
    assert runtime.list_installed() == []


def test_a_corrupt_record_is_repaired_by_adding_its_model_again(runtime, fake_model_directory, tmp_path):
    model = runtime.add_folder(fake_model_directory)
    (tmp_path / "home/models/my-model/branchbook.json").write_text("{")
    assert runtime.list_installed() == []
    assert runtime.add_folder(fake_model_directory) == model


@pytest.mark.parametrize("model_id", ["other", "..", ""])
def test_an_unknown_model_is_neither_loaded_nor_removed(runtime, fake_model_directory, model_id):
    model = runtime.add_folder(fake_model_directory)
    for action in (runtime.load_model, runtime.remove):
        with pytest.raises(InputError, match=r"not installed\. Choose one of my-model"):
            action(model_id)
    assert runtime.list_installed() == [model]


def test_a_load_error_is_reported_in_one_line(extra, runtime, fake_model_directory):
    with pytest.raises(InputError, match=r"^My Model cannot be loaded: [^\n]+ Check that [^\n]+$"):
        runtime.load_model(runtime.add_folder(fake_model_directory).id)


def test_a_missing_directory_is_reported(runtime, fake_model_directory):
    model = runtime.add_folder(fake_model_directory)
    fake_model_directory.rename(fake_model_directory.with_name("moved"))
    with pytest.raises(InputError, match="is missing"):
        runtime.load_model(model.id)


def test_a_missing_extra_names_the_remedy(runtime, fake_model_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "mistralrs", None)
    with pytest.raises(InputError, match=r"not installed.*\[local\]"):
        runtime.load_model(runtime.add_folder(fake_model_directory).id)


def test_the_parent_does_not_import_the_runtime_libraries():
    code = "import sys, branchbook.providers.backends.local.runtime;"
    code += "print({'mistralrs', 'huggingface_hub'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_user_directory_among_the_downloads_is_neither_changed_nor_removed(runtime, fake_model_directory, tmp_path):
    (tmp_path / "home/models").mkdir(parents=True)
    fake_model_directory = fake_model_directory.rename(tmp_path / "home/models/mine")
    model = runtime.add_folder(fake_model_directory)
    assert len(list(fake_model_directory.iterdir())) == 3
    runtime.remove(model.id)
    assert (runtime.list_installed(), len(list(fake_model_directory.iterdir()))) == ([], 3)
