"""Persistent MQTT clients lose nothing when a node is killed, and get each QoS 2 message once."""

import os
import subprocess
from contextlib import ExitStack

import pytest

from harness.cluster import Cluster
from harness.mqtt import MQTTJS, PAHO, url
from harness.waiting import DEADLINE_SECONDS, wait_until

COUNT = 120
EXPECTED = [f"meter/reading {number}" for number in range(COUNT)]


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def survive(crash, client, urls, version):
    """A meter publishes through `crash`. One subscriber is connected meanwhile, and one sleeps."""

    def connect(client_id, *filters):
        return client.connect(*urls, version=version, client_id=client_id, filters=filters)

    with connect("sleeper", "meter/#") as sleeper:
        sleeper.wait_until_ready()
    with connect("watcher", "meter/#") as watcher, connect("meter") as meter:
        watcher.wait_until_ready()
        for number in range(COUNT):
            meter.send("meter/reading", str(number), qos=2)
            if number == COUNT - 10:
                meter.wait_for_acknowledgements(10)
                crash()
        meter.wait_for_acknowledgements(COUNT)
        assert watcher.wait_for_messages(COUNT) == EXPECTED
        assert watcher.wait_until_ready()
    with connect("sleeper", "meter/#") as sleeper:
        assert sleeper.wait_for_messages(COUNT) == EXPECTED


@pytest.mark.parametrize(("client", "version"), [(PAHO, "3.1.1"), (MQTTJS, "5")], ids=["paho-mqtt", "mqttjs"])
def test_clients_go_on_after_a_lone_node_is_killed(stack, tmp_path, client, version):
    [node] = Cluster(stack, tmp_path, size=1).nodes

    def crash():
        node.kill()
        node.start()

    survive(crash, client, [url(node)], version)


def test_clients_go_on_at_another_node_when_theirs_is_lost(stack, tmp_path):
    cluster = Cluster(stack, tmp_path)

    def pheme(nodes, *words, **streams):
        command = [os.environ["PHEME_BINARY"], *words, "--server", ",".join(node.http for node in nodes)]
        process = stack.enter_context(
            subprocess.Popen(command, env={"XDG_CONFIG_HOME": str(tmp_path)}, **streams)
        )
        stack.callback(process.kill)
        return process

    assert pheme(cluster.nodes, "pub", "notice", "first", "--retain").wait(DEADLINE_SECONDS) == 0
    # The worst to lose: it has every connection, and leads the shard with the clients' state.
    [partition] = cluster.nodes[0].call("GET", "/v1/topics/mqtt")[1]["partitions"]
    [leader] = [node for node in cluster.nodes if node.status()["node"] == partition["leader"]]
    nodes = [leader, *cluster.others(leader)]

    printed = tmp_path / "printed"
    pheme(nodes, "sub", "#", stdout=stack.enter_context(printed.open("w")))
    wait_until(printed.read_text, "pheme sub has subscribed")
    survive(leader.kill, MQTTJS, [url(node) for node in nodes], "5")

    assert pheme(nodes, "pub", "notice", "last", "--qos", "2").wait(DEADLINE_SECONDS) == 0
    wait_until(lambda: printed.read_text().endswith("last\n"), "pheme sub has printed all")
    assert list(dict.fromkeys(printed.read_text().splitlines())) == ["notice first", *EXPECTED, "notice last"]
