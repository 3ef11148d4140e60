"""A running driver, seen from the test."""

import contextlib
import json
import os
import signal
import subprocess
import threading

from .records import now_ms
from .waiting import DEADLINE_SECONDS, wait_until


class CallError(Exception):
    """The client reported that an admin call failed."""


class Driver:
    """Leaving its `with` block closes the client cleanly, or kills it if the test has failed."""

    def __init__(self, client, mode, options):
        self.name = client.name
        self.events = []
        self.process = subprocess.Popen(
            [*client.command, mode, json.dumps(options)],
            env=os.environ | client.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            # A group of its own, so that killing the driver also ends the kcat it started.
            process_group=0,
        )
        self.reader = threading.Thread(target=self.collect_events, daemon=True)
        self.reader.start()

    def collect_events(self):
        with self.process.stdout as output:
            for line in output:
                self.events.append(json.loads(line) | {"heard_ms": now_ms()})

    def write(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def all(self, kind):
        return [event[kind] for event in self.events if kind in event]

    def wait_until(self, condition, what):
        def holds():
            running = self.reader.is_alive()
            result = condition()
            assert result or running, f"{self.name} exited before it {what}"
            return result

        wait_until(holds, f"{self.name} {what}")

    def close(self):
        self.process.stdin.close()
        assert self.process.wait(DEADLINE_SECONDS) == 0, f"{self.name} failed"
        self.reader.join()

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if failure is None and not self.process.stdin.closed:
                self.close()
        finally:
            self.kill()


class Producer(Driver):
    def wait_for_acknowledgements(self, count):
        self.wait_until(lambda: sum(self.all("sent")) >= count, f"had {count} records acknowledged")


class Consumer(Driver):
    def wait_for_records(self, count):
        self.wait_until(lambda: len(self.all("record")) >= count, f"had read {count} records")

    def partitions(self):
        """Those that it owns now."""
        owned = set()
        for event in self.events:
            owned = owned - set(event.get("revoked", [])) | set(event.get("assigned", []))
        return owned


class Admin(Driver):
    def __getattr__(self, call):
        """`admin.create_topic(...)` runs the driver's call of that name."""

        def ask(*arguments):
            answered = len(self.events)
            self.write({"call": call, "arguments": arguments})
            self.wait_until(lambda: len(self.events) > answered, f"had answered {call}")
            if "error" in self.events[-1]:
                raise CallError(self.events[-1]["error"])
            return self.events[-1]["result"]

        return ask
