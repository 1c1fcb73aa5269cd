"""The package's exports, and the attributes of `Workspace` that the app may use."""

import pytest

import branchbook
from branchbook.runs.dependencies import RunDependencies
from branchbook.runs.runner import Runner
from branchbook.store.store import Store


@pytest.mark.parametrize("name", branchbook.__all__)
def test_every_lazy_export_resolves(name):
    assert getattr(branchbook, name).__name__ == name


def test_no_public_attribute_exposes_the_store_or_the_runner(workspace):
    services = {name: getattr(workspace, name) for name in dir(workspace) if not name.startswith("_")}
    assert services.keys() >= {"notebooks", "costs", "reviews"}
    attributes = services | {
        f"{service_name}.{name}": value
        for service_name, service in services.items()
        for name, value in getattr(service, "__dict__", {}).items()
        if not name.startswith("_")
    }
    assert [name for name, value in attributes.items() if isinstance(value, Store | Runner | RunDependencies)] == []
