"""The pheme binary, on free ports and in a folder of its own."""

import contextlib
import http.client
import json
import os
import subprocess
import threading
import uuid

from .waiting import DEADLINE_SECONDS, wait_until


class Server:
    def __init__(self, folder, *flags):
        self.folder = folder
        self.flags = flags
        self.start()

    def start(self):
        """Ports that no flag names are new ones each time."""
        self.launch()
        self.wait_until_ready()

    def launch(self):
        self.process = subprocess.Popen(
            [os.environ["PHEME_BINARY"], "serve", "--auto-ports", *self.flags],
            cwd=self.folder,
            env={"XDG_CONFIG_HOME": str(self.folder / "config")},
            stdout=subprocess.PIPE,
            text=True,
        )

    def wait_until_ready(self):
        deadline = threading.Timer(DEADLINE_SECONDS, self.process.kill)
        deadline.start()
        try:
            self.read_report()
        finally:
            deadline.cancel()

    def read_report(self):
        with self.process.stdout as report:
            for label, value in (line.split(maxsplit=1) for line in report):
                if label == "kafka":
                    self.address = value.strip()
                if label == "mqtt":
                    self.mqtt = value.strip()
                if label == "http":
                    self.http = value.strip()
                if label == "ready":
                    return
        raise AssertionError(f"the server was not ready, and ended with {self.process.wait()}")

    def call(self, method, path, body=None, headers=None):
        """The status and the JSON of an HTTP answer."""
        with contextlib.closing(
            http.client.HTTPConnection(self.http, timeout=DEADLINE_SECONDS)
        ) as connection:
            connection.request(method, path, body and json.dumps(body), headers or {})
            response = connection.getresponse()
            return response.status, json.load(response)

    def ask(self, method, path, body=None):
        """The answer to a request that must succeed. It is repeated through a failover, and acts once."""
        key = {"Idempotency-Key": uuid.uuid4().hex}

        def attempt():
            outcome = self.call(method, path, body, key)
            return outcome[0] != 503 and outcome

        status, answer = wait_until(attempt, f"{path} is available")
        assert status < 300, answer
        return answer

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(DEADLINE_SECONDS) == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self.kill()
