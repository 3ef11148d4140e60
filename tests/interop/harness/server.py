"""The pheme binary, on free ports and in a folder of its own."""

import os
import subprocess
import threading

from .waiting import DEADLINE_SECONDS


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
