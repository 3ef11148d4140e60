"""Properties for the two clients that are built on librdkafka."""

from lines import FETCH_WAIT_MS, HEARTBEAT_MS


def producer_properties(codec=None, acks=None, idempotent=None):
    return without_unset({"compression.codec": codec, "acks": acks, "enable.idempotence": idempotent})


def consumer_properties(cooperative=False, instance=None):
    return without_unset(
        {
            "auto.offset.reset": "earliest",
            "heartbeat.interval.ms": HEARTBEAT_MS,
            "fetch.wait.max.ms": FETCH_WAIT_MS,
            "partition.assignment.strategy": "cooperative-sticky" if cooperative else None,
            "group.instance.id": instance,
        }
    )


def without_unset(properties):
    return {name: str(value).lower() for name, value in properties.items() if value is not None}
