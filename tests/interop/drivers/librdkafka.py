"""Properties for the two clients that are built on librdkafka."""

from lines import FETCH_WAIT_MS, HEARTBEAT_MS, security_protocol


def producer_properties(codec=None, acks=None, idempotent=None, login=None):
    properties = {"compression.codec": codec, "acks": acks, "enable.idempotence": idempotent}
    return without_unset(properties) | login_properties(login)


def consumer_properties(cooperative=False, instance=None, login=None, isolation=None, ends=None):
    return login_properties(login) | without_unset(
        {
            "auto.offset.reset": "earliest",
            "heartbeat.interval.ms": HEARTBEAT_MS,
            "fetch.wait.max.ms": FETCH_WAIT_MS,
            "partition.assignment.strategy": "cooperative-sticky" if cooperative else None,
            "group.instance.id": instance,
            "isolation.level": isolation,
            "enable.partition.eof": ends,
        }
    )


def login_properties(login):
    if not login:
        return {}
    names = {
        "ca": "ssl.ca.location",
        "certificate": "ssl.certificate.location",
        "key": "ssl.key.location",
        "mechanism": "sasl.mechanisms",
        "account": "sasl.username",
        "password": "sasl.password",
    }
    properties = {names[name]: value for name, value in login.items()}
    return properties | {"security.protocol": security_protocol(login)}


def without_unset(properties):
    return {name: str(value).lower() for name, value in properties.items() if value is not None}
