//! The workloads against a real Mosquitto, and their check.

use std::path::Path;

use super::fleet::accept;
use super::packet::{self, Packet};
use super::rows::start_mosquitto;
use super::{Target, Workload};
use crate::check::Fault;
use crate::command_line;
use crate::record::Stamp;
use crate::server::Installation;

#[test]
fn workloads_count_the_deliveries_of_their_measured_part() {
    let installation = Installation::new(Path::new("mosquitto"), Path::new("/var/tmp")).unwrap();
    let server = start_mosquitto(&installation, false).unwrap();
    let target = Target { address: server.address.clone(), pid: vec![server.id()] };
    for (line, expected) in [
        ("flow --count 9000 --publishers 4 --subscribers 6 --topics 2 --payload-bytes 300", 27_000.0),
        ("flow --count 900 --publishers 100 --qos 1 --in-flight 1 --persistent", 900.0),
        ("latency --count 300 --qos 1", 300.0),
        ("idle --subscribers 200", 200.0),
        ("offline --count 2000 --away-ms 0", 2000.0),
    ] {
        let figures = command_line::parse::<Workload>(line).unwrap().run(&target).unwrap();
        assert_eq!(figures[0].1, expected, "{line}");
    }
}

#[test]
fn a_delivery_must_be_the_next_of_the_subscriber_s_topic() {
    let Workload::Idle(plan) = command_line::parse("idle --publishers 4 --topics 2").unwrap() else {
        panic!()
    };
    let judge = |lane, sequence, bytes| {
        let mut payload = vec![0; bytes];
        Stamp { producer: 3, lane, sequence }.write(&mut payload);
        accept(&plan, 1, &mut [0, 5], &payload)
    };
    assert!(judge(1, 5, 64).is_ok());
    assert!(matches!(judge(1, 6, 64), Err(Fault::Skipped { .. })));
    assert!(matches!(judge(1, 4, 64), Err(Fault::Repeated { .. })));
    assert_eq!([judge(0, 5, 64), judge(1, 5, 63)], [const { Err(Fault::Corrupt { lane: 1 }) }; 2]);
}

#[test]
fn a_packet_is_read_once_it_is_all_there() {
    let mut bytes = Vec::new();
    packet::write_publish("a/b", Some(258), 200, &mut bytes).fill(7);
    assert!((0..bytes.len()).all(|end| packet::read(&mut &bytes[..end]).unwrap().is_none()));
    let expected = Packet::Publish { id: Some([1, 2]), payload: &[7; 200] };
    assert_eq!(packet::read(&mut &bytes[..]).unwrap(), Some(expected));
}
