"""The chart as Helm renders it, with no cluster."""

import functools
import json
import shutil
from typing import Any

from .commands import run
from .paths import E2E, REPOSITORY

CHART = REPOSITORY / "charts/zabra-operator"


@functools.cache
def tool(name: str) -> str:
    """The path of helm or kubectl."""
    return shutil.which(name) or f"{run(E2E / 'cluster', 'tools', timeout=None)}/{name}"


def render(*arguments: str, values: dict[str, Any] | None = None) -> str:
    command = [tool("helm"), "template", "zabra-operator", str(CHART), "--kube-version=1.29.0", "--values=-"]
    return run(*command, *arguments, stdin=json.dumps(values or {}))
