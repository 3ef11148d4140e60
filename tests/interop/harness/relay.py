"""A loopback proxy: one address across restarts, and ways to lose acknowledgements or the route."""

import contextlib
import socket
import socketserver
import threading

from . import wire

PRODUCE = b"\0\0"


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Connection)
        self.address = "{}:{}".format(*self.server_address)
        # Where connections are passed on to; while it is None they are closed.
        self.target = None
        # While true, a connection that carries a Produce request gets no more replies.
        self.loses_acknowledgements = False
        self.clients = set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    @contextlib.contextmanager
    def broken(self):
        """Ends every connection, and each new one."""
        target, self.target = self.target, None
        for client in list(self.clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        yield
        self.target = target

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    muted = False

    def handle(self):
        self.server.clients.add(self.request)
        if not (target := self.server.target):
            return
        with contextlib.suppress(OSError), wire.connect(target) as upstream:
            threading.Thread(target=self.pass_replies, args=[upstream], daemon=True).start()
            while request := wire.read_frame(self.rfile):
                self.muted |= self.server.loses_acknowledgements and request.startswith(PRODUCE)
                upstream.sendall(wire.frame(request))
            upstream.shutdown(socket.SHUT_RDWR)

    def pass_replies(self, upstream):
        with contextlib.suppress(OSError):
            while data := upstream.recv(1 << 16):
                if not self.muted:
                    self.request.sendall(data)
        with contextlib.suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)
