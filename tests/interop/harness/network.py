"""Loopback addresses that outlast a process, and a network between nodes that can be cut."""

import contextlib
import os
import socket
import socketserver
import threading
from pathlib import Path

from . import wire


class Port(socket.socket):
    """Bound and not listening: a server that is given the address can take it, and nothing else will."""

    def __init__(self):
        super().__init__()
        self.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.bind(("127.0.0.1", 0))
        self.address = "{}:{}".format(*self.getsockname())


def far_end(connection):
    """The name that a process's descriptor for the other end of this loopback connection links to."""
    ports = [f"{address[1]:04X}" for address in (connection.getpeername(), connection.getsockname())]
    for row in map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:]):
        if [row[1][-4:], row[2][-4:]] == ports:
            return f"socket:[{row[9]}]"
    # The table can skip a row while it changes. The caller will connect again.
    raise ConnectionError("its other end was not found")


def descriptors(process):
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            yield os.readlink(descriptor)


class Cut:
    """Isolates one node from its peers. As on a real network, bytes wait and no end is told."""

    def __init__(self, node, others):
        self.node, self.others = node, others
        self.spared = set()
        self.healed = threading.Event()

    def hold(self, proxy, caller):
        """Returns once the cut has healed, or at once if it is one of the others calling another."""
        if self.healed.is_set() or caller in self.spared:
            return
        if proxy is not self.node.proxy and any(caller in descriptors(each.process) for each in self.others):
            self.spared.add(caller)
        else:
            self.healed.wait()


class PeerProxy(socketserver.ThreadingTCPServer):
    """The address that a node advertises to its peers, so every connection between nodes crosses one."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), PeerConnection)
        self.address = "{}:{}".format(*self.server_address)
        self.target = target
        self.cut = None
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class PeerConnection(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), wire.connect(self.server.target) as upstream:
            self.caller = far_end(self.request)
            threading.Thread(target=self.carry, args=[upstream, self.request], daemon=True).start()
            self.carry(self.request, upstream)

    def carry(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self.wait_while_cut()
                sink.sendall(data)
        self.wait_while_cut()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def wait_while_cut(self):
        if cut := self.server.cut:
            cut.hold(self.server, self.caller)
