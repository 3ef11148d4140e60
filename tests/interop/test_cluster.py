"""Nodes fail under load.

Leaving a `running_load` block checks that work goes on, that no record was lost, repeated or reordered,
and that committed offsets were kept.
"""

from contextlib import ExitStack

import pytest

from harness.clients import AIOKAFKA, CONFLUENT, KAFKA_PYTHON, KAFKAJS, KCAT
from harness.cluster import Cluster, addresses
from harness.load import running_load
from harness.waiting import wait_until


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def cluster(stack, tmp_path):
    return Cluster(stack, tmp_path)


def test_every_client_goes_on_when_the_leader_is_killed(cluster):
    with running_load(cluster.address, KCAT, CONFLUENT, KAFKA_PYTHON, AIOKAFKA, KAFKAJS) as load:
        leader = cluster.leader()
        leader.kill()
        load.wait_for_progress()
        load.check_commits_and_commit(addresses(cluster.others(leader)))

        leader.start()
        cluster.wait_until_whole()


def test_a_frozen_leader_is_replaced_and_does_no_harm_when_it_wakes(cluster):
    with running_load(cluster.address, CONFLUENT, AIOKAFKA) as load:
        leader = cluster.leader()
        with cluster.frozen(leader):
            cluster.wait_until_replaced(leader)
            load.write_once(addresses(cluster.others(leader)))
            load.check_commits_and_commit(addresses(cluster.others(leader)))
        cluster.wait_until_whole()


def test_clients_leave_a_leader_that_is_cut_off_from_its_peers(cluster):
    with running_load(cluster.address, CONFLUENT, AIOKAFKA) as load:
        leader = cluster.leader()
        with cluster.cut_off(leader):
            cluster.wait_until_replaced(leader)
            load.wait_for_progress()
            assert leader.status()["problem"]
            load.check_commits_and_commit(addresses(cluster.others(leader)))
        cluster.wait_until_whole()


def test_clients_that_cannot_reach_a_node_go_on_once_it_is_drained(stack, tmp_path):
    cluster = Cluster(stack, tmp_path, is_relayed=True)
    lost, other, _ = cluster.nodes
    number = lost.status()["node"]
    drain = f"/v1/cluster/nodes/{number}/drain"

    def leaders():
        return {group["leader"] for group in other.status()["groups"]}

    with running_load(cluster.address, CONFLUENT, AIOKAFKA) as load:
        with lost.relay.broken():
            assert number in leaders()
            assert other.call("PUT", drain)[0] < 300
            wait_until(lambda: leaders().isdisjoint({number, None}), "the others lead every group")
            load.wait_for_progress()
            load.check_commits_and_commit(addresses(cluster.others(lost)))
            cluster.wait_until_whole()
        assert other.call("DELETE", drain)[0] < 300
        wait_until(lambda: number in leaders(), "the node leads again")
        cluster.wait_until_whole()


def test_one_node_of_two_takes_over_unattended_and_the_other_returns_as_its_backup(stack, tmp_path):
    cluster = Cluster(stack, tmp_path, "--replication-factor", "2", "--takeover-after", "5s", size=2)
    primary, backup = cluster.nodes
    with running_load(cluster.address, CONFLUENT, AIOKAFKA) as load:
        primary.kill()
        wait_until(lambda: backup.status()["epoch"] == 1, "the backup has taken over")
        load.wait_for_progress()
        load.check_commits_and_commit(backup.address)

        primary.start()
        wait_until(lambda: primary.status()["epoch"] == 1, "the old primary has joined again")
        cluster.wait_until_whole()
        assert list(primary.folder.glob("pheme-data/set-aside-1/keyring"))


def test_nothing_is_lost_when_all_nodes_are_killed_at_once(cluster):
    with running_load(cluster.address, CONFLUENT, AIOKAFKA):
        for node in cluster.nodes:
            node.process.kill()
        for node in cluster.nodes:
            node.process.wait()
        for node in cluster.nodes:
            node.launch()
        for node in cluster.nodes:
            node.wait_until_ready()
        cluster.wait_until_whole()


def test_work_goes_on_through_a_rolling_restart(cluster):
    with running_load(cluster.address, CONFLUENT, AIOKAFKA) as load:
        for node in cluster.nodes:
            node.stop()
            load.wait_for_progress()
            node.start()
            cluster.wait_until_whole()
