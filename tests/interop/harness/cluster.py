"""Three pheme processes that form one cluster, and the ways in which they fail."""

import contextlib
import http.client
import json
import signal

from .network import Cut, PeerProxy, Port
from .server import Server
from .waiting import DEADLINE_SECONDS, wait_until

NODES = 3


class Node(Server):
    """Keeps its addresses across restarts."""

    def __init__(self, stack, folder, *flags):
        kafka, self.http, peer = (stack.enter_context(Port()).address for _ in range(3))
        self.proxy = stack.enter_context(PeerProxy(peer))
        folder.mkdir()
        listeners = ["--kafka", kafka, "--http", self.http, "--peer", peer]
        super().__init__(folder, *listeners, "--peer-advertise", self.proxy.address, *flags)
        stack.callback(self.kill)

    def status(self):
        with contextlib.closing(
            http.client.HTTPConnection(self.http, timeout=DEADLINE_SECONDS)
        ) as connection:
            connection.request("GET", "/v1/cluster")
            return json.load(connection.getresponse())


def addresses(nodes):
    return ",".join(node.address for node in nodes)


class Cluster:
    """Closing `stack` ends it."""

    def __init__(self, stack, folder):
        secret = folder / "secret"
        secret.touch(0o600)
        secret.write_text("5e" * 32)
        flags = "--cluster-secret-file", secret
        self.nodes = [Node(stack, folder / "1", *flags)]
        for number in range(2, NODES + 1):
            self.nodes.append(
                Node(stack, folder / str(number), *flags, "--join", self.nodes[0].proxy.address)
            )
        self.address = addresses(self.nodes)
        self.wait_until_whole()

    def wait_until_whole(self):
        """Every node sees three good copies of each group, and the leaders spread as they should be."""

        def is_whole(group):
            good = [copy for copy in group["copies"] if copy["is_voter"] and copy["is_in_step"]]
            return len(good) == NODES and group["leader"] == group["preferred_leader"]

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
            return len(up) == NODES - 1 and all(group["leader"] in up for group in status["groups"])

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
