"""Delayed and expiring messages, as real clients see them."""

import itertools
import subprocess
from contextlib import ExitStack
from typing import NamedTuple

import pytest
from kafka.partitioner import murmur2

from harness.clients import CLIENTS, CODECS, CONFLUENT, KAFKA_PYTHON, KCAT, each_client
from harness.cluster import Cluster
from harness.protocols import PROTOCOLS
from harness.records import contents, now_ms, offsets, record, where
from harness.server import Server
from harness.waiting import DEADLINE_SECONDS, wait_until

HOUR_MS = 3_600_000
DELAYS_MS = {"3 s": 3000, "1 s": 1000, "30 days": 720 * HOUR_MS, "now": 0, "cancelled": HOUR_MS}
PAIRS = list(itertools.product(PROTOCOLS, repeat=2))


def delayed(value, delay_ms, partition=0):
    headers = [("pheme-delay-ms", str(delay_ms)), ("pheme-id", value)]
    return record(None, value, partition=partition, headers=headers)


def java_partition(key, count):
    """kafka-python's murmur2 is a port of Java's."""
    return (murmur2(key.encode()) & 0x7FFFFFFF) % count


class Pair:
    """A topic, one protocol that writes to it and one that reads it."""

    def __init__(self, stack, cluster, leader, writer, reader):
        nodes, topic = cluster.others(leader), f"{writer.name}-to-{reader.name}"
        self.node, self.path = nodes[0], f"/v1/topics/{topic}"
        self.node.ask("POST", "/v1/topics", {"name": topic, "partitions": 6})
        partitions = self.node.ask("GET", self.path)["partitions"]
        self.partition = where(partitions, leader=leader.status()["node"])[0]["partition"]
        self.node.ask("PUT", "/v1/mqtt/routes", {"filter": f"{topic}/#", "topic": topic})
        # MQTT chooses a partition only by the key.
        keys = (f"{topic}/{number}" for number in itertools.count())
        self.key = next(key for key in keys if java_partition(key, len(partitions)) == self.partition)
        self.write = stack.enter_context(writer.writer(nodes, topic))
        self.read = stack.enter_context(reader.reader(nodes, topic))
        self.write([self.delayed("ready", 0)])

    def delayed(self, value, delay_ms):
        """At QoS 2, since a failover may repeat a message of QoS 1."""
        held = delayed(value, delay_ms, self.partition)
        return held | {"key": self.key, "headers": [*held["headers"], ["mqtt-qos", "2"]]}

    def wait_for(self, value):
        wait_until(lambda: value in dict(self.read()), f"{value!r} is read from {self.path}")

    def schedule(self):
        self.sent_ms = now_ms()
        self.write([self.delayed(value, delay_ms) for value, delay_ms in DELAYS_MS.items()])
        self.node.ask("POST", f"{self.path}/schedule/cancel", {"id": "cancelled"})

    def finish(self):
        """Releases what is left, so that a repeat of any other would have come before it."""
        self.wait_for("3 s")
        self.left = self.node.ask("GET", f"{self.path}/schedule/messages")["messages"]
        self.moved_ms = now_ms()
        self.node.ask("POST", f"{self.path}/schedule/move", {"id": "30 days", "delay_ms": 0})
        self.wait_for("30 days")


@pytest.fixture(scope="module")
def after_failover(tmp_path_factory):
    """All pairs share one cluster, and the node that is killed leads each one's partition."""
    with ExitStack() as stack:
        cluster = Cluster(stack, tmp_path_factory.mktemp("time"))
        leader = cluster.leader()
        pairs = {protocols: Pair(stack, cluster, leader, *protocols) for protocols in PAIRS}
        for pair in pairs.values():
            pair.wait_for("ready")
        for pair in pairs.values():
            pair.schedule()
        leader.kill()
        for pair in pairs.values():
            pair.finish()
    return pairs


@pytest.mark.parametrize(("writer", "reader"), PAIRS, ids=lambda protocol: protocol.name)
def test_held_messages_come_once_in_due_order_and_never_early_through_a_kill(writer, reader, after_failover):
    pair = after_failover[writer, reader]
    assert [value for value, _ in pair.read()] == ["ready", "now", "1 s", "3 s", "30 days"]
    came_ms = dict(pair.read())
    assert all(came_ms[value] >= pair.sent_ms + DELAYS_MS[value] for value in ("1 s", "3 s"))
    assert came_ms["30 days"] >= pair.moved_ms

    [left] = pair.left
    assert left["id"] == "30 days"
    assert pair.sent_ms <= left["deliver_at"] - DELAYS_MS["30 days"] <= pair.moved_ms


# Each is a partition, and each word a batch: x has expired and o has not. Two capitals overflow a fetch.
SMALL_LOGS = ["xoo", "oxo", "oox", "xx oo", "oo xx oo", "oo xx", "ox xo xx", "xxx", "x", "o x"]
LARGE_LOGS = ["X O", "o X X X o", "O X X X"]


class Log(NamedTuple):
    shape: str
    codec: str | None

    def batches(self, partition):
        def make(letter):
            value = letter * (600_000 if letter.isupper() else 200)
            lifetime_ms = 1000 if letter in "xX" else 24 * HOUR_MS
            headers = [("pheme-ttl-ms", str(lifetime_ms))]
            return record(None, value, partition=partition, headers=headers, timestamp=now_ms() - HOUR_MS)

        return [list(map(make, word)) for word in self.shape.split()]

    def live(self):
        """The offset of each record that has not expired, and what its value starts with."""
        return [each for each in enumerate(self.shape.replace(" ", "")) if each[1] in "oO"]


