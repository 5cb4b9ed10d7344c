"""A make-believe machine for the scripts in e2e, whose PATH holds only plain tools and stand-ins."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .paths import REPOSITORY

NOBODY = 65534
# What both macOS and Linux have. macOS's versions take no long options.
PLAIN_TOOLS = ["awk", "cat", "cp", "cut", "dirname", "env", "grep", "ln", "mkdir", "mktemp", "realpath", "rm", "sed"]
PLAIN_TOOLS += ["cmp", "sort"]
REFUSE_LONG_OPTIONS = 'for word; do case $word in --?*) echo "illegal option $word" >&2; exit 64;; esac; done'

# What each stand-in does, besides noting its call. These answers are all that the scripts read.
STAND_INS = {
    "cargo": 'case $1 in --version) echo "cargo 1.999.0";; esac',
    "cc": "",
    "docker": "case $1 in version) echo arm64;; esac",
    "git": "case $1 in grep) echo e2e/demo;; esac",
    "helm": "",
    "kind": "case $1 in version) echo 0.30.0;; esac",
    "kubectl": "case $* in *nodeInfo.architecture*) printf 'amd64\\narm64\\namd64\\n';; esac",
    "openssl": "",
    "python3": 'case $2 in venv) mkdir -p "$4/bin"; '
    'for name in pip python pytest ruff mypy; do ln -s "$0" "$4/bin/$name"; done;; esac',
}


@dataclass
class Outcome:
    status: int
    output: str
    # The stand-ins' command lines, in order.
    calls: list[str]

    def called(self, start: str) -> list[str]:
        return [call for call in self.calls if call.startswith(start)]

    def lines(self, start: str) -> str:
        return "\n".join(line for line in self.output.splitlines() if line.startswith(start))


class Machine:
    """Has every tool at first. ZABRA_TEST_BASH names the bash that runs the scripts, such as a build of 3.2."""

    def __init__(self, home: Path, system: str) -> None:
        self.home = home
        self.bin = home / "bin"
        self.clone = home / "a clone"
        self.bin.mkdir()
        shutil.copytree(REPOSITORY / "e2e", self.clone / "e2e", ignore=shutil.ignore_patterns("*.py", ".*", "__*"))
        shutil.copy(REPOSITORY / "Cargo.toml", self.clone)

        (self.bin / "bash").symlink_to(os.environ.get("ZABRA_TEST_BASH") or real("bash"))
        for name in PLAIN_TOOLS:
            # With this option, GNU's sed gives up its extensions.
            strict = "--posix" if name == "sed" and system == "Darwin" and is_gnu(name) else ""
            write_script(self.bin / name, f'{REFUSE_LONG_OPTIONS}\nexec {real(name)} {strict} "$@"')
        for name, script in STAND_INS.items():
            self.add(name, script)
        self.add("uname", f"case $1 in -s) echo {system};; -m) echo arm64;; esac")
        self.add("shasum" if system == "Darwin" else "sha256sum", "echo 0123456789abcdef -")
        self.add("cargo-deny")
        self.replace("e2e/support/fetch/cargo-deny", "echo cargo-deny")

    def add(self, name: str, script: str = "") -> None:
        self._stand_in(self.bin / name, script)

    def replace(self, path: str, script: str = "") -> None:
        """Puts a stand-in in the place of one of the repository's scripts."""
        self._stand_in(self.clone / path, script)

    def remove(self, *names: str) -> None:
        for name in names:
            (self.bin / name).unlink()

    def run(self, *command: str, **variables: str) -> Outcome:
        """Runs a script as someone who is not root."""
        if os.geteuid() != 0:
            return self._run(command, variables, None)
        for path in [self.home, *self.home.rglob("*")]:
            os.chown(path, NOBODY, NOBODY, follow_symlinks=False)
        return self._run(command, variables, NOBODY)

    def run_as_root(self, distribution: str, *command: str, **variables: str) -> Outcome:
        release = self.home / "os-release"
        release.write_text(f"ID={distribution}\n")
        script = f'{real("mount")} --bind "$0" /etc/os-release && exec "$@"'
        return self._run((real("unshare"), "--mount", "/bin/sh", "-c", script, str(release), *command), variables, None)

    def _run(self, command: tuple[str, ...], variables: dict[str, str], user: int | None) -> Outcome:
        calls = self.home / "calls"
        calls.unlink(missing_ok=True)
        done = subprocess.run(
            command,
            cwd=self.clone,
            env={"HOME": str(self.home), "PATH": str(self.bin)} | variables,
            user=user,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        print(done.stdout)
        return Outcome(done.returncode, done.stdout, calls.read_text().splitlines() if calls.exists() else [])

    def _stand_in(self, path: Path, script: str) -> None:
        write_script(path, f'printf "%s\\n" "${{0##*/}} $*" >>"$HOME/calls"\n{script}')


def real(name: str) -> str:
    path = shutil.which(name)
    assert path, f"{name} is not installed"
    return path


def is_gnu(name: str) -> bool:
    return b"GNU" in subprocess.run([name, "--version"], capture_output=True).stdout


def write_script(path: Path, script: str) -> None:
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
