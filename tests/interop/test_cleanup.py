"""Clients read logs that retention or compaction has thinned out, and reach the end."""

import subprocess

import pytest

from harness import wire
from harness.clients import CONFLUENT, each_client
from harness.records import contents, numbered, offsets, record, where
from harness.waiting import DEADLINE_SECONDS, wait_until

EAGER_COMPACTION = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "100"}
PADDING = " again" * 20

# Sent as one batch a line. Compaction makes holes at the start, the middle and the end of a batch,
# removes a batch whole, and leaves one right before the last record.
UPDATES = [
    [("a", "old"), ("b", "kept"), ("c", "old"), ("d", "kept"), ("e", "old")],
    [("f", "old"), ("g", "old")],
    [("a", "kept"), ("c", "kept"), ("e", "kept"), ("f", None)],
    [("g", None)],
]


def start_of(address, topic):
    return wire.list_offset(address, topic, wire.EARLIEST)


def kcat_to_the_end(address, topic):
    command = ["kcat", "-C", "-b", address, "-t", topic, "-e", "-f", "%o\n"]
    return [int(line) for line in subprocess.check_output(command, timeout=DEADLINE_SECONDS).split()]


@pytest.fixture(scope="module")
def compacted(address, new_topic):
    """The offsets that remain, for each compacted topic."""
    sends = [[record(key, value and value + PADDING) for key, value in batch] for batch in UPDATES]
    remaining = {}
    for codec in (None, "gzip", "snappy"):
        # The log's last record always stays, even as an expired tombstone.
        for tombstone_ms, kept in ("86400000", [1, 3, 7, 8, 9, 10, 11]), ("0", [1, 3, 7, 8, 9, 11]):
            topic = new_topic(settings=EAGER_COMPACTION | {"delete.retention.ms": tombstone_ms})
            CONFLUENT.write(address, topic, *sends, codec=codec)
            remaining[topic] = kept

    def is_compacted(topic):
        return sum(batch.record_count for batch in wire.stored_batches(address, topic)) <= len(
            remaining[topic]
        )

    wait_until(lambda: all(map(is_compacted, remaining)), "the topics are compacted")
    return remaining


@each_client()
def test_reads_a_compacted_topic_to_its_end(client, address, compacted, name):
    sent = [(key, value and value + PADDING, []) for batch in UPDATES for key, value in batch]
    everything = client.read(address, list(compacted), name, sum(map(len, compacted.values())))
    for topic, kept in compacted.items():
        read = where(everything, topic=topic)
        assert offsets(read) == kept
        assert contents(read) == [sent[offset] for offset in kept]


def test_kcat_exits_at_the_end_of_a_compacted_topic(address, compacted):
    assert {topic: kcat_to_the_end(address, topic) for topic in compacted} == compacted


def test_records_expire_and_the_offsets_go_on(address, new_topic):
    topic = new_topic(settings={"retention.ms": "500", "segment.ms": "100"})
    CONFLUENT.write(address, topic, numbered(range(10)))
    wait_until(lambda: start_of(address, topic) == 10, "the records expire")

    assert kcat_to_the_end(address, topic) == []
    CONFLUENT.write(address, topic, numbered([10]))
    assert wire.list_offset(address, topic, wire.LATEST) == 11


@pytest.fixture(scope="module")
def trimmed(address, new_topic):
    """A topic that was given 60 records of 100 kB and may keep 1 MiB."""
    topic = new_topic(settings={"retention.bytes": str(1 << 20), "segment.bytes": str(1 << 20)})
    CONFLUENT.write(address, topic, *(numbered([number], padding="." * 100_000) for number in range(60)))
    # At most one segment more than the limit stays.
    wait_until(lambda: start_of(address, topic) >= 38, "the oldest records are dropped")
    return topic


@each_client()
def test_a_new_group_starts_at_the_oldest_record_that_is_left(client, address, trimmed, name):
    with client.consumer(address, [trimmed], name) as consumer:
        consumer.wait_until(lambda: 59 in offsets(consumer.all("record")), "had read the last record")

    start = start_of(address, trimmed)
    assert start <= 50
    assert offsets(consumer.all("record")) == list(range(start, 60))
