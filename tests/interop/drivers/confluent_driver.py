"""Drives confluent-kafka."""

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

import librdkafka
import lines


def produce(address, topic, **options):
    offsets = []

    def check(error, sent):
        if error:
            raise KafkaException(error)
        offsets.append(sent.offset())

    producer = Producer({"bootstrap.servers": address, **librdkafka.producer_properties(**options)})
    # Without this, the first record for a topic may wait a second for the next metadata scan.
    producer.list_topics(topic)
    for records in lines.requests():
        for record in records:
            producer.produce(topic, on_delivery=check, **lines.send_arguments(record, "timestamp"))
        producer.flush()
        lines.emit_sent(offsets)
        offsets.clear()


def consume(address, topics, group, **options):
    properties = librdkafka.consumer_properties(**options)
    consumer = Consumer({"bootstrap.servers": address, "group.id": group or "unused", **properties})
    if group:
        consumer.subscribe(
            topics,
            on_assign=lambda _, partitions: lines.emit_partitions("assigned", partitions),
            on_revoke=lambda _, partitions: lines.emit_partitions("revoked", partitions),
        )
    else:
        [topic] = topics
        partitions = consumer.list_topics(topic).topics[topic].partitions
        consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in partitions])
    ended = lines.end_of_input()
    while not ended.is_set():
        if (read := consumer.poll(0.05)) is None:
            continue
        if read.error() == KafkaError._PARTITION_EOF:
            lines.emit(end=read.partition())
            continue
        if read.error():
            raise KafkaException(read.error())
        place = read.topic(), read.partition(), read.offset()
        lines.emit_record(*place, read.timestamp()[1], read.key(), read.value(), read.headers())
    consumer.close()


def only(futures):
    [future] = futures.values()
    return future.result()


class Admin:
    def __init__(self, address):
        self.client = AdminClient({"bootstrap.servers": address})

    def create_topic(self, topic, partitions, settings):
        only(self.client.create_topics([NewTopic(topic, partitions, config=settings)]))

    def delete_topic(self, topic):
        only(self.client.delete_topics([topic]))

    def partition_counts(self):
        return {name: len(topic.partitions) for name, topic in self.client.list_topics().topics.items()}

    def topic_settings(self, topic):
        entries = only(self.client.describe_configs([ConfigResource("topic", topic)]))
        return {name: entry.value for name, entry in entries.items()}

    def brokers(self):
        return [f"{node.host}:{node.port}" for node in self.client.describe_cluster().result().nodes]

    def groups(self):
        return [group.group_id for group in self.client.list_consumer_groups().result().valid]

    def describe_group(self, group):
        description = only(self.client.describe_consumer_groups([group]))
        return [description.state.name.capitalize(), len(description.members)]

    def committed_offset(self, group, topic):
        return self.committed_offsets(group, topic)[0]

    def committed_offsets(self, group, topic):
        offsets = only(self.client.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
        in_order = sorted(offsets.topic_partitions, key=lambda each: each.partition)
        return [each.offset for each in in_order if each.topic == topic]

    def commit_offset(self, group, topic, offset):
        request = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0, offset)])
        [outcome] = only(self.client.alter_consumer_group_offsets([request])).topic_partitions
        if outcome.error:
            raise KafkaException(outcome.error)

    def offset_for_time(self, topic, timestamp):
        offset = self.list_offset(topic, OffsetSpec.for_timestamp(timestamp))
        return None if offset < 0 else offset

    def offset_of_max_timestamp(self, topic):
        return self.list_offset(topic, OffsetSpec.max_timestamp())

    def list_offset(self, topic, spec):
        return only(self.client.list_offsets({TopicPartition(topic, 0): spec})).offset


lines.main(produce=produce, consume=consume, admin=lambda address: lines.answer_calls(Admin(address)))
