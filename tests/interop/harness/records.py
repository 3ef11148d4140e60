"""Records as the drivers take and give them."""

import time


def now_ms():
    return time.time_ns() // 1_000_000


def record(key, value, *, partition=0, headers=(), timestamp=None):
    return {
        "partition": partition,
        "key": key,
        "value": value,
        "headers": [list(header) for header in headers],
        "timestamp": timestamp or now_ms(),
    }


def numbered(numbers, *, partition=0, padding=""):
    return [record(f"key-{number}", f"value-{number}{padding}", partition=partition) for number in numbers]


def contents(records):
    """What must arrive unchanged from every client, in order."""
    return [(each["key"], each["value"], each["headers"]) for each in records]


def offsets(records):
    return [each["offset"] for each in records]


def where(records, **fields):
    return [each for each in records if fields.items() <= each.items()]
