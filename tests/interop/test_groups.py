"""Members come and go, and every partition keeps exactly one reader."""

from contextlib import ExitStack

from harness.clients import AIOKAFKA, CONFLUENT, KAFKA_PYTHON, KCAT, each_client
from harness.records import numbered
from harness.waiting import wait_until

PARTITIONS = 4


def wait_for_even_shares(*members):
    def shared_evenly():
        shares = [member.partitions() for member in members]
        owned = sorted(partition for share in shares for partition in share)
        return owned == list(range(PARTITIONS)) and len({len(share) for share in shares}) == 1

    wait_until(shared_evenly, f"{len(members)} members share the partitions evenly")


def check_delivery(address, topic, label, *members):
    """Writes to every partition, and expects each record at its partition's owner alone."""
    records = [each for index in range(PARTITIONS) for each in numbered([label], partition=index)]
    CONFLUENT.write(address, topic, records)

    def delivered(member):
        return sorted(each["partition"] for each in member.all("record") if each["key"] == f"key-{label}")

    wait_until(lambda: sum(len(delivered(member)) for member in members) >= PARTITIONS, "all are delivered")
    assert [delivered(member) for member in members] == [sorted(member.partitions()) for member in members]


@each_client()
def test_partitions_move_when_a_member_joins_and_leaves(client, address, new_topic, name):
    topic = new_topic(PARTITIONS)
    with client.consumer(address, [topic], name) as first:
        wait_for_even_shares(first)
        with client.consumer(address, [topic], name) as second:
            wait_for_even_shares(first, second)
            check_delivery(address, topic, "shared", first, second)
        wait_for_even_shares(first)
        check_delivery(address, topic, "alone", first)


@each_client("cooperative")
def test_a_cooperative_member_gives_up_only_the_partitions_that_move(client, address, new_topic, name):
    topic = new_topic(PARTITIONS)
    with client.consumer(address, [topic], name, cooperative=True) as first:
        wait_for_even_shares(first)
        with client.consumer(address, [topic], name, cooperative=True) as second:
            wait_for_even_shares(first, second)
            check_delivery(address, topic, "shared", first, second)
            assert {partition for each in first.all("revoked") for partition in each} == second.partitions()


@each_client("static")
def test_a_static_member_comes_back_without_a_rebalance(client, address, new_topic, name):
    topic = new_topic(PARTITIONS)
    with client.consumer(address, [topic], name, instance="steady") as steady:
        wait_for_even_shares(steady)
        with client.consumer(address, [topic], name, instance="restarted") as crashed:
            wait_for_even_shares(steady, crashed)
            rebalances = len(steady.all("assigned"))
            crashed.kill()
        with client.consumer(address, [topic], name, instance="restarted") as restarted:
            wait_for_even_shares(steady, restarted)
            check_delivery(address, topic, "back", steady, restarted)
            assert len(steady.all("assigned")) == rebalances


@each_client()
def test_a_lone_member_joins_only_once(client, address, new_topic, name):
    """A leader that is answered before it knows its topic assigns nothing, and must join again."""
    with client.consumer(address, [new_topic(PARTITIONS)], name) as member:
        wait_for_even_shares(member)
        assert len(member.all("assigned")) == 1


def test_different_clients_share_one_group(address, new_topic, name):
    """kafkajs is left out: it gives its assignor a name that no other client knows."""
    topic = new_topic(PARTITIONS)
    with ExitStack() as stack:
        clients = KCAT, CONFLUENT, KAFKA_PYTHON, AIOKAFKA
        members = [stack.enter_context(client.consumer(address, [topic], name)) for client in clients]
        wait_for_even_shares(*members)
        check_delivery(address, topic, "mixed", *members)


def test_a_killed_members_partitions_move_once_its_session_ends(address, new_topic, name):
    topic = new_topic(PARTITIONS)
    # aiokafka has the shortest default session, 10 s.
    with AIOKAFKA.consumer(address, [topic], name) as survivor:
        with AIOKAFKA.consumer(address, [topic], name) as victim:
            wait_for_even_shares(survivor, victim)
            victim.kill()
        wait_for_even_shares(survivor)
        check_delivery(address, topic, "inherited", survivor)
