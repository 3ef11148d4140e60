//! Malformed, forbidden and oversized packets.

use std::time::Duration;

use fastrand::Rng;
use pheme_mqtt::limits::{ALIASES_MAX, CLIENT_ID_MAX_BYTES, CONNECT_MAX_BYTES, PACKET_MAX_BYTES};

use crate::log::seeds;
use crate::support::*;

const MALFORMED: u8 = 0x81;
const VIOLATION: u8 = 0x82;
const TOO_LARGE: u8 = 0x95;

type Case = (&'static str, Vec<u8>, u8);

/// What neither version allows after CONNECT.
fn bad_packets(version: u8) -> Vec<Case> {
    let none = property_bytes(version, &[]);
    let publish = |first_byte, name: &[u8]| frame(first_byte, &[&string(name), &none, b"x"]);
    let subscribe = |filter: &str, options| frame(0x82, &[&[0, 1], &none, &string(filter), &[options]]);
    let mut cases = vec![
        ("type 0", vec![0, 0], MALFORMED),
        ("a second CONNECT", clean(version, "a").to_bytes(), VIOLATION),
        ("CONNACK", vec![0x20, 2, 0, 0], VIOLATION),
        ("PINGRESP", vec![0xd0, 0], VIOLATION),
        ("AUTH", vec![0xf0, 0], VIOLATION),
        ("PINGREQ with a body", vec![0xc0, 1, 0], MALFORMED),
        ("a length that is not minimal", vec![0xc0, 0x80, 0], MALFORMED),
        ("a length of five bytes", vec![0x30, 0xff, 0xff, 0xff, 0xff, 1], MALFORMED),
        ("one byte too many", [vec![0x30], varint(PACKET_MAX_BYTES - 4)].concat(), TOO_LARGE),
        ("the longest length", vec![0x30, 0xff, 0xff, 0xff, 0x7f], TOO_LARGE),
        ("DUP at QoS 0", publish(0x38, b"a"), MALFORMED),
        ("QoS 3", frame(0x36, &[&string("a"), &[0, 1], &none]), MALFORMED),
        ("packet id 0", frame(0x32, &[&string("a"), &[0, 0], &none]), MALFORMED),
        ("a name past the end", frame(0x30, &[&[0, 9], b"a"]), MALFORMED),
        ("an empty name", publish(0x30, b""), VIOLATION),
        ("+ in a name", publish(0x30, b"a/+"), 0x90),
        ("# in a name", publish(0x30, b"a#"), 0x90),
        ("NUL in a name", publish(0x30, b"a\0"), MALFORMED),
        ("a name that is not UTF-8", publish(0x30, b"\xff"), MALFORMED),
        ("a surrogate in a name", publish(0x30, b"\xed\xa0\x80"), MALFORMED),
        ("a short PUBACK", vec![0x40, 1, 1], MALFORMED),
        ("SUBSCRIBE to nothing", frame(0x82, &[&[0, 1], &none]), VIOLATION),
        ("UNSUBSCRIBE from nothing", frame(0xa2, &[&[0, 1], &none]), VIOLATION),
        ("a filter with no options", frame(0x82, &[&[0, 1], &none, &string("a")]), MALFORMED),
        ("a subscription at QoS 3", subscribe("a", 3), VIOLATION),
        ("reserved options", subscribe("a", if version == 5 { 0x40 } else { NO_LOCAL }), MALFORMED),
    ];
    cases.extend(["", "a#", "#/a", "a+", "a/+b"].map(|filter| (filter, subscribe(filter, 0), MALFORMED)));
    let flagged = [0x41, 0x52, 0x60, 0x78, 0x80, 0xa0, 0xc1, 0xe2];
    cases.extend(flagged.map(|first_byte| ("reserved flags", vec![first_byte, 2, 0, 1], MALFORMED)));
    cases
}

fn bad_properties() -> Vec<Case> {
    use Property::{Number, Text};
    let publish = |name, properties: &[Property]| {
        Message { properties: properties.to_vec(), ..message(name, "", 0) }.to_bytes(5)
    };
    let subscribe = |properties, options| {
        frame(0x82, &[&[0, 1], &property_bytes(5, properties), &string("a"), &[options]])
    };
    let expiry = property_bytes(5, &[Number(id::SESSION_EXPIRY, 1)]);
    vec![
        ("an unknown property", publish("a", &[Text(0x7f, String::new())]), MALFORMED),
        ("another packet's property", publish("a", &[Number(id::RECEIVE_MAX, 1)]), MALFORMED),
        ("properties past the end", frame(0x30, &[&string("a"), &[9, 1]]), MALFORMED),
        ("a property twice", publish("a", &vec![Number(id::MESSAGE_EXPIRY, 1); 2]), VIOLATION),
        ("payload format 2", publish("a", &[Number(id::PAYLOAD_FORMAT, 2)]), VIOLATION),
        ("NUL in a user property", publish("a", &[user("a", "\0")]), MALFORMED),
        ("a wild response topic", publish("a", &[Text(id::RESPONSE_TOPIC, "#".into())]), VIOLATION),
        ("a subscription id in PUBLISH", publish("a", &[Number(id::SUBSCRIPTION_ID, 1)]), VIOLATION),
        ("alias 0", publish("a", &[Number(id::ALIAS, 0)]), 0x94),
        ("an alias past the maximum", publish("a", &[Number(id::ALIAS, u32::from(ALIASES_MAX) + 1)]), 0x94),
        ("an alias that is not set", publish("", &[Number(id::ALIAS, 1)]), VIOLATION),
        ("subscription id 0", subscribe(&[Number(id::SUBSCRIPTION_ID, 0)], 0), VIOLATION),
        ("retain handling 3", subscribe(&[], 3 << 4), VIOLATION),
        ("an expiry after none", frame(0xe0, &[&[0], &expiry]), VIOLATION),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_bad_packet_gets_its_reason_ends_its_connection_and_publishes_nothing() {
    let node = Node::start().await;
    let mut watcher = node.watcher("#").await;
    watcher.quiet = Duration::from_millis(100);
    for (version, cases) in [(4, bad_packets(4)), (5, bad_packets(5)), (5, bad_properties())] {
        for (what, bytes, reason) in cases {
            let mut client = node.connect(&clean(version, "a").will(message("will", what, 1))).await;
            let (before, after) = (message("before", what, 0), message("after", what, 0));
            client.write(&[before.to_bytes(version), bytes, after.to_bytes(version)].concat()).await;
            assert_eq!(client.closed().await, (version == 5).then_some(reason), "{what}");
            let topics: Vec<_> = watcher.drain().await.into_iter().map(|message| message.topic).collect();
            assert_eq!(topics, ["before", "will"], "{what}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_connect_gets_the_code_that_its_version_has() {
    let node = Node::start().await;
    for version in VERSIONS {
        let hello = || clean(version, "a");
        let changed = |at: usize, byte| {
            let mut bytes = hello().to_bytes();
            bytes[at] = byte;
            bytes
        };
        let (name, level, flags) = (4, 8, 9);
        let five = |code| (version == 5).then_some(code);
        let oversized = [vec![0x10], varint(CONNECT_MAX_BYTES), hello().to_bytes().split_off(2)].concat();
        let mut cases = vec![
            ("no CONNECT", vec![0xc0, 0], None),
            ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec(), None),
            ("half a CONNECT", hello().to_bytes()[..5].to_vec(), None),
            ("another protocol", changed(name, b'X'), None),
            ("a later level", changed(level, 6), Some(1)),
            ("the reserved flag", changed(flags, 0x03), five(MALFORMED)),
            ("a will's QoS and no will", changed(flags, 0x0a), five(MALFORMED)),
            ("a will's retain and no will", changed(flags, 0x22), five(MALFORMED)),
            ("a missing user name", changed(flags, 0x82), five(MALFORMED)),
            ("a will at QoS 3", hello().will(message("a", "", 3)).to_bytes(), five(MALFORMED)),
            ("a wild will", hello().will(message("#", "", 0)).to_bytes(), five(0x90)),
            ("NUL in the id", clean(version, "\0").to_bytes(), five(MALFORMED)),
            (
                "a long id",
                clean(version, &"a".repeat(CLIENT_ID_MAX_BYTES + 1)).to_bytes(),
                five(0x85).or(Some(2)),
            ),
            ("too large", oversized, five(TOO_LARGE)),
        ];
        let with = |property| hello().with(property).to_bytes();
        cases.extend(match version {
            5 => vec![
                ("receive maximum 0", with(Property::Number(id::RECEIVE_MAX, 0)), Some(VIOLATION)),
                ("maximum packet size 0", with(Property::Number(id::PACKET_MAX, 0)), Some(VIOLATION)),
                ("an authentication method", with(Property::Text(0x15, "GS2-KRB5".into())), Some(0x8c)),
            ],
            _ => vec![("state with no id", lasting(4, "").to_bytes(), Some(2))],
        });
        for (what, bytes, code) in cases {
            let mut client = node.dial(version);
            client.write(&bytes).await;
            assert_eq!(client.closed().await, code, "{what} in version {version}");
        }
    }
}

fn conversation(version: u8) -> Vec<Vec<u8>> {
    let rich = message("$delayed/0/a/b", "payload", 2)
        .retained()
        .with(user("pheme-ttl-ms", "5000"))
        .with(Property::Text(id::RESPONSE_TOPIC, "reply".into()));
    let identified = property_bytes(version, &[Property::Number(id::SUBSCRIPTION_ID, 300)]);
    let hello = Hello { is_clean: true, ..lasting(version, "a") }
        .with(Property::Number(id::ALIAS_MAX, 2))
        .will(rich.clone());
    vec![
        hello.with(Property::Number(id::PACKET_MAX, 100)).to_bytes(),
        frame(0x82, &[&[0, 1], &identified, &string("a/#"), &[2], &string("+/b"), &[1]]),
        Message { packet_id: 1, ..rich }.with(Property::Number(id::ALIAS, 1)).to_bytes(version),
        Message { packet_id: 2, ..message("a", "", 1) }
            .with(Property::Number(id::MESSAGE_EXPIRY, 9))
            .to_bytes(version),
        [PUBREL, PUBREC, PUBCOMP, PUBACK].into_iter().flat_map(|kind| frame(kind, &[&[0, 1]])).collect(),
        frame(0xa2, &[&[0, 3], &property_bytes(version, &[]), &string("a/#")]),
        vec![0xc0, 0],
    ]
}

/// The client's own reading checks that all that comes back is well formed.
#[tokio::test(start_paused = true)]
async fn mutated_conversations_break_nothing() {
    for seed in seeds() {
        let (node, mut random) = (Node::start().await, Rng::with_seed(seed));
        let mut watcher = node.watcher("#").await;
        for round in 0..600 {
            let version = VERSIONS[round % 2];
            let mut packets = conversation(version);
            for _ in 0..random.u8(1..4) {
                let which = random.usize(..packets.len());
                let packet = &mut packets[which];
                // The protocol level stays, or the replies could not be read.
                let at = random.usize(if which == 0 { 9 } else { 0 }..packet.len());
                match random.u8(..4) {
                    0 => packet[at] ^= 1 << random.u8(..8),
                    1 => packet[at] = random.choice([0, 1, 0x7f, 0x80, 0xff, b'#', b'+', b'/']).unwrap(),
                    2 => packet[at..].rotate_left(1),
                    _ => packet.insert(at, random.u8(..)),
                }
            }
            let mut client = node.dial(version);
            client.quiet = Duration::from_millis(10);
            client.write(&packets.concat()).await;
            while client.next_soon().await.is_some() {}
        }
        assert!(watcher.drain().await.len() > 100);
        drop(node.connect(&clean(5, "").will(message("last", "will", 1).retained())).await);
        assert_eq!(watcher.texts().await, ["will"]);
        assert_eq!(node.crash().await.watcher("last").await.texts().await, ["will"]);
    }
}

#[tokio::test(start_paused = true)]
async fn packets_may_be_cut_anywhere_or_follow_connect_at_once() {
    let node = Node::start().await;
    for piece_bytes in [1, 3, 1000] {
        let subscribe = frame(0x82, &[&[0, 1, 0], &string("a"), &[0]]);
        let sent = message("a", "x".repeat(200), 0);
        let mut client = node.dial(5);
        for piece in [clean(5, "a").to_bytes(), subscribe, sent.to_bytes(5)].concat().chunks(piece_bytes) {
            client.write(piece).await;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        assert!(matches!(client.next().await, Some(Packet::Connack { code: 0, .. })));
        assert_eq!(client.next().await, Some(Packet::Suback(vec![0])));
        assert_eq!(client.receive().await, sent);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_packet_gets_its_reason_in_the_middle_of_a_qos_2_delivery_too() {
    let node = Node::start().await;
    let mut client = node.subscriber(&lasting(5, "a"), "a", 2).await;
    node.visitor().await.publish(message("a", "", 2)).await;
    let packet_id = client.peek().await.packet_id;
    client.write(&[frame(PUBREC, &[&packet_id.to_be_bytes()]), vec![0, 0]].concat()).await;
    assert_eq!(client.closed().await, Some(MALFORMED));
}
