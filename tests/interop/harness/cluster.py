"""Pheme processes that form one cluster, and the ways in which they fail."""

import contextlib
import signal

from .network import Cut, PeerProxy, Port
from .relay import Relay
from .server import Server
from .waiting import wait_until


class Node(Server):
    """Keeps its addresses across restarts."""

    def __init__(self, stack, folder, *flags, is_relayed):
        kafka, mqtt, self.http, peer = (stack.enter_context(Port()).address for _ in range(4))
        self.proxy = stack.enter_context(PeerProxy(peer))
        folder.mkdir()
        listeners = ["--kafka", kafka, "--mqtt", mqtt, "--http", self.http, "--peer", peer]
        if is_relayed:
            self.relay = stack.enter_context(Relay())
            self.relay.target = kafka
            kafka = self.relay.address
            listeners += ["--kafka-advertise", kafka]
        self.advertised = kafka
        super().__init__(folder, *listeners, "--peer-advertise", self.proxy.address, *flags)
        stack.callback(self.kill)

    def status(self):
        """Waits while the node reopens its store, as it does to take over or to join again."""

        def ask():
            code, status = self.call("GET", "/v1/cluster")
            return code == 200 and status

        return wait_until(ask, "the node answers")


def addresses(nodes):
    return ",".join(node.advertised for node in nodes)


class Cluster:
    """Closing `stack` ends it. With `is_relayed`, clients reach each node through its `relay`."""

    def __init__(self, stack, folder, *flags, size=3, is_relayed=False):
        secret = folder / "secret"
        secret.touch(0o600)
        secret.write_text("5e" * 32)
        flags = *flags, "--cluster-secret-file", secret
        self.nodes = []
        for number in range(size):
            join = ["--join", self.nodes[0].proxy.address] if self.nodes else []
            self.nodes.append(Node(stack, folder / str(number + 1), *flags, *join, is_relayed=is_relayed))
        self.address = addresses(self.nodes)
        self.wait_until_whole()

    def wait_until_whole(self):
        """Every node sees a good copy of each group on each node, and the leaders where they should be."""

        def is_whole(group):
            good = [copy for copy in group["copies"] if copy["is_voter"] and copy["is_in_step"]]
            return len(good) == len(self.nodes) and group["leader"] == group["preferred_leader"]

        def sees_all_whole(node):
            status = node.status()
            return status["is_settled"] and all(map(is_whole, status["groups"]))

        wait_until(lambda: all(map(sees_all_whole, self.nodes)), "the cluster is whole")

    def leader(self):
        """The node that leads the metadata. In a whole cluster it leads a third of the shards too."""

        def leads(node):
            status = node.status()
            return any(
                each["shard"] is None and each["leader"] == status["node"] for each in status["groups"]
            )

        return wait_until(lambda: next(filter(leads, self.nodes), None), "the metadata has a leader")

    def others(self, node):
        return [other for other in self.nodes if other is not node]

    def wait_until_replaced(self, node):
        """The others have given `node` up, and lead every group."""

        def goes_on(other):
            status = other.status()
            up = {each["id"] for each in status["nodes"] if each["state"] == "up"}
            return len(up) == len(self.nodes) - 1 and all(group["leader"] in up for group in status["groups"])

        wait_until(lambda: all(map(goes_on, self.others(node))), "the other nodes lead every group")

    @contextlib.contextmanager
    def frozen(self, node):
        node.process.send_signal(signal.SIGSTOP)
        yield
        node.process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def cut_off(self, node):
        """Clients can still reach it, and so could be told things that the majority never heard."""
        cut = Cut(node, self.others(node))
        for each in self.nodes:
            each.proxy.cut = cut
        try:
            yield
        finally:
            cut.healed.set()
