"""Clients in other languages keep working when the leader dies.

Each client program prints `ready` when it has set itself up, and goes on when it reads a line.
"""

import subprocess

import pytest

from support.commands import require_file
from support.paths import E2E
from support.servers import curator
from support.servers.ensemble import java

pytestmark = pytest.mark.apache

PROGRAMS = E2E / "support/servers/clients"


def across_a_leader_change(ensemble, command, before="", after="\n"):
    """Runs the program, and kills the leader once the program is ready. Returns what it printed after that."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["timeout", "120", *command], **pipes) as program:
        print(before, end="", file=program.stdin, flush=True)
        assert any(line.strip() == "ready" for line in program.stdout)
        ensemble.leader().stop()
        ensemble.leader()
        print(after, end="", file=program.stdin, flush=True)
        program.stdin.close()
        output = program.stdout.read()
    assert program.returncode == 0, output
    return output


def test_curator_recipes(make):
    settings = {"extendedTypesEnabled": "true", "znode.container.checkIntervalMs": "100"}
    ensemble = make("zabra", "zabra", "zabra", **settings)
    leader = ensemble.start()
    # Curator is told only of the server that will die, and must learn of the others from /zookeeper/config.
    command = curator.command("Recipes.java", leader.address)
    assert across_a_leader_change(ensemble, command).split() == ["done"]


def test_the_c_client(three, tmp_path):
    require_file("/usr/include/zookeeper/zookeeper.h", package="libzookeeper-mt-dev")
    subprocess.run(["cc", "-DTHREADED", PROGRAMS / "client.c", "-lzookeeper_mt", "-o", tmp_path / "client"], check=True)
    in_order = [three.leader(), *three.followers()]
    command = [tmp_path / "client", ",".join(server.address for server in in_order)]
    assert across_a_leader_change(three, command).split() == ["done"]


def test_zkcli(three):
    follower = three.followers()[0]
    command = [*java(), "org.apache.zookeeper.ZooKeeperMain", "-server", follower.address, "-waitforconnection"]
    before = "create /cli one\nsetquota -n 5 /cli\naddWatch /cli\ncreate -e /cli/mine ready\nget /cli/mine\n"
    after = (
        "set /cli two\nsync /cli\nget -s /cli\nls /\ngetEphemerals /\nlistquota /cli\nwhoami\ndeleteall /cli\nquit\n"
    )
    output = across_a_leader_change(three, command, before, after)
    for expected in ("NodeDataChanged path:/cli", "two\n", "dataVersion = 1", "[cli, zookeeper]", "[/cli/mine]"):
        assert expected in output
    assert "count=2,bytes=8" in output and "ip: 127.0.0.1" in output
    assert three.client(follower).exists("/cli") is None


@pytest.mark.slow
def test_the_newest_java_client_uses_digest_md5_only_outside_fips_mode(make, tmp_path):
    module = "org.apache.zookeeper.server.auth.DigestLoginModule required"
    (jaas := tmp_path / "jaas.conf").write_text(
        f'Server {{ {module} user_app="secret"; }};\nClient {{ {module} username="app" password="secret"; }};\n'
    )
    server = make("zabra", **{"java.security.auth.login.config": jaas}).start()

    def zkcli(*options):
        command = [*java("3.9.6"), f"-Djava.security.auth.login.config={jaas}", *options]
        command += ["org.apache.zookeeper.ZooKeeperMain", "-server", server.address, "-waitforconnection"]
        result = subprocess.run(command, input="whoami\nquit\n", capture_output=True, text=True, timeout=240)
        assert "zookeeper.version=3.9.6" in result.stderr
        return result

    assert "sasl: app" in zkcli("-Dzookeeper.fips-mode=false").stdout

    # From 3.9.4 on, that mode is the default, and the client gives up before it has sent its first token.
    by_default = zkcli()
    assert "will not use DIGEST-MD5 as SASL mechanism, because FIPS mode is enabled" in by_default.stderr
    assert "sasl: app" not in by_default.stdout
