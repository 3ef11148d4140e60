"""Real clients log in over TLS, and are told clearly when they may not."""

import pytest

from harness.clients import CLIENTS, CONFLUENT, each_client
from harness.guarded import Guarded, issue
from harness.records import contents, numbered
from harness.waiting import wait_until

RECORDS = numbered(range(20), padding=" again" * 2000)

# As the clients spell them.
NOT_AUTHORIZED = ["Topic authorization failed", "TopicAuthorizationFailed"]

# kafka-python 2.0 cannot be told of a wrong password, since it sends bare tokens, and drops a topic's error.
each_telling_client = pytest.mark.parametrize(
    "client", [each for each in CLIENTS if each.name != "kafka-python-2.0"], ids=lambda client: client.name
)


def guarded(folder):
    with Guarded(folder) as server:
        server.add_accounts()
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    yield from guarded(tmp_path_factory.mktemp("guarded"))


@pytest.fixture
def own_server(tmp_path):
    """For failed logins, which are rate-limited by address, and for changes to the server."""
    yield from guarded(tmp_path)


def assert_complains(client, capfd, server, topic, login, complaints):
    """Some clients exit and some retry, but each must name the cause, and have nothing acknowledged."""
    heard = []

    def has_complained():
        heard.append(capfd.readouterr().err)
        return any(complaint in "".join(heard) for complaint in complaints)

    with client.producer(server.address, topic, login=login) as producer:
        producer.write(numbered(range(1)))
        try:
            wait_until(has_complained, f"{client.name} named the cause")
        finally:
            print("".join(heard))
        producer.kill()
    assert producer.all("sent") == []


@each_client()
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "certificate"])
def test_a_client_logs_in_and_reads_what_it_wrote(server, client, mechanism, name):
    topic, login = f"orders.{name}", server.login(mechanism)
    client.write(server.address, topic, RECORDS, login=login)
    with client.consumer(server.address, [topic], name, login=login) as consumer:
        consumer.wait_for_records(len(RECORDS))
    assert contents(consumer.all("record")) == contents(RECORDS)


@each_telling_client
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_wrong_password_is_reported(own_server, client, mechanism, capfd):
    login = own_server.login(mechanism, "not the password")
    complaints = ["SASL authentication", "SaslAuthenticationFailed", "authentication failed"]
    assert_complains(client, capfd, own_server, "orders.any", login, complaints)


@each_telling_client
def test_a_missing_permission_is_reported(server, client, capfd):
    assert_complains(client, capfd, server, "payroll", server.login("PLAIN"), NOT_AUTHORIZED)


@each_telling_client
def test_a_missing_login_is_reported(server, client, capfd):
    assert_complains(
        client, capfd, server, "orders.any", server.ca, [*NOT_AUTHORIZED, "ClusterAuthorizationFailed"]
    )


def test_a_certificate_is_replaced_under_running_clients(own_server, capfd):
    address, topic, login = own_server.address, "orders.renewed", own_server.login("SCRAM-SHA-256")
    with CONFLUENT.producer(address, topic, login=login) as producer:
        producer.write(RECORDS)
        producer.wait_for_acknowledgements(len(RECORDS))
        with CONFLUENT.consumer(address, [topic], "readers", login=login) as consumer:
            consumer.wait_for_records(len(RECORDS))
            issue(own_server.folder, "server", "renewed")
            wait_until(own_server.shows_its_certificate_file, "the new certificate was in use")
            producer.write(RECORDS)
            consumer.wait_for_records(2 * len(RECORDS))
    assert contents(consumer.all("record")) == contents(RECORDS) * 2
    assert "Disconnected" not in capfd.readouterr().err
    CONFLUENT.write(address, topic, RECORDS, login=login)
