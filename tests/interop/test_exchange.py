"""Every client reads, in a group, what every client wrote."""

import pytest

from harness import wire
from harness.clients import CLIENTS, CODECS, each_client
from harness.records import contents, now_ms, numbered, offsets, record, where
from harness.waiting import wait_until

PARTITIONS = 3
COMPRESSIBLE = numbered(range(50), padding=" again" * 40)


def sample(writer):
    """Records that differ from each other in one way, with timestamps that do not follow the offsets."""
    records = [
        record(writer.name, "plain"),
        record(None, "no key"),
        record("no value", None),
        record("empty value", ""),
        record("ключ 鍵", "two\nlines, a \0 and a 🕊"),
        record("headers", "", headers=[("trace", "a=b"), ("Émpty", "")]),
        *numbered(range(200), partition=1),
        record("large", "0123456789" * 50_000, partition=2),
    ]
    return [each | {"timestamp": 1_700_000_000_000 + index * 37 % 101} for index, each in enumerate(records)]


@pytest.fixture(scope="module")
def samples(address, new_topic):
    """For each writer: its topic, and the times between which it wrote."""
    written = {}
    for writer in CLIENTS:
        topic, began = new_topic(PARTITIONS), now_ms()
        writer.write(address, topic, sample(writer))
        written[writer.name] = topic, range(began, now_ms() + 1)
    return written


@each_client(argument="reader")
def test_reads_what_each_client_wrote(reader, address, samples, name):
    topics = [topic for topic, _ in samples.values()]
    everything = reader.read(address, topics, name, sum(len(sample(writer)) for writer in CLIENTS))

    for writer in CLIENTS:
        topic, period = samples[writer.name]
        for partition in range(PARTITIONS):
            sent = where(sample(writer), partition=partition)
            read = where(everything, topic=topic, partition=partition)
            assert contents(read) == contents(sent), writer.name
            assert offsets(read) == list(range(len(sent))), writer.name
            if "timestamps" in writer.features:
                assert [each["timestamp"] for each in read] == [each["timestamp"] for each in sent], (
                    writer.name
                )
            else:
                assert all(each["timestamp"] in period for each in read), writer.name


@pytest.fixture(scope="module")
def compressed(address, new_topic):
    """The topic for each writer and codec."""
    topics = {}
    for writer in CLIENTS:
        for codec in writer.features.intersection(CODECS):
            topics[writer.name, codec] = new_topic()
            writer.write(address, topics[writer.name, codec], COMPRESSIBLE, codec=codec)
    return topics


@each_client(argument="writer")
def test_batches_are_stored_compressed(writer, address, compressed):
    """Clients fall back to no compression, silently, when they dislike the versions a broker offers."""
    plain_bytes = sum(len(each["value"]) for each in COMPRESSIBLE)
    for codec in writer.features.intersection(CODECS):
        batches = wire.stored_batches(address, compressed[writer.name, codec])
        assert {batch.codec for batch in batches} == {codec}
        assert sum(batch.size_bytes for batch in batches) < plain_bytes * 0.75, codec


@each_client(argument="reader")
def test_reads_each_clients_compressed_batches(reader, address, compressed, name):
    readable = {origin: topic for origin, topic in compressed.items() if origin[1] in reader.features}
    everything = reader.read(address, list(readable.values()), name, len(readable) * len(COMPRESSIBLE))
    for origin, topic in readable.items():
        assert contents(where(everything, topic=topic)) == contents(COMPRESSIBLE), origin


@each_client()
def test_writes_with_every_level_of_acknowledgement(client, address, new_topic, name):
    topic, sent = new_topic(), []
    for acks in (0, 1, -1):
        first, second = numbered(range(len(sent), len(sent) + 10)), numbered([f"after acks={acks}"])
        sent += first + second
        with client.producer(address, topic, acks=acks) as producer:
            for records, end in (first, len(sent) - 1), (second, len(sent)):
                producer.write(records)
                # With acks=0 only the log can tell that the records arrived.
                wait_until(
                    lambda end=end: wire.list_offset(address, topic, wire.LATEST) == end, "they arrive"
                )

    assert contents(client.read(address, [topic], name, len(sent))) == contents(sent)


@each_client()
def test_a_first_write_creates_its_topic_and_a_waiting_reader_gets_the_next(client, address, name):
    with client.producer(address, name) as producer:
        producer.write(numbered([0]))
        producer.wait_for_acknowledgements(1)
        with client.consumer(address, [name], name) as consumer:
            consumer.wait_for_records(1)
            producer.write(numbered([1]))
            consumer.wait_for_records(2)

    assert contents(consumer.all("record")) == contents(numbered([0, 1]))
