"""Two Kafka brokers take and deliver records while the ensemble's leaders are killed."""

import contextlib
import itertools
import select
import subprocess

import pytest

from support.commands import run
from support.paths import E2E, FETCH
from support.servers.applications import kill_each_as_leader, running
from support.servers.ensemble import HOST, PORTS, QUICK_JVM
from support.waiting import eventually

pytestmark = [pytest.mark.apache, pytest.mark.slow]

# Each of these nodes lasts as long as the session of a broker.
EPHEMERALS = ["/kafka/brokers/ids/1", "/kafka/brokers/ids/2", "/kafka/controller"]


@pytest.fixture
def java():
    return ["java", *QUICK_JVM, "-Dlog4j2.level=INFO", "-cp", run(FETCH / "kafka", timeout=None)]


@pytest.fixture
def brokers(three, java, tmp_path):
    addresses = [f"{HOST}:{port}" for port in itertools.islice(PORTS, 2)]
    with contextlib.ExitStack() as stack:
        for number, address in enumerate(addresses, 1):
            (home := tmp_path / f"kafka-{number}").mkdir()
            settings = {
                "broker.id": number,
                "listeners": f"PLAINTEXT://{address}",
                "log.dirs": home / "data",
                "zookeeper.connect": ",".join(server.address for server in three.servers) + "/kafka",
                "zookeeper.session.timeout.ms": 30_000,
                "auto.create.topics.enable": "false",
                "offsets.topic.num.partitions": 2,
                "offsets.topic.replication.factor": 2,
                "group.initial.rebalance.delay.ms": 0,
                # The cleaner would take a quarter of the heap.
                "log.cleaner.enable": "false",
            }
            (config := home / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
            stack.enter_context(running([*java, "kafka.Kafka", config], home / "log"))
        client = three.client()
        eventually(lambda: all(map(client.exists, EPHEMERALS)), 300, what="the brokers to register")
        yield ",".join(addresses)


def sessions(ensemble):
    client = ensemble.client()
    client.sync("/")
    return {path: client.exists(path).ephemeralOwner for path in EPHEMERALS}


def test_kafka_delivers_across_kills_of_the_leader(three, java, brokers, tmp_path):
    before = sessions(three)
    # Log4j writes to standard output, on which the program answers.
    program = [*java, "-Dlog4j2.level=OFF", E2E / "support/servers/clients/KafkaRecords.java", brokers]
    with running(program, tmp_path / "records.log", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as records:

        def answer():
            assert select.select([records.stdout], [], [], 300)[0], "the program has hung"
            return records.stdout.readline().strip()

        def use_a_new_topic(name):
            print(name, file=records.stdin, flush=True)
            assert answer() == name

        assert answer().startswith("3.9.")
        use_a_new_topic("before")
        for killed in kill_each_as_leader(three):
            use_a_new_topic(f"after-{killed.myid}")
        records.stdin.close()
        acknowledged, *missing = map(int, answer().split())
    print(f"{acknowledged} records")
    assert acknowledged >= 80 and missing == [0, 0]
    assert sessions(three) == before
    assert "/kafka/brokers/topics/after-3/partitions/1/state" in three.assert_identical()
