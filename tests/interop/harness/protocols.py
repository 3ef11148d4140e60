"""Each protocol's way to write to a topic and to follow it, for scenarios that run through every pair.

`writer` and `reader` are context managers. A writer is a function that returns once the records that it is
given are acknowledged. A reader is a function that gives each value that it has read so far, and when.
"""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from .clients import CONFLUENT
from .cluster import addresses
from .mqtt import PAHO, url
from .records import now_ms


class Kafka:
    name = "kafka"

    @contextlib.contextmanager
    def writer(self, nodes, topic):
        with CONFLUENT.producer(addresses(nodes), topic, idempotent=True) as producer:

            def write(records):
                count = sum(producer.all("sent")) + len(records)
                producer.write(records)
                producer.wait_for_acknowledgements(count)

            yield write

    @contextlib.contextmanager
    def reader(self, nodes, topic):
        with CONFLUENT.consumer(addresses(nodes), [topic], None) as consumer:
            events = consumer.events
            yield lambda: [(each["record"]["value"], each["heard_ms"]) for each in events if "record" in each]


class Http:
    name = "http"

    @contextlib.contextmanager
    def writer(self, nodes, topic):
        def message(record):
            return record | {"headers": [{"name": name, "value": value} for name, value in record["headers"]]}

        path = f"/v1/topics/{topic}/batches"
        yield lambda records: nodes[0].ask("POST", path, {"messages": list(map(message, records))})

    @contextlib.contextmanager
    def reader(self, nodes, topic):
        read, ended = [], threading.Event()

        def follow():
            start = "from=earliest"
            while not ended.is_set():
                page = nodes[0].ask("GET", f"/v1/topics/{topic}/messages?wait_ms=200&{start}")
                read.extend((message["value"], now_ms()) for message in page["messages"])
                start = f"cursor={page['cursor']}"

        with ThreadPoolExecutor(1) as thread:
            following = thread.submit(follow)
            try:
                yield read.copy
            finally:
                ended.set()
                following.result()


class Mqtt:
    """The topic needs a route of `TOPIC/#`, and its records such keys."""

    name = "mqtt"

    @contextlib.contextmanager
    def writer(self, nodes, _topic):
        with PAHO.connect(url(nodes[0]), pipelined=True) as device:

            def write(records):
                count = len(device.all("sent")) + len(records)
                for record in records:
                    properties = dict(record["headers"])
                    device.send(
                        record["key"],
                        record["value"],
                        int(properties.pop("mqtt-qos", 1)),
                        properties=properties,
                    )
                device.wait_for_acknowledgements(count)

            yield write

    @contextlib.contextmanager
    def reader(self, nodes, topic):
        with PAHO.connect(url(nodes[0]), filters=[f"{topic}/#"], client_id=topic) as device:
            device.wait_until_ready()
            events = device.events
            yield lambda: [
                (each["message"]["payload"], each["heard_ms"]) for each in events if "message" in each
            ]


PROTOCOLS = [Kafka(), Http(), Mqtt()]
