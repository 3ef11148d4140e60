"""Most tests share one server and keep apart by their topics' and groups' names."""

import itertools
import re

import pytest

from harness.clients import CONFLUENT
from harness.relay import Relay
from harness.server import Server


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("shared")) as server:
        yield server


@pytest.fixture(scope="session")
def address(shared_server):
    return shared_server.address


@pytest.fixture(scope="session")
def admin(address):
    with CONFLUENT.admin(address) as admin:
        yield admin


@pytest.fixture(scope="session")
def new_topic(admin):
    """Creates a topic on the shared server and gives its name."""
    numbers = itertools.count()

    def create(partitions=1, settings=None):
        topic = f"topic-{next(numbers)}"
        admin.create_topic(topic, partitions, settings or {})
        return topic

    return create


@pytest.fixture
def name(request):
    """A name for a group or a topic that no other test uses."""
    return re.sub(r"[^a-z0-9]+", "-", request.node.name).strip("-")


@pytest.fixture
def relay():
    with Relay() as relay:
        yield relay
