"""The MQTT clients under test."""

import os
import shutil
import sys
from dataclasses import dataclass, field

from .clients import DRIVERS, TOOLS
from .driver import Driver

VERSIONS = {"3.1.1": 4, "5": 5}


class Device(Driver):
    def wait_until_ready(self):
        """Returns whether the server had its state."""
        self.wait_until(lambda: self.all("ready"), "was connected and subscribed")
        return self.all("ready")[-1]

    def wait_for_refusal(self):
        self.wait_until(lambda: self.all("refused") or self.all("ready"), "was answered")
        assert not self.all("ready")

    def send(self, topic, payload, qos=1, retain=False, properties=None):
        self.write(
            {"topic": topic, "payload": payload, "qos": qos, "retain": retain, "properties": properties or {}}
        )

    def wait_for_acknowledgements(self, count):
        self.wait_until(lambda: len(self.all("sent")) >= count, f"had {count} messages acknowledged")

    def wait_for_messages(self, count):
        """Returns all that it has, as `topic payload`."""
        self.wait_until(lambda: len(self.all("message")) >= count, f"had {count} messages")
        return [f"{each['topic']} {each['payload']}" for each in self.all("message")]


@dataclass(frozen=True)
class MqttClient:
    name: str
    command: list
    schemes: list
    environment: dict = field(default_factory=dict)

    def connect(self, *urls, version="5", filters=(), qos=2, **options):
        """With a `client_id`, its state outlives the connection."""
        options |= {"urls": urls, "version": VERSIONS[version], "filters": filters, "qos": qos}
        return Device(self, "connect", options)


def url(server, scheme="mqtt"):
    return f"{scheme}://{server.http}/mqtt" if scheme.startswith("ws") else f"{scheme}://{server.mqtt}"


TCP, WEBSOCKET = ["mqtt", "mqtts"], ["ws", "wss"]
IN_NODE = {"NODE_PATH": TOOLS / "node_modules", "CHROMIUM": ""}
IN_CHROMIUM = IN_NODE | {"CHROMIUM": os.environ.get("CHROMIUM") or shutil.which("chromium") or "chromium"}

MOSQUITTO = MqttClient("mosquitto", [sys.executable, DRIVERS / "mosquitto_driver.py"], TCP)
PAHO = MqttClient("paho-mqtt", [sys.executable, DRIVERS / "paho_driver.py"], TCP + WEBSOCKET)
MQTTJS = MqttClient("mqttjs", ["node", DRIVERS / "mqttjs_driver.js"], TCP + WEBSOCKET, IN_NODE)
CHROMIUM = MqttClient("mqttjs-chromium", MQTTJS.command, WEBSOCKET, IN_CHROMIUM)
