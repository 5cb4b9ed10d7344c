"""e2e/demo and e2e/test on other people's machines, where stand-ins take the place of Docker, kind and cargo."""

import re
import tempfile
from pathlib import Path

import pytest

from support.commands import run
from support.paths import REPOSITORY
from support.stand_ins import Machine

NEWER_THAN_BASH_3_2 = {
    "a newer builtin": r"\b(mapfile|readarray|coproc)\b|\bwait -n|\b(declare|local|typeset) -\w*[Aglnu]",
    "a newer variable or option": r"\b(BASHPID|EPOCHSECONDS|EPOCHREALTIME|globstar|lastpipe|inherit_errexit)\b",
    "a newer expansion": r"\$\{\w+(\[.\])?(,|\^|@[A-Za-z])|\$\{\w+\[-\d|\$\{\w+:[^}]*:-\d|\{\d+\.\.\d+\.\.",
    "a newer operator": r"\|&|&>>|;;?&|\[\[ (! )?-v |\{\w+\}[<>]",
    "an extended pattern": r"[=~] [@?*+!]\(",
}
# These run only as root on Linux.
LAB_ONLY = {f"e2e/support/lab/{name}" for name in ("lab.sh", "network.sh", "node", "control-plane")}


@pytest.fixture
def home():
    # pytest's own directories are closed to other users.
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@pytest.fixture
def mac(home):
    return Machine(home, "Darwin")


@pytest.fixture
def linux(home):
    machine = Machine(home, "Linux")
    machine.add("apt-get")
    machine.add("timeout", 'shift; exec "$@"')
    machine.add("chrt", 'shift 2; exec "$@"')
    return machine


def test_the_scripts_use_nothing_newer_than_bash_3_2():
    listed = run("git", "-C", REPOSITORY, "grep", "-lIE", "^(#!/usr/bin/env bash|# shellcheck shell=)").splitlines()
    assert "e2e/demo" in listed
    found = [
        f"{script}:{number}: {what}"
        for script in set(listed) - LAB_ONLY
        for number, line in enumerate((REPOSITORY / script).read_text().splitlines(), 1)
        for what, pattern in NEWER_THAN_BASH_3_2.items()
        if re.search(pattern, line)
    ]
    assert not found


def test_the_demo_runs_on_kind_with_a_pinned_image(mac):
    outcome = mac.run("e2e/demo")
    assert outcome.status == 0
    assert re.search(r"--image kindest/node:v[\d.]+@sha256:", outcome.called("kind create")[0])
    assert [call.rpartition("/")[2] for call in outcome.called("kind load")] == ["server.tar", "operator.tar"]
    assert outcome.called("helm upgrade") and outcome.called("python e2e/support/kubernetes/demo_client.py")
    assert not outcome.called("cargo")


def test_the_demo_names_all_that_is_missing_before_it_builds(linux):
    linux.remove("kubectl", "helm", "python3")
    linux.add("kind", "echo 0.27.0")
    linux.add("docker", "exit 1")
    outcome = linux.run("e2e/demo")
    assert outcome.status == 1
    missing = outcome.lines("  - ").splitlines()
    for name, line in zip(["Docker engine", "kind 0.28", "kubectl", "helm", "Python 3.11"], missing, strict=True):
        assert name in line
    assert not outcome.called("docker build")


def test_a_newer_python_beside_an_old_one_is_found(mac):
    (mac.bin / "python3").rename(mac.bin / "python3.12")
    mac.add("python3", "exit 1")
    assert mac.run("e2e/venv").called("python3.12 -m venv")


def test_the_version_of_kubernetes_can_be_chosen(mac):
    outcome = mac.run("e2e/cluster", "up", ZABRA_KUBERNETES_VERSION="1.29.4")
    assert "--image kindest/node:v1.29.4 " in outcome.called("kind create")[0]
    for wrong in ("1.28.0", "1.30"):
        outcome = mac.run("e2e/cluster", "up", ZABRA_KUBERNETES_VERSION=wrong)
        assert (outcome.status, outcome.called("kind")) == (1, [])
        assert "from 1.29 on" in outcome.output


def test_images_that_the_nodes_cannot_run_are_warned_of(mac):
    remote = {"ZABRA_KUBE_CONTEXT": "mixed", "ZABRA_REGISTRY": "example.org"}
    warning = mac.run("e2e/cluster", "prepare", **remote).lines("WARNING")
    assert re.findall(r"built for (\w+), and will not run on the (\w+)", warning) == [("arm64", "amd64")]
    warning = mac.run("e2e/cluster", "prepare", **remote, DOCKER_DEFAULT_PLATFORM="linux/amd64").lines("WARNING")
    assert re.findall(r"built for (\w+), and will not run on the (\w+)", warning) == [("amd64", "arm64")]
    assert "only on arm64 nodes" in mac.run("e2e/images", **remote).lines("WARNING")
    assert "kind needs images for arm64" in mac.run("e2e/cluster", "up", DOCKER_DEFAULT_PLATFORM="linux/amd64").output


