"""The chart's values reach the operator's pod, and wrong ones are refused."""

import json

import pytest
import yaml

from support.chart import CHART, render
from support.commands import CommandFailed

pytestmark = pytest.mark.helm


def pod(*arguments, **values):
    deployment = yaml.safe_load(render("--show-only=templates/deployment.yaml", *arguments, values=values))
    return deployment["spec"]["template"]


def test_values_reach_the_pod():
    passed_on = {
        "priorityClassName": "system-cluster-critical",
        "affinity": {"nodeAffinity": {}},
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}],
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
    }
    note = 'two\nlines: "{{ quoted }}"'
    made = pod(
        "--set=podLabels.inject=false",
        podAnnotations={"example.org/note": note, "port": 8080},
        podSecurityContext={"runAsUser": 1000},
        **passed_on,
    )
    assert {name: made["spec"][name] for name in passed_on} == passed_on
    assert made["metadata"]["labels"] == pod()["metadata"]["labels"] | {"inject": "false"}
    assert made["metadata"]["annotations"] == {"example.org/note": note, "port": "8080"}
    assert made["spec"]["securityContext"] == pod()["spec"]["securityContext"] | {"runAsUser": 1000}


def test_by_default_the_pod_leaves_its_user_and_groups_to_the_platform():
    """OpenShift refuses a pod that names an id outside its namespace's range."""
    spec = pod()["spec"]
    fields = {*spec["securityContext"], *spec["containers"][0]["securityContext"]}
    assert "runAsNonRoot" in fields
    assert not fields & {"runAsUser", "runAsGroup", "fsGroup", "supplementalGroups", "seLinuxOptions"}


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        # Each of the first three would otherwise give the operator every namespace, or make it fail.
        ("namespace={a}", "namespace"),
        ("namespaces=a", "namespaces"),
        ("namespaces={}", "namespaces"),
        ("image.repositry=a", "repositry"),
        ("monitoring.podMonitor=true", "podMonitor"),
        ("resources.limit.memory=1Gi", "limit"),
        ("logFormat=JSON", "logFormat"),
        (r"podLabels.app\.kubernetes\.io/name=mine", "podLabels cannot set app.kubernetes.io/name"),
    ],
)
def test_a_wrong_value_is_refused_by_name(setting, named):
    with pytest.raises(CommandFailed, match=named):
        render(f"--set={setting}")


def test_it_can_be_another_charts_dependency():
    assert pod(**{"global": {"team": "a"}, "enabled": True}) == pod()


def test_the_reference_names_every_value():
    page = (CHART.parents[1] / "docs/reference/chart.md").read_text()
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(schema["properties"]) == {*values, "global", "enabled"}
    assert [name for name in values if f"`{name}" not in page] == []
