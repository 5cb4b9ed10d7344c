import json
import shutil
import subprocess
import sys

import pytest

from .ensemble import E2E

CHECKER = ["cargo", "run", "--quiet", "--profile", "sim", "--package", "zabra-sim", "--example", "linearizable"]


def verdict(history):
    lines = "\n".join(map(json.dumps, history))
    return subprocess.run(CHECKER, cwd=E2E, input=lines, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.root
def test_a_history_under_kills_stops_and_partitions_is_linearizable(tmp_path):
    if not shutil.which("ip"):
        subprocess.run("apt-get update -qq && apt-get install -y -qq iproute2", shell=True, check=True)
    chaos = ["unshare", "--net", sys.executable, "-m", "servers.chaos", tmp_path]
    history = list(
        map(json.loads, subprocess.run(chaos, cwd=E2E, check=True, stdout=subprocess.PIPE).stdout.splitlines())
    )
    print(result := verdict(history))
    assert result.startswith("Ok")

    # The checker bites: make one late read show the first value.
    stale = next(line for line in reversed(history) if not line["wrote"] and line["saw"][1] > 20)
    stale["saw"] = [0, 0]
    assert verdict([line for line in history if line["key"] == stale["key"]]).startswith("Illegal")