@pytest.fixture(scope="module")
def holed(address, new_topic):
    """Gives a topic, and what its partitions were sent, with every codec that a client reads."""
    topics = {}

    def write(codecs):
        logs = [Log(shape, None) for shape in LARGE_LOGS]
        logs += [Log(shape, codec) for shape in SMALL_LOGS for codec in (None, *codecs)]
        topic = new_topic(len(logs))
        for codec in (None, *codecs):
            own = [log.batches(partition) for partition, log in enumerate(logs) if log.codec == codec]
            rounds = itertools.zip_longest(*own, fillvalue=[])
            CONFLUENT.write(address, topic, *(list(itertools.chain(*each)) for each in rounds), codec=codec)
        return topic, logs

    def topic_for(client):
        codecs = tuple(codec for codec in CODECS if codec in client.features)
        if codecs not in topics:
            topics[codecs] = write(codecs)
        return topics[codecs]

    return topic_for


def ways_to_read():
    for client in CLIENTS:
        groups = ["group", "alone"] if "alone" in client.features else ["group"]
        levels = ["read_uncommitted", "read_committed"] if "isolation" in client.features else [None]
        for group, level in itertools.product(groups, levels):
            yield pytest.param(client, group == "group", level, id=f"{client.name}-{group}-{level}")


@pytest.mark.parametrize(("client", "in_group", "isolation"), list(ways_to_read()))
def test_reads_to_the_end_across_expired_records(client, in_group, isolation, address, holed, name):
    topic, logs = holed(client)
    awaited = set(range(len(logs))) if "ends" in client.features else set()
    if client.name == "kafka-python-2.0":
        # It cannot be moved past offset 0 alone, so it waits there until the log grows.
        awaited -= {partition for partition, log in enumerate(logs) if log.shape == "x"}

    group = name if in_group else None
    with client.consumer(address, [topic], group, isolation=isolation, ends=True) as consumer:
        consumer.wait_for_records(sum(len(log.live()) for log in logs))
        consumer.wait_until(lambda: awaited <= set(consumer.all("end")), "had reached every end")

    for partition, log in enumerate(logs):
        read = where(consumer.all("record"), partition=partition)
        assert [(each["offset"], each["value"][0]) for each in read] == log.live(), log


def test_kcat_exits_at_the_end_though_the_last_records_have_expired(address, holed):
    topic, logs = holed(KCAT)
    command = ["kcat", "-C", "-b", address, "-t", topic, "-e", "-q", "-f", "%p %o\n"]
    read = subprocess.check_output(command, timeout=DEADLINE_SECONDS, text=True).splitlines()
    live = [f"{partition} {offset}" for partition, log in enumerate(logs) for offset, _ in log.live()]
    assert sorted(read) == sorted(live)


@each_client()
def test_a_reader_that_waits_past_expired_records_gets_the_next(client, address, new_topic, name):
    topic, log = new_topic(), Log("x xx o", None)
    first, *rest = log.batches(0)
    CONFLUENT.write(address, topic, first)
    with client.consumer(address, [topic], name) as consumer:
        consumer.wait_until(consumer.partitions, "had its partition")
        CONFLUENT.write(address, topic, *rest)
        consumer.wait_for_records(1)
    assert offsets(consumer.all("record")) == [3]


@each_client("idempotent")
def test_an_idempotent_producer_goes_on_through_held_records(client, shared_server, new_topic, name):
    topic = new_topic()
    sends = [
        [delayed("held 1", HOUR_MS), record(None, "plain 1"), delayed("held 2", HOUR_MS)],
        [record(None, "plain 2")],
        [delayed("held 3", HOUR_MS), delayed("held 4", HOUR_MS), delayed("held 5", HOUR_MS)],
        [delayed("held 6", HOUR_MS), record(None, "plain 3"), delayed("soon", 1)],
    ]
    with client.producer(shared_server.address, topic, idempotent=True) as producer:
        for records in sends:
            producer.write(records)

    # librdkafka and aiokafka count on from -1 through a batch, so only each send's first record is compared.
    if not client.name.startswith("kcat"):
        told = [-1 if first is None else first for first, *_ in producer.all("offsets")]
        assert told == [-1, 1, -1, -1]
    read = CONFLUENT.read(shared_server.address, [topic], name, 4)
    plain = [(None, f"plain {number}", []) for number in (1, 2, 3)]
    assert contents(read) == [*plain, (None, "soon", [["pheme-id", "soon"]])]
    assert shared_server.ask("GET", f"/v1/topics/{topic}/schedule")["held"] == 6


@each_client()
def test_an_unreadable_header_is_refused_with_the_reason(client, tmp_path, capfd):
    with Server(tmp_path) as server, client.producer(server.address, "orders") as producer:
        producer.write([delayed("never", "5s")])
        producer.process.stdin.close()
        assert producer.process.wait(DEADLINE_SECONDS) != 0
        assert server.ask("GET", "/v1/topics/orders")["partitions"][0]["end_offset"] == 0
        assert server.ask("GET", "/v1/topics/orders/schedule")["total"] == 0

    reasons = [line for line in capfd.readouterr().err.splitlines() if "pheme-delay-ms cannot be" in line]
    logged = [line for line in reasons if "refused a batch" in line]
    assert logged
    # The others drop the reason, or use a version of Produce that has no room for it.
    assert reasons != logged or client is not KAFKA_PYTHON


def test_http_gives_a_key_the_partition_that_kafkas_java_producer_does(shared_server, new_topic):
    keys = [letters * length for letters in ("k", "é", "鍵🕊") for length in range(40)]
    for count in (2, 7, 12):
        path = f"/v1/topics/{new_topic(count)}/batches"
        sent = shared_server.ask("POST", path, {"messages": [{"key": key} for key in keys]})["messages"]
        assert [each["partition"] for each in sent] == [java_partition(key, count) for key in keys]
