"""Drives kafka-python, version 3 or 2.0, whichever is first on the path."""

import importlib.util
import sys

import lines

if sys.version_info >= (3, 12):
    # 2.0 bundles a `six` whose import hook lacks the method that Python has required since 3.12.
    six_path = importlib.util.find_spec("kafka").submodule_search_locations[0] + "/vendor/six.py"
    if "kafka-python-2.0" in six_path:
        spec = importlib.util.spec_from_file_location("kafka.vendor.six", six_path)
        six = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(six)
        sys.modules["kafka.vendor.six.moves"] = six.moves

import kafka
from kafka.admin import ConfigResource, ConfigResourceType, NewTopic

IS_OLD = kafka.__version__.startswith("2.")


def produce(address, topic, codec=None, acks=None, idempotent=None, login=None):
    options = lines.login_arguments(login) | ({} if acks is None else {"acks": acks})
    if idempotent:
        options["enable_idempotence"] = True
    # With no linger the batches hold one small record each, which compression would not shrink.
    producer = kafka.KafkaProducer(bootstrap_servers=address, compression_type=codec, linger_ms=50, **options)
    for records in lines.requests():
        futures = [producer.send(topic, **lines.send_arguments(record, "timestamp_ms")) for record in records]
        producer.flush()
        lines.emit_sent([future.get().offset for future in futures])
    producer.close()


class Listener(lines.Listener, kafka.ConsumerRebalanceListener):
    pass


def consume(address, topics, group, cooperative=False, instance=None, login=None, isolation=None, ends=False):
    options = lines.login_arguments(login) | ({"group_instance_id": instance} if instance else {})
    if cooperative:
        from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

        options["partition_assignment_strategy"] = [CooperativeStickyAssignor]
    consumer = kafka.KafkaConsumer(
        bootstrap_servers=address,
        group_id=group,
        auto_offset_reset="earliest",
        heartbeat_interval_ms=lines.HEARTBEAT_MS,
        fetch_max_wait_ms=lines.FETCH_WAIT_MS,
        **lines.isolation_argument(isolation),
        **options,
    )
    consumer.subscribe(topics, listener=Listener())
    ended = lines.end_of_input()
    while not ended.is_set():
        for records in consumer.poll(timeout_ms=100).values():
            for record in records:
                lines.emit_consumer_record(record)
        for partition in consumer.assignment() if ends else []:
            if consumer.position(partition) == consumer.highwater(partition):
                lines.emit(end=partition.partition)
    consumer.close()


class Admin:
    def __init__(self, address):
        self.client = kafka.KafkaAdminClient(bootstrap_servers=address)
        self.consumer = kafka.KafkaConsumer(bootstrap_servers=address)

    def create_topic(self, topic, partitions, settings):
        self.client.create_topics([NewTopic(topic, partitions, 1, topic_configs=settings)])

    def delete_topic(self, topic):
        self.client.delete_topics([topic])

    def partition_counts(self):
        name = "topic" if IS_OLD else "name"
        return {topic[name]: len(topic["partitions"]) for topic in self.client.describe_topics()}

    def topic_settings(self, topic):
        resources = [ConfigResource(ConfigResourceType.TOPIC, topic)]
        if IS_OLD:
            return {
                entry[0]: entry[1] for entry in self.client.describe_configs(resources)[0].resources[0][4]
            }
        entries = self.client.describe_configs(resources, config_filter="all")["topic"][topic]
        return {name: entry["value"] for name, entry in entries.items()}

    def brokers(self):
        return ["{host}:{port}".format(**broker) for broker in self.client.describe_cluster()["brokers"]]

    def groups(self):
        if IS_OLD:
            return [group for group, _ in self.client.list_consumer_groups()]
        return [group["group_id"] for group in self.client.list_groups()]

    def describe_group(self, group):
        if IS_OLD:
            [description] = self.client.describe_consumer_groups([group])
            return [description.state, len(description.members)]
        description = self.client.describe_groups([group])[group]
        return [description["group_state"], len(description["members"])]

    def committed_offset(self, group, topic):
        if IS_OLD:
            offsets = self.client.list_consumer_group_offsets(group)
        else:
            offsets = self.client.list_group_offsets(group)[group]
        return offsets[kafka.TopicPartition(topic, 0)].offset

    def offset_for_time(self, topic, timestamp):
        [found] = self.consumer.offsets_for_times({kafka.TopicPartition(topic, 0): timestamp}).values()
        return found and found.offset


lines.main(produce=produce, consume=consume, admin=lambda address: lines.answer_calls(Admin(address)))
