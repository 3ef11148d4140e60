"""The clients under test and what each can do."""

import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from .driver import Admin, Consumer, Producer

DRIVERS = Path(__file__).parent.parent / "drivers"
TOOLS = Path(os.environ["INTEROP_TOOLS"])
CODECS = ("gzip", "snappy", "lz4", "zstd")


@dataclass(frozen=True)
class Client:
    name: str
    command: list
    features: set
    environment: dict = field(default_factory=dict)

    def producer(self, address, topic, **options):
        return Producer(self, "produce", {"address": address, "topic": topic, **options})

    def consumer(self, address, topics, group, **options):
        return Consumer(self, "consume", {"address": address, "topics": topics, "group": group, **options})

    def admin(self, address):
        return Admin(self, "admin", {"address": address})

    def write(self, address, topic, *sends, **options):
        """Each list in `sends` is acknowledged before the next is sent, so they never share a batch."""
        with self.producer(address, topic, **options) as producer:
            for records in sends:
                producer.write(records)
        assert producer.all("sent") == [len(records) for records in sends]

    def read(self, address, topics, group, count):
        """Joins `group`, reads at least `count` records, commits and leaves."""
        with self.consumer(address, topics, group) as consumer:
            consumer.wait_for_records(count)
        return consumer.all("record")


def python_client(name, driver, *features):
    return Client(
        name,
        [sys.executable, DRIVERS / driver],
        {*CODECS, "idempotent", "static", "alone", "isolation", "ends", *features},
    )


KCAT = python_client("kcat", "kcat_driver.py", "cooperative")
CONFLUENT = python_client("confluent-kafka", "confluent_driver.py", "cooperative", "timestamps", "admin")
KAFKA_PYTHON = python_client("kafka-python", "kafka_python_driver.py", "cooperative", "timestamps", "admin")
AIOKAFKA = python_client("aiokafka", "aiokafka_driver.py", "timestamps", "admin")
KAFKAJS = Client(
    "kafkajs",
    ["node", DRIVERS / "kafkajs_driver.js"],
    {"gzip", "snappy", "idempotent", "timestamps", "admin", "isolation", "ends"},
    {
        "NODE_PATH": TOOLS / "node_modules",
        "KAFKAJS_PACKAGE": "kafkajs",
        "KAFKAJS_NO_PARTITIONER_WARNING": "1",
    },
)

[OLD_LIBRDKAFKA] = TOOLS.glob("librdkafka-1.8/*.libs/librdkafka*")
CLIENTS = [
    KCAT,
    CONFLUENT,
    KAFKA_PYTHON,
    AIOKAFKA,
    KAFKAJS,
    replace(KCAT, name="kcat-librdkafka-1.8", environment={"LD_PRELOAD": OLD_LIBRDKAFKA}),
    replace(
        KAFKA_PYTHON,
        name="kafka-python-2.0",
        features=KAFKA_PYTHON.features - {"idempotent", "cooperative", "static", "isolation"},
        environment={"PYTHONPATH": TOOLS / "kafka-python-2.0"},
    ),
    replace(
        KAFKAJS,
        name="kafkajs-1.15",
        features=KAFKAJS.features - {"idempotent", "ends"},
        environment=KAFKAJS.environment | {"KAFKAJS_PACKAGE": "kafkajs-1.15"},
    ),
]


def each_client(*features, argument="client"):
    """Runs a test once for every client that has these features."""
    clients = [client for client in CLIENTS if client.features >= set(features)]
    return pytest.mark.parametrize(argument, clients, ids=lambda client: client.name)
