import pytest

from branchbook import InputError
from branchbook.providers.backends.local.hub import HubModel, format_download_size
from branchbook.providers.backends.local.runtime import LocalBackend
from tests.support.workspace_fixtures import wait_until


def list_file_names(directory):
    return {path.name for path in directory.rglob("*") if path.is_file() and not path.name.endswith(".lock")}


def test_a_model_is_measured_then_downloaded_without_code_or_telemetry(hub, runtime, tmp_path):
    hub_model = runtime.look_up(" https://huggingface.co/acme/Tiny/tree/main ")
    assert hub_model == HubModel(repo="acme/Tiny", size=hub.size)

    hub.flowing.clear()
    download = runtime.download([hub_model, hub_model.copy_with(repo="other/tiny")])
    wait_until(lambda: download.received_bytes > 1_000_000)
    assert download.received_bytes < hub.size
    assert runtime.list_installed() == []
    assert runtime.download(download.requested) is download is runtime.last_download
    with pytest.raises(InputError, match="Another download"):
        runtime.download([hub_model])
    with pytest.raises(InputError, match="Another Branchbook"):
        LocalBackend(tmp_path / "home").download([hub_model]).wait()

    hub.flowing.set()
    assert [model.id for model in download.wait()] == ["tiny", "tiny-2"]
    assert (download.state, download.received_bytes) == ("done", 2 * hub.size)
    assert not {"modeling.py", "pytorch_model.bin"} & list_file_names(tmp_path)
    assert not [hub_request for hub_request in hub.seen if "telemetry" in hub_request[0] or "agent/" in hub_request[1]]

    hub.seen.clear()
    assert runtime.download([hub_model.copy_with(repo="ACME/tiny")]).wait() == download.models[:1]
    assert hub.seen == []

    for model in download.models:
        runtime.remove(model.id)
    assert list_file_names(tmp_path / "home") == set()


def test_a_cancelled_download_leaves_nothing_and_can_be_started_again(hub, runtime, tmp_path):
    requested = [HubModel(repo="acme/Tiny", size=hub.size)]
    hub.flowing.clear()
    download = runtime.download(requested)
    wait_until(lambda: download.received_bytes > 1_000_000)
    download.cancel()
    assert (download.state, download.wait()) == ("cancelled", [])
    assert list_file_names(tmp_path / "home") == set()

    hub.flowing.set()
    assert runtime.download(requested).wait() == runtime.list_installed() != []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "OWNER/NAME"),
        ("../../etc", "OWNER/NAME"),
        ("acme/absent", "no such model"),
        ("acme/gguf", r"has no tokenizer\.json and no \*\.safetensors"),
    ],
)
def test_a_name_that_cannot_be_used_is_refused_before_any_download(hub, runtime, name, message):
    with pytest.raises(InputError, match=message):
        runtime.look_up(name)


@pytest.mark.parametrize(
    ("repo", "size", "message"), [("acme/absent", 1, "no such model"), ("acme/Tiny", 10**18, "Free disk space")]
)
def test_a_failed_download_reports_its_cause(hub, runtime, repo, size, message):
    download = runtime.download([HubModel(repo=repo, size=size)])
    with pytest.raises(InputError, match=message):
        download.wait()
    assert (download.state, runtime.list_installed()) == ("failed", [])


def test_an_unreachable_hub_is_a_network_error(hub, runtime):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(InputError, match="Check your network"):
        runtime.look_up("acme/Tiny")


def test_sizes_are_formatted_in_decimal_units():
    assert [format_download_size(size) for size in (0, 998_556_709, 999_600_000)] == ["0 MB", "999 MB", "1.0 GB"]


@pytest.mark.parametrize("value", ["1500000000", "9" * 400, "2.5", "-1", "nan", "soon"])
def test_a_download_works_with_any_hub_timeout(hub, runtime, monkeypatch, value):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", value)
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", value)
    assert [model.id for model in runtime.download([HubModel(repo="acme/Tiny", size=hub.size)]).wait()] == ["tiny"]


def test_removal_deletes_only_the_downloaded_files(hub, runtime, tmp_path):
    hub_model = HubModel(repo="acme/Tiny", size=hub.size)
    runtime.download([hub_model]).wait()
    directory = tmp_path / "home/models/tiny"
    for path in ("adapter/weights.safetensors", "files/notes.json", "files/mine/config.json"):
        (directory / path).parent.mkdir(exist_ok=True)
        (directory / path).write_text("mine")
    runtime.remove("tiny")
    assert [model.id for model in runtime.download([hub_model]).wait()] == ["tiny-2"]
    assert list_file_names(directory) == {"weights.safetensors", "notes.json", "config.json"}
