"""`zabra check`, which says whether a server can be swapped."""

import json
import os
import subprocess
import sys

import pytest

from support.servers import cli
from support.servers.ensemble import PORTS, zabra_binary
from support.waiting import eventually

MAIN = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
SECRET = "hunter2"


def check(config, *flags, code, launcher=(), **variables):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("JVMFLAGS")} | variables
    command = [*launcher, zabra_binary(), "check", config, *flags]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert result.returncode == code, result.stdout + result.stderr
    assert SECRET not in result.stdout + result.stderr
    return json.loads(result.stdout) if "--json" in flags else result


def assert_each_once(messages, *parts):
    assert len(messages) == len(parts) and all(any(part in message for message in messages) for part in parts), messages


def append(server, *lines):
    with server.config.open("a") as config:
        print(*lines, sep="\n", file=config)


def test_a_running_server_passes_and_keeps_its_files(one):
    server = one[1]
    cli.zabra(server, "create", "/a")
    with server.paused():
        before = cli.files(server)
        result = check(server.config, "--settings", code=0)
        assert cli.files(server) == before
    lines = result.stdout.splitlines()
    assert lines[-1].startswith("This server can be swapped: 0 errors")
    assert ["tickTime", "500"] in [line.split() for line in lines]
    assert "D/InIH" not in result.stdout


def test_faults_of_keys_stores_ports_and_data_come_at_once(make):
    server = make("zabra", "zabra", "zabra")[1]
    (server.data / "version-2").write_text("not a directory")
    append(server, "tickTime=2s", "oraclePath=/oracle", f"admin.serverPort={server.client_port}", "sslQuorum=true")
    append(server, "ssl.quorum.keyStore.location=/no/such.pem", "ssl.quorum.trustStore.location=/no/such.pem")
    report = check(server.config, "--json", code=6)
    assert not report["canSwap"] and report["settings"] is None
    for part in ("tickTime", "oraclePath", "also that of clientPort", "/no/such.pem", "version-2"):
        assert any(part in error for error in report["errors"]), report["errors"]
    result = check(server.config, code=6)
    assert [f"error: {error}" for error in report["errors"]] == result.stdout.splitlines()[-len(report["errors"]) :]
    assert "cannot be swapped yet" in result.stderr
    check(server.home / "none.cfg", code=1)


def test_options_are_found_where_apaches_script_takes_them_and_the_lines_mend_the_file(make):
    server = make("zabra")[1]
    assert any("options are unknown" in warning for warning in check(server.config, "--json", code=0)["warnings"])
    (server.home / "java.env").write_text(
        f"touch {server.home}/ran\n"
        "# JVMFLAGS=-Dzookeeper.maxCnxns=1\n"
        "CLIENT_JVMFLAGS=-Dzookeeper.maxCnxns=2\n"
        'export SERVER_JVMFLAGS="$SERVER_JVMFLAGS -Xmx1g -Djute.maxbuffer=0x400000"\n'
    )

    def errors(code):
        given = ["--java-options", "-Dreadonlymode.enabled=true"]
        return check(server.config, "--json", *given, code=code, JVMFLAGS="-Dzookeeper.enforceQuota=true")["errors"]

    lines = [error.split("Add to zoo.cfg: ")[1] for error in errors(6)]
    assert sorted(lines) == ["enforceQuota=true", "jute.maxbuffer=0x400000", "readonlymode.enabled=true"]
    append(server, *lines)
    assert errors(0) == []
    assert not (server.home / "ran").exists()


def test_the_process_on_this_very_file_has_the_last_word(make, tmp_path):
    ensemble = make("zabra", "zabra", "zabra")
    server = ensemble[1]
    append(server, "dataDir=data")
    (server.home / "java.env").write_text("JVMFLAGS=-Dzookeeper.maxCnxns=1\n")
    # This stands in for Java, and only shows its command line.
    options = [f"-Dzookeeper.DigestAuthenticationProvider.superDigest=super:{SECRET}", "-Djute.maxbuffer=4096"]
    command = ["java", "-c", "print(flush=True); input()", *options, MAIN, "zoo.cfg"]
    variables = os.environ | {"JAVA_TOOL_OPTIONS": "-Dzookeeper.enforceQuota=true", "PYTHONHOME": sys.base_prefix}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, executable=sys.executable, cwd=server.home, env=variables, **pipes) as process:
        assert process.stdout.readline()
        report = check(server.config, "--json", code=6)
        assert check(ensemble[2].config, "--json", code=0)["javaOptionsFrom"] == []
        process.kill()
    assert report["javaOptionsFrom"] == [f"Apache's process {process.pid}"]
    assert_each_once(report["errors"], "jute.maxbuffer=4096", "enforceQuota=true")
    for part in ("superDigest: differs from", f"taken from {server.home}"):
        assert any(part in warning for warning in report["warnings"]), report["warnings"]


