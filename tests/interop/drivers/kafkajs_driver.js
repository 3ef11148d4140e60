// Drives the kafkajs package that KAFKAJS_PACKAGE names; ../README.md describes the lines.

const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const readline = require("node:readline");

const { CompressionCodecs, CompressionTypes, Kafka, logLevel } = require(process.env.KAFKAJS_PACKAGE);
CompressionCodecs[CompressionTypes.Snappy] = require("kafkajs-snappy");

const CODECS = { gzip: CompressionTypes.GZIP, snappy: CompressionTypes.Snappy };
const TOPIC_RESOURCE = 2;
const IS_OLD = process.env.KAFKAJS_PACKAGE !== "kafkajs";

const emit = (event) => process.stdout.write(`${JSON.stringify(event)}\n`);
const decode = (buffer) => buffer?.toString() ?? null;

async function* requests() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    yield JSON.parse(line);
  }
}

async function produce(kafka, { topic, codec, acks, idempotent }) {
  const producer = kafka.producer({ idempotent });
  await producer.connect();
  for await (const records of requests()) {
    const messages = records.map((record) => ({ ...record, headers: Object.fromEntries(record.headers) }));
    // kafkajs retries by broker, not by partition. If a leader moves during a send to several partitions,
    // it skips records or sends them again under new sequence numbers, and reports success.
    const offsets = [];
    for (const partition of new Set(messages.map((message) => message.partition))) {
      const own = messages.filter((message) => message.partition === partition);
      const [sent] = await producer.send({ topic, messages: own, acks, compression: CODECS[codec] });
      offsets.push(Number(sent?.baseOffset));
    }
    emit({ sent: records.length, offsets });
  }
  await producer.disconnect();
}

async function consume(kafka, { topics, group, isolation, ends }) {
  const consumer = kafka.consumer({
    groupId: group,
    heartbeatInterval: 100,
    maxWaitTimeInMs: 100,
    readUncommitted: isolation === "read_uncommitted",
  });
  consumer.on(consumer.events.END_BATCH_PROCESS, ({ payload }) => {
    if (ends && Number(payload.lastOffset) + 1 === Number(payload.highWatermark)) {
      emit({ end: payload.partition });
    }
  });
  let held = [];
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    emit({ revoked: held });
    held = Object.values(payload.memberAssignment).flat();
    emit({ assigned: held });
  });
  // kafkajs would restart a crashed consumer, and so hide what made it crash.
  consumer.on(consumer.events.CRASH, ({ payload }) => fail(payload.error));

  await consumer.connect();
  for (const topic of topics) {
    await consumer.subscribe({ topic, fromBeginning: true });
  }
  await consumer.run({
    eachMessage: async ({ topic, partition, message }) => {
      const place = {
        topic,
        partition,
        offset: Number(message.offset),
        timestamp: Number(message.timestamp),
      };
      const headers = Object.entries(message.headers).map(([name, value]) => [name, decode(value)]);
      emit({ record: { ...place, key: decode(message.key), value: decode(message.value), headers } });
    },
  });
  await once(process.stdin.resume(), "end");
  await consumer.disconnect();
}

const adminCalls = (client) => ({
  async create_topic(topic, numPartitions, settings) {
    const configEntries = Object.entries(settings).map(([name, value]) => ({ name, value }));
    if (!(await client.createTopics({ topics: [{ topic, numPartitions, configEntries }] }))) {
      throw new Error("the topic already exists");
    }
  },
  delete_topic: (topic) => client.deleteTopics({ topics: [topic] }),
  async partition_counts() {
    const { topics } = await client.fetchTopicMetadata({ topics: await client.listTopics() });
    return Object.fromEntries(topics.map(({ name, partitions }) => [name, partitions.length]));
  },
  async topic_settings(name) {
    const { resources } = await client.describeConfigs({ resources: [{ type: TOPIC_RESOURCE, name }] });
    return Object.fromEntries(
      resources[0].configEntries.map((entry) => [entry.configName, entry.configValue]),
    );
  },
  brokers: async () => (await client.describeCluster()).brokers.map(({ host, port }) => `${host}:${port}`),
  groups: async () => (await client.listGroups()).groups.map((group) => group.groupId),
  async describe_group(group) {
    const { groups } = await client.describeGroups([group]);
    return [groups[0].state, groups[0].members.length];
  },
  async committed_offset(groupId, topic) {
    const partitions = IS_OLD
      ? await client.fetchOffsets({ groupId, topic })
      : (await client.fetchOffsets({ groupId, topics: [topic] }))[0].partitions;
    return Number(partitions[0].offset);
  },
  async offset_for_time(topic, timestamp) {
    // Where no record is that late, kafkajs answers with the partition's end.
    const [{ offset }] = await client.fetchTopicOffsetsByTimestamp(topic, timestamp);
    const [{ high }] = await client.fetchTopicOffsets(topic);
    return offset === high ? null : Number(offset);
  },
});

async function admin(kafka) {
  const client = kafka.admin();
  await client.connect();
  for await (const request of requests()) {
    try {
      emit({ result: (await adminCalls(client)[request.call](...request.arguments)) ?? null });
    } catch (error) {
      emit({
        error: [error, ...(error.errors ?? [])].map((each) => `${each.type} ${each.message}`).join("; "),
      });
    }
  }
  await client.disconnect();
}

function security({ ca, certificate, key, mechanism, account, password }) {
  const read = (file) => file && readFileSync(file);
  return {
    ssl: { ca: read(ca), cert: read(certificate), key: read(key) },
    sasl: mechanism && { mechanism: mechanism.toLowerCase(), username: account, password },
  };
}

function fail(error) {
  console.error(error);
  process.exit(1);
}

const [mode, optionsJson] = process.argv.slice(2);
const options = JSON.parse(optionsJson);
const kafka = new Kafka({
  brokers: options.address.split(","),
  ...(options.login && security(options.login)),
  logLevel: logLevel.WARN,
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});
({ produce, consume, admin })[mode](kafka, options).catch(fail);
