// Drives MQTT.js, here or in a page of the Chromium that CHROMIUM names; ../README.md describes the lines.

const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const { createServer } = require("node:http");
const readline = require("node:readline");

// A page is given the text of this function, so it uses nothing from around it.
async function connect({ urls, version, filters, qos, client_id, login, tls }) {
  const { mqtt, emit } = globalThis;
  const servers = urls.map((url) => ({ host: new URL(url).hostname, port: Number(new URL(url).port) }));
  const client = mqtt.connect(urls[0], {
    protocolVersion: version,
    username: login?.account,
    password: login?.password,
    reconnectPeriod: 100,
    reconnectOnConnackError: true,
    resubscribe: false,
    ...tls,
    ...(servers.length > 1 && { servers }),
    ...(client_id && { clientId: client_id, clean: false, properties: { sessionExpiryInterval: 3600 } }),
  });
  client.on("message", (topic, payload, packet) => {
    emit({
      message: { topic, payload: payload.toString(), properties: { ...packet.properties?.userProperties } },
    });
  });
  await new Promise((resolve) => {
    // The errors with a number are CONNACK's. The others are of the network, and end in a new attempt.
    client.on("error", ({ code, message }) => Number.isInteger(code) && resolve(emit({ refused: message })));
    client.on("connect", async ({ sessionPresent }) => {
      if (filters.length && !sessionPresent) {
        await client.subscribeAsync(filters, { qos });
      }
      resolve(emit({ ready: sessionPresent }));
    });
  });
  return {
    async publish({ topic, payload, qos, retain, properties: userProperties }) {
      const properties = Object.keys(userProperties).length ? { userProperties } : {};
      await client.publishAsync(topic, payload, { qos, retain, properties });
      await emit({ sent: 1 });
    },
    end: () => client.endAsync(!client.connected),
  };
}

const emit = (event) => void process.stdout.write(`${JSON.stringify(event)}\n`);

function inNode(options) {
  Object.assign(globalThis, { mqtt: require("mqtt"), emit });
  return connect({ ...options, tls: options.login?.ca && { ca: readFileSync(options.login.ca) } });
}

// The page has a port of its own, and so is of another origin than the broker.
async function inChromium(options) {
  const site = createServer((_, response) => response.end("dashboard")).listen(0, "127.0.0.1");
  await once(site.unref(), "listening");
  const browser = await require("playwright-core").chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  // The tests' authority is in no store that Chromium reads.
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  page.on("console", (message) => console.error(message.text()));
  await page.goto(`http://127.0.0.1:${site.address().port}`);
  await page.exposeFunction("emit", emit);
  await page.addScriptTag({ path: require.resolve("mqtt/dist/mqtt.min") });
  // Chromium cancels a WebSocket that is asked for a client certificate, unless a request has settled which to show.
  const readiness = new URL("/readyz", options.urls[0].replace("ws", "http")).href;
  await page.evaluate(
    (url) => fetch(url, { mode: "no-cors", credentials: "include" }).then(() => {}),
    readiness,
  );
  const client = await page.evaluateHandle(connect, options);
  return {
    publish: (message) => client.evaluate((client, message) => client.publish(message), message),
    end: () => client.evaluate((client) => client.end()).then(() => browser.close()),
  };
}

async function main() {
  const client = await (process.env.CHROMIUM ? inChromium : inNode)(JSON.parse(process.argv[3]));
  for await (const line of readline.createInterface({ input: process.stdin })) {
    await client.publish(JSON.parse(line));
  }
  await client.end();
}

main();
