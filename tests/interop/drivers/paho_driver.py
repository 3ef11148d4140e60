"""Drives paho-mqtt; ../README.md describes the lines."""

import threading
from urllib.parse import urlsplit

from paho.mqtt.client import CallbackAPIVersion, Client
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from lines import emit, main, requests


def properties_of(kind, **values):
    properties = Properties(kind)
    for name, value in values.items():
        if value:
            setattr(properties, name, value)
    return properties


def emit_message(_client, _data, message):
    pairs = getattr(message.properties, "UserProperty", [])
    emit(message={"topic": message.topic, "payload": message.payload.decode(), "properties": dict(pairs)})


def connect(urls, version, filters, qos, client_id="", login=None, origin=None, pipelined=False):
    url, login = urlsplit(urls[0]), login or {}
    transport = "websockets" if url.scheme.startswith("ws") else "tcp"
    is_clean = None if version == 5 else not client_id
    client = Client(CallbackAPIVersion.VERSION2, client_id, is_clean, protocol=version, transport=transport)
    client.reconnect_delay_set(0.1, 0.1)
    if "ca" in login:
        client.tls_set(login["ca"], login.get("certificate"), login.get("key"))
    if "account" in login:
        client.username_pw_set(login["account"], login["password"])
    if origin:
        client.ws_set_options(headers={"Origin": origin})
    ready, acknowledged = threading.Event(), threading.Semaphore(0)

    def become_ready(is_resumed):
        emit(ready=is_resumed)
        ready.set()

    def on_connect(_client, _data, flags, reason, _properties):
        if reason.is_failure:
            emit(refused=str(reason))
            ready.set()
        elif filters and not flags.session_present:
            client.subscribe([(each, qos) for each in filters])
        else:
            become_ready(flags.session_present)

    def on_publish(_client, _data, _id, reason, _properties):
        emit(**({"refused": str(reason)} if reason.is_failure else {"sent": 1}))
        acknowledged.release()

    client.on_connect, client.on_message = on_connect, emit_message
    client.on_subscribe = lambda *_: become_ready(False)
    client.on_publish = on_publish
    state = properties_of(PacketTypes.CONNECT, SessionExpiryInterval=client_id and 3600)
    client.connect(
        url.hostname,
        url.port,
        **({"clean_start": not client_id, "properties": state} if version == 5 else {}),
    )
    client.loop_start()
    ready.wait()
    for message in requests():
        properties = properties_of(PacketTypes.PUBLISH, UserProperty=list(message["properties"].items()))
        client.publish(
            message["topic"],
            message["payload"],
            message["qos"],
            message["retain"],
            properties if version == 5 else None,
        )
        if not pipelined:
            acknowledged.acquire()
    client.disconnect()
    client.loop_stop()


main(connect=connect)
