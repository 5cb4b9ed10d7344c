"""The health check for Argo CD, in a real Lua interpreter."""

import shutil

import pytest

from support.commands import require_file, run
from support.paths import REPOSITORY

pytestmark = pytest.mark.lua

# Argo CD gives a script Lua 5.1's basic functions and tables, and no strings, files or arithmetic library.
HARNESS = """
local write = io.write
local check = assert(loadfile(%s))
obj = %s
getmetatable("").__index = nil
string, math, io, os, debug, coroutine = nil
local health = check()
write(health.status, "|", health.message)
"""


def to_lua(value):
    match value:
        case dict():
            return "{" + ", ".join(f"[ {to_lua(key)} ] = {to_lua(item)}" for key, item in value.items()) + "}"
        case list():
            return "{" + ", ".join(map(to_lua, value)) + "}"
        case str():
            return f"[==[{value}]==]"
        case _:
            return str(value)


def health(status):
    lua = shutil.which("lua5.1") or shutil.which("lua")
    require_file(lua, package="lua5.1")
    resource = {"metadata": {"generation": 2}} | ({} if status is None else {"status": status})
    script = HARNESS % (to_lua(str(REPOSITORY / "charts/argocd/health.lua")), to_lua(resource))
    return tuple(run(lua, "-", stdin=script).split("|"))


def status(reason, true, degraded_reason=None, generation=2):
    """A status in which the conditions named in `true` hold."""
    conditions = [
        {
            "type": name,
            "status": str(name in true.split()),
            "reason": (name == "Degraded" and degraded_reason) or reason,
            "message": f"from {name}",
        }
        for name in ("Available", "Ready", "Progressing", "Degraded")
    ]
    return {"observedGeneration": generation, "conditions": conditions}


@pytest.mark.parametrize(
    ("reason", "true", "expected"),
    [
        ("Ready", "Available Ready", "Healthy"),
        ("Stopped", "Ready", "Healthy"),
        ("Founding", "Progressing", "Progressing"),
        ("Restarting", "Available Progressing", "Progressing"),
        ("Paused", "Available", "Suspended"),
        ("AwaitingRestore", "", "Suspended"),
    ],
)
def test_with_no_fault_it_follows_ready(reason, true, expected):
    assert health(status(reason, true, "NoFault")) == (expected, f"{reason}: from Ready")


@pytest.mark.parametrize(
    ("reason", "true", "fault"),
    [
        ("Ready", "Available Ready Degraded", "DiskFilling"),
        ("NoQuorum", "Progressing Degraded", "NoQuorum"),
        ("MemberFailing", "Available Degraded", "MemberFailing"),
        ("Paused", "Degraded", "NoQuorum"),
    ],
)
def test_a_fault_comes_first(reason, true, fault):
    assert health(status(reason, true, fault)) == ("Degraded", f"{fault}: from Degraded")


@pytest.mark.parametrize(
    "stale",
    [
        None,
        {"observedGeneration": -1},
        {"observedGeneration": 2},
        status("Ready", "Available Ready", generation=1),
        status("MemberFailing", "Degraded", generation=1),
    ],
)
def test_a_spec_that_the_operator_has_not_seen_is_progressing(stale):
    assert health(stale) == ("Progressing", "The operator has not yet reported on this spec.")
