"""Real MQTT clients, with each other and with clients of the other protocols."""

from contextlib import closing
from http.client import HTTPConnection
from urllib.request import urlopen

import pytest

from harness.clients import CONFLUENT
from harness.guarded import PASSWORD, Guarded
from harness.mqtt import CHROMIUM, MOSQUITTO, MQTTJS, PAHO, VERSIONS, url
from harness.records import contents, record
from harness.server import Server
from harness.waiting import DEADLINE_SECONDS

each_version = pytest.mark.parametrize("version", VERSIONS)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """It lets anyone in, and has an account for web pages, which are never anonymous."""
    folder = tmp_path_factory.mktemp("plain")
    (folder / "password").write_text(PASSWORD)
    with Server(folder, "--allow-anonymous", "--admin-password-file", "password") as server:
        yield server


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with Guarded(tmp_path_factory.mktemp("secure"), "--allow-anonymous") as server:
        server.add_accounts()
        yield server


@each_version
@pytest.mark.parametrize(
    ("client", "scheme"),
    [(client, scheme) for client in (MOSQUITTO, PAHO, MQTTJS, CHROMIUM) for scheme in client.schemes],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_client_gets_what_it_publishes_at_every_qos(client, scheme, version, plain, secure, name):
    if scheme in ("mqtts", "wss"):
        server, login = secure, secure.ca | {"account": "billing", "password": PASSWORD}
    else:
        server, login = plain, {"account": "admin", "password": PASSWORD} if client is CHROMIUM else None
    topic = f"orders/{name}/Living room é"
    properties = {"unit": "°F"} if version == "5" else {}
    # The last is longer than a WebSocket frame's shorter forms allow.
    payloads = ["68", "", "69" * 40_000]
    with client.connect(
        url(server, scheme), version=version, filters=[f"orders/{name}/+"], login=login
    ) as device:
        device.wait_until_ready()
        for qos, payload in enumerate(payloads):
            device.send(topic, payload, qos, properties=properties)
            device.wait_for_messages(qos + 1)
    assert device.all("message") == [
        {"topic": topic, "payload": each, "properties": properties} for each in payloads
    ]


def test_a_page_of_another_site_is_not_let_in_anonymously(plain):
    with CHROMIUM.connect(url(plain, "ws")) as page:
        page.wait_for_refusal()


def test_a_page_of_another_site_gains_nothing_from_the_browsers_certificate(secure):
    login = secure.login("certificate")
    with PAHO.connect(url(secure, "wss"), login=login) as device:
        device.wait_until_ready()
    with PAHO.connect(url(secure, "wss"), login=login, origin="https://pages.example") as page:
        page.wait_for_refusal()


def test_the_command_line_logs_in_over_tls(secure):
    secure.administer("pub", "orders/notice", "closed", "--retain")
    with MOSQUITTO.connect(
        url(secure, "mqtts"), filters=["orders/notice"], login=secure.login("certificate")
    ) as device:
        assert device.wait_for_messages(1) == ["orders/notice closed"]


def test_a_reading_reaches_a_thermostat_and_a_kafka_consumer(tmp_path):
    with Server(tmp_path) as server:
        with MQTTJS.connect(url(server, "ws"), version="3.1.1", filters=["bedroom/+"]) as thermostat:
            thermostat.wait_until_ready()
            with MOSQUITTO.connect(url(server)) as sensor:
                sensor.send("bedroom/temperature", "68", properties={"unit": "F"})
            assert thermostat.wait_for_messages(1) == ["bedroom/temperature 68"]
        records = CONFLUENT.read(server.address, ["mqtt"], "billing", 1)
        assert contents(records) == [("bedroom/temperature", "68", [["unit", "F"]])]


@each_version
def test_a_sleeping_device_gets_commands_from_kafka_and_http_on_waking(plain, version, name):
    def wake():
        return PAHO.connect(url(plain), version=version, filters=[f"{name}/#"], client_id=name)

    with wake() as device:
        assert not device.wait_until_ready()
    CONFLUENT.write(plain.address, "mqtt", [record(f"{name}/valve", "open")], codec="zstd")
    urlopen(f"http://{plain.http}/v1/topics/mqtt/messages?key={name}/lamp", b"on", DEADLINE_SECONDS).close()
    with wake() as device:
        assert device.wait_until_ready()
        assert device.wait_for_messages(2) == [f"{name}/valve open", f"{name}/lamp on"]


def test_a_page_that_is_served_under_an_allowed_name_needs_no_login(tmp_path):
    def status(host):
        with closing(HTTPConnection(server.http, timeout=DEADLINE_SECONDS)) as connection:
            connection.request("GET", "/v1/mqtt/routes", headers={"Host": host, "Origin": f"http://{host}"})
            return connection.getresponse().status

    with Server(tmp_path, "--http-allow-host", "one.example,two.example") as server:
        assert [status("two.example:8080"), status("pages.example")] == [200, 403]
