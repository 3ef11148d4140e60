"""Admin calls and look-ups."""

import pytest

from harness.clients import CONFLUENT, each_client
from harness.driver import CallError
from harness.records import numbered, record

START = 1_700_000_000_000
# Two compressed batches whose timestamps go back and forth.
TIMES = [[START + 30, START + 10, START + 50], [START + 20, START + 70, START + 60]]


@pytest.fixture(scope="module")
def timed_topic(address, new_topic):
    topic = new_topic()
    sends = [[record(None, "tick " * 50, timestamp=time) for time in times] for times in TIMES]
    CONFLUENT.write(address, topic, *sends, codec="gzip")
    return topic


@each_client()
def test_a_time_finds_the_first_record_at_or_after_it(client, address, timed_topic):
    with client.admin(address) as admin:
        found = {
            delta: admin.offset_for_time(timed_topic, START + delta) for delta in (0, 30, 31, 51, 70, 71)
        }
    assert found == {0: 0, 30: 0, 31: 2, 51: 4, 70: 4, 71: None}


def test_the_record_with_the_latest_timestamp_is_found(admin, timed_topic):
    assert admin.offset_of_max_timestamp(timed_topic) == 4


@each_client()
def test_lists_the_broker_and_its_topics(client, address, new_topic):
    topic = new_topic(5)
    with client.admin(address) as admin:
        assert admin.brokers() == [address]
        assert admin.partition_counts()[topic] == 5


@each_client("admin")
def test_creates_describes_and_deletes_a_topic(client, address, name):
    with client.admin(address) as admin:
        admin.create_topic(name, 3, {"retention.ms": "3600000"})
        assert admin.partition_counts()[name] == 3
        settings = admin.topic_settings(name)
        assert (settings["retention.ms"], settings["cleanup.policy"]) == ("3600000", "delete")

        with pytest.raises(CallError, match=r"(?i)already.?exists"):
            admin.create_topic(name, 1, {})
        admin.delete_topic(name)
        assert name not in admin.partition_counts()

        with pytest.raises(CallError, match=r"(?i)invalid.?config"):
            admin.create_topic(name, 1, {"retention.ms": "soon"})
        assert name not in admin.partition_counts()


@each_client("admin")
def test_sees_a_groups_members_and_offsets(client, address, new_topic, name):
    topic = new_topic()
    client.write(address, topic, numbered(range(7)))
    with client.admin(address) as admin:
        with client.consumer(address, [topic], name) as consumer:
            consumer.wait_for_records(7)
            assert admin.describe_group(name) == ["Stable", 1]
        assert admin.describe_group(name) == ["Empty", 0]
        assert name in admin.groups()
        assert admin.committed_offset(name, topic) == 7
