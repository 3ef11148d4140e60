"""What clients were promised still holds after the server is killed."""

from harness import wire
from harness.clients import CONFLUENT, each_client
from harness.records import contents, numbered, offsets
from harness.server import Server
from harness.waiting import wait_until

TOPIC, GROUP = "orders", "billing"


@each_client("idempotent")
def test_a_write_that_is_retried_across_a_crash_is_stored_once(client, tmp_path, relay):
    before, during, after = numbered(range(10)), numbered(range(10, 20)), numbered(range(20, 30))
    with Server(tmp_path, "--kafka-advertise", relay.address) as server:
        relay.target = server.address
        with client.producer(relay.address, TOPIC, idempotent=True) as producer:
            producer.write(before)
            producer.wait_for_acknowledgements(10)

            # The worst moment to crash: the records are stored, and the client does not know.
            relay.loses_acknowledgements = True
            producer.write(during)
            wait_until(lambda: wire.list_offset(server.address, TOPIC, wire.LATEST) > 10, "they are stored")
            relay.target = None
            server.kill()
            assert producer.all("sent") == [10]

            server.start()
            relay.loses_acknowledgements, relay.target = False, server.address
            producer.write(after)
            producer.wait_for_acknowledgements(30)

        assert all(batch.producer_id >= 0 for batch in wire.stored_batches(server.address, TOPIC))
        assert wire.list_offset(server.address, TOPIC, wire.LATEST) == 30
        assert contents(CONFLUENT.read(relay.address, [TOPIC], GROUP, 30)) == contents(
            before + during + after
        )


@each_client()
def test_a_group_resumes_where_it_committed_before_a_crash(client, tmp_path):
    with Server(tmp_path) as server:
        client.write(server.address, TOPIC, numbered(range(10)))
        assert offsets(client.read(server.address, [TOPIC], GROUP, 10)) == list(range(10))
        client.write(server.address, TOPIC, numbered(range(10, 15)))

        server.kill()
        server.start()
        assert contents(client.read(server.address, [TOPIC], GROUP, 5)) == contents(numbered(range(10, 15)))


@each_client("admin")
def test_topic_settings_are_the_same_after_a_restart(client, tmp_path):
    with Server(tmp_path) as server:
        with client.admin(server.address) as admin:
            admin.create_topic(TOPIC, 1, {"cleanup.policy": "compact"})
            settings = admin.topic_settings(TOPIC)
        server.stop()
        server.start()
        with client.admin(server.address) as admin:
            assert admin.topic_settings(TOPIC) == settings
    assert settings["cleanup.policy"] == "compact"