@pytest.mark.root
def test_a_foreign_address_and_a_name_that_does_not_resolve_are_findings(make):
    server = make("zabra", "zabra", "zabra")[1]
    append(server, "server.1=192.0.2.1:2888:3888;192.0.2.1:2181", "server.2=zk2.invalid:2888:3888")
    without_a_network = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    errors = check(server.config, "--json", code=6, launcher=without_a_network)["errors"]
    assert_each_once(errors, "server.1: this machine cannot listen on 192.0.2.1", "server.2: zk2.invalid does not")


def test_what_a_start_only_warns_of_can_stop_a_swap(make, tmp_path):
    server = make("zabra", "zabra", "zabra")[1]
    make_key = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=elsewhere -keyout -"
    (store := tmp_path / "own.pem").write_bytes(
        subprocess.run(make_key.split(), capture_output=True, check=True).stdout
    )
    lines = server.config.read_text().splitlines(keepends=True)
    members = [line for line in lines if line.startswith("server.")]
    (dynamic := server.home / "zoo.cfg.dynamic.100000000").write_text("".join(members))
    (server.home / "zoo.cfg.dynamic.next").write_text("".join(members[:2]) + "version=100000009")
    server.config.write_text("".join(line for line in lines if line not in members))
    append(server, f"dynamicConfigFile={dynamic}", "authProvider.1=org.example.Ldap", "zookeeper.superUser=admin")
    append(server, "sslQuorum=true", f"ssl.quorum.keyStore.location={store}", f"ssl.quorum.trustStore.location={store}")
    faults = ("not this server's host", "unfinished reconfig", "authProvider.1", "superUser: would let more through")
    assert_each_once(check(server.config, "--json", code=6)["errors"], *faults)
    server.start()
    for fault in (*faults, "listening for clients"):
        server.await_message(fault)


@pytest.mark.slow
@pytest.mark.apache
def test_the_log_that_apache_is_writing_shows_a_wrong_directory_and_stops_a_second_server(make):
    ensemble = make("apache")
    server = ensemble.start()
    ensemble.client().create("/a")
    (copy := server.home / "copy.cfg").write_text(f"{server.config.read_text()}clientPort={next(PORTS)}\n")
    assert any("was not started on this file" in warning for warning in check(copy, "--json", code=0)["warnings"])
    assert b"is writing" in cli.zabra(server, "serve", copy, code=1).stderr
    assert not list(server.data.glob("version-2/zabra.*"))
    append(server, f"dataDir={server.home}/mistyped")
    assert any("is writing" in error for error in check(server.config, "--json", code=6)["errors"])


def test_only_the_server_prints_its_warnings(make):
    ensemble = make("zabra", leaderServes="no")
    ensemble.start().await_message("leaderServes: is ignored")
    assert cli.zabra(ensemble[1], "ls", "/").stderr == b""


@pytest.mark.slow
@pytest.mark.apache
def test_beside_a_real_apache_server_and_then_in_its_place(make):
    ensemble = make("apache")
    server = ensemble[1]
    server.jvm_options = [*server.jvm_options, "-Djute.maxbuffer=0x400000", "-Dzookeeper.extendedTypesEnabled=true"]
    ensemble.start()
    data = b"x" * 2_000_000
    ensemble.client(server).create("/long", data)
    errors = check(server.config, "--json", code=6)["errors"]
    # The tests start Apache without its HTTP port.
    assert_each_once(errors, "jute.maxbuffer=0x400000", "extendedTypesEnabled=true", "admin.enableServer=false")
    append(server, *(error.split("Add to zoo.cfg: ")[1] for error in errors))
    check(server.config, code=0)
    server.stop()
    server.start("zabra")
    eventually(server.mode)
    assert cli.zabra(server, "get", "--raw", "/long").stdout == data
