"""The JSON-lines side of a Python driver; ../README.md describes it."""

import json
import logging
import ssl
import sys
import threading

HEARTBEAT_MS = 100
FETCH_WAIT_MS = 100

# kcat's driver emits from two threads.
OUTPUT = threading.Lock()


def emit(**event):
    with OUTPUT:
        print(json.dumps(event), flush=True)


def requests():
    return map(json.loads, sys.stdin)


def end_of_input():
    """An event that is set once the test closes our input."""
    ended = threading.Event()
    threading.Thread(target=lambda: (sys.stdin.read(), ended.set()), daemon=True).start()
    return ended


def encode(text):
    return None if text is None else text.encode()


def decode(data):
    return None if data is None else data.decode()


def send_arguments(record, timestamp_name):
    """A record as keyword arguments. The three Python clients agree on every name but one."""
    return {
        "partition": record["partition"],
        "key": encode(record["key"]),
        "value": encode(record["value"]),
        "headers": [(name, encode(value)) for name, value in record["headers"]],
        timestamp_name: record["timestamp"],
    }


def security_protocol(login):
    return "SASL_SSL" if "mechanism" in login else "SSL"


def login_arguments(login):
    """A login as keyword arguments, on which kafka-python and aiokafka agree."""
    if not login:
        return {}
    # kafka-python tells why a login failed only in its log.
    logging.basicConfig(level=logging.WARNING)
    context = ssl.create_default_context(cafile=login["ca"])
    if "certificate" in login:
        context.load_cert_chain(login["certificate"], login["key"])
    names = {
        "mechanism": "sasl_mechanism",
        "account": "sasl_plain_username",
        "password": "sasl_plain_password",
    }
    arguments = {names[name]: value for name, value in login.items() if name in names}
    return arguments | {"security_protocol": security_protocol(login), "ssl_context": context}


def isolation_argument(isolation):
    return {"isolation_level": isolation} if isolation else {}


def emit_sent(offsets):
    emit(sent=len(offsets), offsets=offsets)


def emit_record(topic, partition, offset, timestamp, key, value, headers):
    place = {"topic": topic, "partition": partition, "offset": offset, "timestamp": timestamp}
    headers = [(name, decode(value)) for name, value in headers or []]
    emit(record={**place, "key": decode(key), "value": decode(value), "headers": headers})


def emit_consumer_record(read):
    """For the ConsumerRecord of kafka-python and aiokafka."""
    emit_record(read.topic, read.partition, read.offset, read.timestamp, read.key, read.value, read.headers)


def emit_partitions(change, partitions):
    emit(**{change: sorted(each.partition for each in partitions)})


class Listener:
    """The rebalance listener of kafka-python and aiokafka."""

    def on_partitions_assigned(self, assigned):
        emit_partitions("assigned", assigned)

    def on_partitions_revoked(self, revoked):
        emit_partitions("revoked", revoked)


def answer_calls(admin, finish=lambda result: result):
    for request in requests():
        try:
            emit(result=finish(getattr(admin, request["call"])(*request["arguments"])))
        except Exception as error:
            emit(error=f"{type(error).__name__}: {error}")


def main(**modes):
    modes[sys.argv[1]](**json.loads(sys.argv[2]))
