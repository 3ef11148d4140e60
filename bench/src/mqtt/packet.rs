//! The few packets of MQTT 3.1.1 that the workloads use.

use anyhow::{Context, Result, bail, ensure};

pub(super) const DISCONNECT: [u8; 2] = [0xe0, 0];

/// With no keep-alive, so that an idle client has nothing to send.
pub(super) fn write_connect(client_id: &str, is_clean: bool, out: &mut Vec<u8>) {
    write_head(0x10, 12 + client_id.len(), out);
    write_text("MQTT", out);
    out.extend([4, u8::from(is_clean) << 1, 0, 0]);
    write_text(client_id, out);
}

pub(super) fn write_subscribe(filter: &str, qos: u8, out: &mut Vec<u8>) {
    write_head(0x82, 5 + filter.len(), out);
    out.extend([0, 1]);
    write_text(filter, out);
    out.push(qos);
}

/// A PUBLISH at QoS 1 if it has an id, and otherwise at QoS 0. Returns the payload, for the caller to fill.
pub(super) fn write_publish<'a>(
    topic: &str,
    id: Option<u16>,
    payload_bytes: usize,
    out: &'a mut Vec<u8>,
) -> &'a mut [u8] {
    let qos = u8::from(id.is_some());
    write_head(0x30 | qos << 1, 2 + topic.len() + 2 * usize::from(qos) + payload_bytes, out);
    write_text(topic, out);
    if let Some(id) = id {
        out.extend(id.to_be_bytes());
    }
    let start = out.len();
    out.resize(start + payload_bytes, 0);
    &mut out[start..]
}

pub(super) fn write_acknowledgement([high, low]: [u8; 2], out: &mut Vec<u8>) {
    out.extend([0x40, 2, high, low]);
}

fn write_head(kind: u8, mut length: usize, out: &mut Vec<u8>) {
    out.push(kind);
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

fn write_text(text: &str, out: &mut Vec<u8>) {
    out.extend((text.len() as u16).to_be_bytes());
    out.extend_from_slice(text.as_bytes());
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Packet<'a> {
    Connected,
    Subscribed { qos: u8 },
    Acknowledged,
    Publish { id: Option<[u8; 2]>, payload: &'a [u8] },
}

/// Takes the first packet off `received`, if it is all there. A refusal is an error.
pub(super) fn read<'a>(received: &mut &'a [u8]) -> Result<Option<Packet<'a>>> {
    let Some((&kind, rest)) = received.split_first() else { return Ok(None) };
    let Some(last) = rest.iter().position(|&byte| byte < 0x80) else { return Ok(None) };
    ensure!(last < 4, "a packet's length has over four bytes");
    let length = rest[..=last].iter().rfold(0, |length, &byte| length << 7 | usize::from(byte & 0x7f));
    let Some((body, rest)) = rest[last + 1..].split_at_checked(length) else { return Ok(None) };
    *received = rest;
    Ok(Some(match (kind >> 4, body) {
        (3, _) => read_publish(kind & 0b110 != 0, body).context("a PUBLISH is too short")?,
        (4, [_, _]) => Packet::Acknowledged,
        (2, [_, 0]) => Packet::Connected,
        (2, [_, code]) => bail!("the broker refused a connection with code {code}"),
        (9, &[_, _, qos]) => Packet::Subscribed { qos },
        _ => bail!("the broker sent an unexpected packet, {kind:#04x}"),
    }))
}

fn read_publish(has_id: bool, body: &[u8]) -> Option<Packet<'_>> {
    let (&topic_bytes, rest) = body.split_first_chunk()?;
    let mut payload = rest.get(u16::from_be_bytes(topic_bytes).into()..)?;
    let id = if has_id { Some(payload.split_off(..2)?.try_into().ok()?) } else { None };
    Some(Packet::Publish { id, payload })
}
