"""Settings for every test under e2e."""

import os

import pytest

from support.commands import run
from support.paths import E2E

# The scripts that tests call then name a missing Debian package, where they would otherwise install it.
os.environ["ZABRA_NO_APT"] = "1"


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """On kind, skips each test that needs the lab, with its reason. pytest lists them at its end."""
    marked = [(item, marker) for item in items if (marker := item.get_closest_marker("lab"))]
    if marked and run(E2E / "cluster", "backend") == "kind":
        for item, marker in marked:
            item.add_marker(pytest.mark.skip(f"NOT RUN ON KIND: {item.name}: {marker.args[0]}"))
