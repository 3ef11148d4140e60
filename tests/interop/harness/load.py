"""Clients that write and read without pause, and the account of what they were promised."""

import contextlib
import itertools
import threading

from .clients import CONFLUENT, KCAT
from .driver import CallError
from .records import numbered, offsets, where
from .waiting import wait_until

TOPIC = "orders"
# One on each shard.
PARTITIONS = 6
# Enough that every node coordinates some.
IDLE_GROUPS = [f"idle-{number}" for number in range(9)]
# One for the client to work on, and one to start on at once.
ROUNDS_IN_FLIGHT = 2


def one_round(writer, number):
    """A few records for each partition. kcat needs a process for each, so it takes them in turn."""
    partitions = [number % PARTITIONS] if writer == KCAT.name else range(PARTITIONS)
    labels = [f"{writer}-{number}-{index}" for index in range(3)]
    return [each for partition in partitions for each in numbered(labels, partition=partition)]


def places(records):
    return {(each["partition"], each["offset"], each["key"], each["value"]) for each in records}


def wait_until_read(consumer, records):
    missing, looked_at = {(each["partition"], each["key"]) for each in records}, 0

    def has_all():
        nonlocal looked_at
        events = consumer.events[looked_at:]
        looked_at += len(events)
        read = (event["record"] for event in events if "record" in event)
        missing.difference_update((each["partition"], each["key"]) for each in read)
        return not missing

    consumer.wait_until(has_all, "had read the latest records")


def at_coordinator(call, *arguments):
    """librdkafka's admin calls leave it to their caller to try again when a coordinator moves."""

    def attempt():
        try:
            return [call(*arguments)]
        except CallError as error:
            if "COORDINATOR" not in str(error):
                raise

    return wait_until(attempt, "a coordinator answers")[0]


class Writer:
    """Feeds an idempotent producer round after round."""

    def __init__(self, stack, client, address):
        self.producer = stack.enter_context(client.producer(address, TOPIC, idempotent=True))
        self.rounds = []
        self.stopping = threading.Event()
        self.feeder = threading.Thread(target=self.feed, daemon=True)
        self.feeder.start()
        stack.callback(self.stop)

    def feed(self):
        while not self.stopping.wait(0.01):
            if len(self.rounds) - len(self.producer.events) < ROUNDS_IN_FLIGHT:
                self.rounds.append(one_round(self.producer.name, len(self.rounds)))
                self.producer.write(self.rounds[-1])

    def wait_for_rounds(self, count):
        self.producer.wait_until(lambda: len(self.producer.events) >= count, f"had written {count} rounds")

    def stop(self):
        self.stopping.set()
        self.feeder.join()


class Load:
    """Each client has a producer, and a consumer in a group of its own. Closing `stack` ends them."""

    def __init__(self, stack, address, clients):
        self.address = address
        with CONFLUENT.admin(address) as admin:
            admin.create_topic(TOPIC, PARTITIONS, {})
        self.consumers = [stack.enter_context(each.consumer(address, [TOPIC], each.name)) for each in clients]
        self.writers = [Writer(stack, client, address) for client in clients]
        self.side_rounds = []
        self.commits = itertools.count(1)
        self.wait_for_progress()
        self.commit(address)

    def wait_for_progress(self):
        """Every producer writes a round that it had not begun, and every consumer reads all of that."""
        fresh = []
        for writer, begun in [(writer, len(writer.rounds)) for writer in self.writers]:
            writer.wait_for_rounds(begun + 1)
            fresh += writer.rounds[begun]
        for consumer in self.consumers:
            wait_until_read(consumer, fresh)

    def write_once(self, address):
        """A new client writes to every partition, for when the others are waiting out a time-out."""
        self.side_rounds.append(one_round("side", len(self.side_rounds)))
        CONFLUENT.write(address, TOPIC, self.side_rounds[-1], idempotent=True)

    def commit(self, address):
        """Commits for groups without members, where no later commit can hide that one was lost."""
        self.committed = next(self.commits)
        with CONFLUENT.admin(address) as admin:
            for group in IDLE_GROUPS:
                at_coordinator(admin.commit_offset, group, TOPIC, self.committed)

    def check_commits(self, address):
        with CONFLUENT.admin(address) as admin:
            found = {at_coordinator(admin.committed_offset, group, TOPIC) for group in IDLE_GROUPS}
        assert found == {self.committed}

    def check_commits_and_commit(self, address):
        self.check_commits(address)
        self.commit(address)

    def finish(self):
        """Ends the clients, and checks all that they were told against what the cluster now holds."""
        self.wait_for_progress()
        for writer in self.writers:
            writer.stop()
        for writer in self.writers:
            writer.wait_for_rounds(len(writer.rounds))
        sources = [self.side_rounds, *(writer.rounds for writer in self.writers)]
        sources = [list(itertools.chain(*rounds)) for rounds in sources]

        # Written last, so whoever has read this has passed any duplicate.
        last = one_round("last", 0)
        CONFLUENT.write(self.address, TOPIC, last, idempotent=True)
        with CONFLUENT.consumer(self.address, [TOPIC], "audit") as audit:
            for consumer in [*self.consumers, audit]:
                wait_until_read(consumer, last)
        stored = audit.all("record")

        ends = []
        for partition in range(PARTITIONS):
            log = where(stored, partition=partition)
            assert offsets(log) == list(range(len(log)))
            ends.append(len(log))
            for sent in [*sources, last]:
                keys = [each["key"] for each in where(sent, partition=partition)]
                own = set(keys)
                found = [each["key"] for each in log if each["key"] in own]
                for due, came in itertools.zip_longest(keys, found):
                    assert came == due, f"partition {partition} holds {came} where {due} was due"

        # A group may read a record again after a rebalance, but none that the log does not hold there.
        for consumer in self.consumers:
            consumer.close()
            assert places(consumer.all("record")) == places(stored), consumer.name
        with CONFLUENT.admin(self.address) as admin:
            for consumer in self.consumers:
                assert at_coordinator(admin.committed_offsets, consumer.name, TOPIC) == ends, consumer.name
        self.check_commits(self.address)


@contextlib.contextmanager
def running_load(address, *clients):
    with contextlib.ExitStack() as stack:
        load = Load(stack, address, clients)
        yield load
        load.finish()
