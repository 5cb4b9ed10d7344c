"""Checks that every crate in the two binaries may be shipped. With --notices, prints their licence texts."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

ALLOWED = {
    "0BSD",
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Zlib",
}
# The MPL binds only these crates' own files, which we use unchanged.
EXCEPTIONS = {"imbl": "MPL-2.0+", "imbl-sized-chunks": "MPL-2.0+"}
TARGETS = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"]


def is_satisfied(expression: str, allowed: set[str]) -> bool:
    """Reads an SPDX expression, or the older form with slashes."""
    while inner := re.search(r"\(([^()]*)\)", expression):
        stand_in = min(allowed) if is_satisfied(inner[1], allowed) else "refused"
        expression = expression.replace(inner[0], stand_in)
    choices = re.split(" OR |/", expression)
    return any(all(name.strip() in allowed for name in choice.split(" AND ")) for choice in choices)


def cargo(*arguments: str) -> str:
    root = Path(__file__).resolve().parent.parent
    return subprocess.run(
        ["cargo", *arguments, "--locked"], cwd=root, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def shipped() -> list[dict[str, Any]]:
    packages = ["--package=zabra", "--package=zabra-operator"]
    tree = cargo("tree", "--edges=normal,build", "--prefix=none", *packages, *(f"--target={name}" for name in TARGETS))
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = cargo("metadata", "--format-version=1", *(f"--filter-platform={name}" for name in TARGETS))
    return [crate for crate in json.loads(metadata)["packages"] if (crate["name"], f"v{crate['version']}") in used]


def may_ship(name: str, licence: str | None) -> bool:
    return licence is not None and (EXCEPTIONS.get(name) == licence or is_satisfied(licence, ALLOWED))


def print_notices(crate: dict[str, Any]) -> None:
    print(f"===== {crate['name']} {crate['version']}: {crate['license']}. Source: {crate['repository']}\n")
    for path in sorted(Path(crate["manifest_path"]).parent.iterdir()):
        if path.is_file() and path.name.upper().startswith(("LICEN", "COPYING", "COPYRIGHT", "NOTICE")):
            print(path.read_text(errors="replace"))


def main() -> None:
    crates = shipped()
    if refused := [crate for crate in crates if not may_ship(crate["name"], crate["license"])]:
        sys.exit(
            "\n".join(f"{crate['name']} has a licence that is not allowed: {crate['license']}" for crate in refused)
        )
    if sys.argv[1:] == ["--notices"]:
        for crate in crates:
            if crate["source"]:
                print_notices(crate)
    else:
        print(f"{len(crates)} crates have allowed licences.")


if __name__ == "__main__":
    main()
