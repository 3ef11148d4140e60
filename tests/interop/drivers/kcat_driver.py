"""Drives kcat through its command line."""

import itertools
import json
import re
import subprocess
import sys
import threading

import librdkafka
import lines

KEY_END, RECORD_END = "\x1f", "\x1e"


def kcat(address, properties=None):
    # -E: outlive a restart of the only broker.
    return ["kcat", "-b", address, "-E", *(f"-X{name}={value}" for name, value in (properties or {}).items())]


def produce(address, topic, codec=None, **options):
    def flags(record):
        """What kcat sets for a whole run. It cannot set timestamps at all."""
        headers = [f"-H{name}={value}" for name, value in record["headers"]]
        keys = [] if record["key"] is None else ["-K", KEY_END]
        return [f"-p{record['partition']}", *headers, *keys, *(["-Z"] if record["value"] is None else [])]

    def text(record):
        key = "" if record["key"] is None else record["key"] + KEY_END
        return key + (record["value"] or "") + RECORD_END

    command = [*kcat(address, librdkafka.producer_properties(**options)), "-P", "-t", topic, "-D", RECORD_END]
    command += ["-z", codec] if codec else []
    for records in lines.requests():
        for run_flags, run in itertools.groupby(records, flags):
            subprocess.run(command + run_flags, input="".join(map(text, run)).encode(), check=True)
        lines.emit(sent=len(records))


def report_records(output):
    for read in map(json.loads, output):
        flat = read.get("headers", [])
        place = {name: read[name] for name in ("topic", "partition", "offset", "key")}
        headers = list(zip(flat[::2], flat[1::2], strict=True))
        lines.emit(record={**place, "timestamp": read["ts"], "value": read["payload"], "headers": headers})


def report_rebalances(log):
    for line in log:
        sys.stderr.write(line)
        if "rebalanced" in line:
            partitions = sorted(int(index) for index in re.findall(r" \[(\d+)\]", line))
            lines.emit(**{"revoked" if "revoke" in line else "assigned": partitions})
        if end := re.match(r"% Reached end of topic .* \[(\d+)\]", line):
            lines.emit(end=int(end[1]))


def consume(address, topics, group, **options):
    source = ["-G", group, *topics] if group else ["-C", "-t", *topics]
    command = [*kcat(address, librdkafka.consumer_properties(**options)), "-J", "-u", *source]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8"
    ) as process:
        threading.Thread(target=lambda: (sys.stdin.read(), process.terminate()), daemon=True).start()
        rebalances = threading.Thread(target=report_rebalances, args=[process.stderr])
        rebalances.start()
        report_records(process.stdout)
        rebalances.join()
    sys.exit(process.returncode)


class Admin:
    def __init__(self, address):
        self.ask = lambda *flags: subprocess.check_output([*kcat(address), *flags], text=True)

    def partition_counts(self):
        return {topic["topic"]: len(topic["partitions"]) for topic in json.loads(self.ask("-LJ"))["topics"]}

    def brokers(self):
        return [broker["name"] for broker in json.loads(self.ask("-LJ"))["brokers"]]

    def offset_for_time(self, topic, timestamp):
        offset = int(self.ask("-Q", "-t", f"{topic}:0:{timestamp}").split()[-1])
        return None if offset < 0 else offset


lines.main(produce=produce, consume=consume, admin=lambda address: lines.answer_calls(Admin(address)))
