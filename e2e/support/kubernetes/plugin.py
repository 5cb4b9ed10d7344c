"""Running `kubectl zabra`, as kubectl finds it on the PATH."""

import functools
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..paths import E2E
from .kube import Json, Namespace

TIMEOUT = 300


@functools.cache
def plugin_directory() -> Path:
    """Builds the plugin as `e2e/test` builds the workspace's tests, so that the same features leave nothing to do."""
    build = ["cargo", "test", "--quiet", "--workspace", "--exclude=zabra-sim", "--test=command_line", "--no-run"]
    command = [*build, "--message-format=json-render-diagnostics"]
    messages = subprocess.run(command, cwd=E2E, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    programs = [Path(path) for line in messages if (path := json.loads(line).get("executable"))]
    return next(program.parent for program in programs if program.name == "kubectl-zabra")


@dataclass
class Plugin:
    namespace: Namespace
    # The commands run here, so this is where a restore saves the data that it replaces.
    directory: Path

    def start(self, *arguments: str | Path, **streams: Any) -> subprocess.Popen[str]:
        first, *rest = arguments
        command = [E2E / "cluster", "run", "kubectl", "zabra", first, "-n", self.namespace.name, *rest]
        environment = os.environ | {"PATH": f"{plugin_directory()}:{os.environ['PATH']}"}
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.directory, env=environment, text=True, **pipes | streams)

    def finish(self, process: subprocess.Popen[str], code: int = 0) -> tuple[str, str]:
        """Waits for this exit code, and returns standard output and standard error."""
        try:
            output, errors = process.communicate(timeout=TIMEOUT)
        finally:
            process.kill()
        assert process.returncode == code, f"exit code {process.returncode}:\n{output}{errors}"
        return output, errors

    def run(self, *arguments: str | Path, **streams: Any) -> str:
        return self.finish(self.start(*arguments, **streams))[0].strip()

    def json(self, *arguments: str | Path, code: int = 0) -> Json:
        result: Json = json.loads(self.finish(self.start(*arguments, "--json"), code)[0])
        return result

    def refusal(self, code: int, *arguments: str | Path, **streams: Any) -> str:
        """Returns the standard error of a command that must fail with this exit code."""
        return self.finish(self.start(*arguments, **streams), code)[1]
