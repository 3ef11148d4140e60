"""Drives aiokafka."""

import asyncio

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import for_code

import lines


async def produce(address, topic, codec=None, acks=None, idempotent=False, login=None):
    options = lines.login_arguments(login) | ({} if acks is None else {"acks": acks})
    async with AIOKafkaProducer(
        bootstrap_servers=address, compression_type=codec, enable_idempotence=idempotent, **options
    ) as producer:
        requests = lines.requests()
        while records := await asyncio.to_thread(next, requests, None):
            futures = [
                await producer.send(topic, **lines.send_arguments(each, "timestamp_ms")) for each in records
            ]
            # With acks=0 there is no answer.
            lines.emit_sent([sent and sent.offset for sent in await asyncio.gather(*futures)])


class Listener(lines.Listener, ConsumerRebalanceListener):
    pass


async def consume(address, topics, group, instance=None, login=None, isolation=None, ends=False):
    consumer = AIOKafkaConsumer(
        bootstrap_servers=address,
        group_id=group,
        group_instance_id=instance,
        auto_offset_reset="earliest",
        heartbeat_interval_ms=lines.HEARTBEAT_MS,
        fetch_max_wait_ms=lines.FETCH_WAIT_MS,
        **lines.login_arguments(login),
        **lines.isolation_argument(isolation),
    )
    consumer.subscribe(topics, listener=Listener())
    ended = lines.end_of_input()
    async with consumer:
        while not ended.is_set():
            for records in (await consumer.getmany(timeout_ms=50)).values():
                for record in records:
                    lines.emit_consumer_record(record)
            for partition in consumer.assignment() if ends else []:
                if await consumer.position(partition) == consumer.highwater(partition):
                    lines.emit(end=partition.partition)


def check(outcomes):
    """This admin client returns error codes where the others raise."""
    for _, code, *_ in outcomes:
        if code:
            raise for_code(code)


class Admin:
    async def start(self, address):
        self.address = address
        self.client = AIOKafkaAdminClient(bootstrap_servers=address)
        await self.client.start()

    async def create_topic(self, topic, partitions, settings):
        new_topic = NewTopic(topic, partitions, 1, topic_configs=settings)
        check((await self.client.create_topics([new_topic])).topic_errors)

    async def delete_topic(self, topic):
        check((await self.client.delete_topics([topic])).topic_error_codes)

    async def partition_counts(self):
        return {topic["topic"]: len(topic["partitions"]) for topic in await self.client.describe_topics()}

    async def topic_settings(self, topic):
        [response] = await self.client.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
        return {entry[0]: entry[1] for entry in response.resources[0][4]}

    async def brokers(self):
        return [
            "{host}:{port}".format(**broker) for broker in (await self.client.describe_cluster())["brokers"]
        ]

    async def groups(self):
        return [group for group, *_ in await self.client.list_consumer_groups()]

    async def describe_group(self, group):
        [response] = await self.client.describe_consumer_groups([group])
        [description] = response.to_object()["groups"]
        return [description["state"], len(description["members"])]

    async def committed_offset(self, group, topic):
        return (await self.client.list_consumer_group_offsets(group))[TopicPartition(topic, 0)].offset

    async def offset_for_time(self, topic, timestamp):
        async with AIOKafkaConsumer(bootstrap_servers=self.address) as consumer:
            [found] = (await consumer.offsets_for_times({TopicPartition(topic, 0): timestamp})).values()
        return found and found.offset


def administer(address):
    with asyncio.Runner() as runner:
        admin = Admin()
        runner.run(admin.start(address))
        lines.answer_calls(admin, runner.run)
        runner.run(admin.client.close())


lines.main(
    produce=lambda **options: asyncio.run(produce(**options)),
    consume=lambda **options: asyncio.run(consume(**options)),
    admin=administer,
)