def test_the_test_command_names_all_that_is_missing_before_it_builds(linux):
    linux.remove("cc", "python3", "git", "openssl")
    linux.add("cargo", 'case $1 in --version) echo "cargo 1.75.0";; *) exit 1;; esac')
    outcome = linux.run("e2e/test")
    assert outcome.status == 1
    names = ["Rust 1.", "C compiler", "rustfmt", "clippy", "Python", "git", "openssl"]
    for name, line in zip(names, outcome.lines("  - ").splitlines(), strict=True):
        assert name in line
    assert not outcome.lines("==>")


def test_without_root_it_runs_what_it_can_and_lists_the_rest(linux):
    outcome = linux.run("e2e/test")
    assert outcome.status == 0
    left_out = "not slow and not root and not apache and not lua"
    assert outcome.called("pytest") == [
        f"pytest e2e/repository -m {left_out}",
        f"pytest e2e/servers -m not heavy and {left_out}",
        f"pytest e2e/servers -m heavy and {left_out}",
    ]
    for name in ("slow", "network namespaces", "Kubernetes", "Apache", "Lua", "shellcheck", "actionlint"):
        assert name in outcome.lines("SKIPPED")
    assert not outcome.called("apt-get")


def test_on_macos_it_leaves_out_the_real_servers_too(mac):
    mac.remove("helm")
    outcome = mac.run("e2e/test")
    assert outcome.status == 0
    assert outcome.called("cargo test") and outcome.called("cargo-deny fetch") and outcome.called("mypy")
    assert [call.split()[1] for call in outcome.called("pytest")] == ["e2e/repository"]
    assert "real servers" in outcome.lines("SKIPPED") and "chart" in outcome.lines("SKIPPED")


def test_a_failed_step_fails_the_run_and_an_unknown_flag_prints_the_usage(mac):
    outcome = mac.run("e2e/test", "--fast")
    assert outcome.status == 2 and "\n  e2e/test --quick" in outcome.output
    mac.add("shellcheck", "exit 1")
    assert mac.run("e2e/test").status == 1


@pytest.fixture
def installed(linux):
    """A Linux machine on which e2e/install has nothing left to do."""
    for name in ("actionlint", "lua5.1", "shellcheck"):
        linux.add(name)
    linux.add("dpkg", "echo 'Status: install ok installed'")
    for name in ("apache-zookeeper", "prometheus"):
        linux.replace(f"e2e/support/fetch/{name}")
    return linux


@pytest.mark.root
def test_root_on_debian_gets_every_test_or_an_error(installed):
    outcome = installed.run_as_root("debian", "e2e/test", "--long")
    assert outcome.status == 0
    assert [call.strip() for call in outcome.called("pytest")] == [
        "pytest e2e/repository -m",
        "pytest e2e/servers -m not heavy",
        "pytest e2e/servers -m heavy",
        "pytest e2e/kubernetes -m",
    ]
    assert outcome.lines("SKIPPED") == "SKIPPED: the Kubernetes scenarios that cannot pass on kind, as named above"

    installed.remove("kind")
    outcome = installed.run_as_root("debian", "e2e/test")
    assert outcome.status == 1 and "micromamba" in outcome.lines("  - ")


@pytest.mark.root
def test_a_failure_of_the_simulator_beside_the_scenarios_fails_the_run(installed):
    installed.add("cargo", 'case $* in --version) echo "cargo 1.999.0";; *--seeds*) exit 1;; esac')
    outcome = installed.run_as_root("debian", "e2e/test")
    assert outcome.called("pytest e2e/kubernetes")
    assert outcome.status == 1


@pytest.mark.root
def test_root_on_ubuntu_gets_the_scenarios_if_kind_works_and_never_apache(installed):
    outcome = installed.run_as_root("ubuntu", "e2e/test")
    assert outcome.status == 0 and not outcome.called("apache-zookeeper")
    assert outcome.called("pytest e2e/kubernetes") == ["pytest e2e/kubernetes -m not slow and not apache"]

    installed.remove("kind")
    outcome = installed.run_as_root("ubuntu", "e2e/test")
    assert outcome.status == 0 and not outcome.called("pytest e2e/kubernetes")
    assert "Kubernetes scenarios, which lack Docker with kind" in outcome.lines("SKIPPED")
