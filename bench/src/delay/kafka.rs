//! Kafka's Produce request, version 3, written directly.
//!
//! librdkafka would cost several threads a connection, where the other rows' client has one in all.

use anyhow::{Context, Result, ensure};
use crc_fast::CrcAlgorithm::Crc32Iscsi;

use super::Shape;
use crate::limits::PATIENCE;
use crate::note::{ID_BYTES, Note, TIME_DIGITS, wall_ms};

const DUE_HEADER: &[u8] = b"pheme-deliver-at";
const ID_HEADER: &[u8] = b"pheme-id";
/// As a length, this is null. As a producer's id, epoch or sequence, it is none; as `acks`, all.
const MINUS_ONE: [u8; 8] = [0xff; 8];

pub(super) fn write_produce(topic: &str, partition: u32, notes: &[Note], shape: Shape, out: &mut Vec<u8>) {
    write_sized(out, |out| {
        // Produce, version 3, correlation id 0; no client id, no transaction, `acks=all`.
        out.extend([0, 0, 0, 3, 0, 0, 0, 0]);
        out.extend(&MINUS_ONE[..6]);
        out.extend((PATIENCE.as_millis() as u32).to_be_bytes());
        out.extend(1_u32.to_be_bytes());
        out.extend((topic.len() as u16).to_be_bytes());
        out.extend(topic.as_bytes());
        out.extend(1_u32.to_be_bytes());
        out.extend(partition.to_be_bytes());
        write_sized(out, |out| {
            out.extend(0_u64.to_be_bytes());
            write_sized(out, |out| write_batch(notes, shape, out));
        });
    });
}

/// Checks that the one partition of a reply had no error, and gave no offset, as it must for held records.
pub(super) fn check_held(topic: &str, reply: &[u8]) -> Result<()> {
    // Before these come the correlation id, the topics' count, the name, the partitions' count and the index.
    let outcome = reply.get(4 + 4 + 2 + topic.len() + 4 + 4..).and_then(<[u8]>::split_first_chunk);
    let (&error, offset) = outcome.context("a Produce reply is too short")?;
    ensure!(error == [0, 0], "the server answered with Kafka error {}", i16::from_be_bytes(error));
    ensure!(offset.starts_with(&MINUS_ONE), "messages that should be held were given offsets");
    Ok(())
}

/// A record batch, from its leader epoch on.
fn write_batch(notes: &[Note], shape: Shape, out: &mut Vec<u8>) {
    out.extend(&MINUS_ONE[..4]);
    // The format's version, and room for the checksum.
    out.extend([2, 0, 0, 0, 0]);
    let checked = out.len();
    out.extend([0, 0]);
    out.extend((notes.len() as u32 - 1).to_be_bytes());
    out.extend([wall_ms().to_be_bytes(); 2].as_flattened());
    out.extend(MINUS_ONE.iter().chain(&MINUS_ONE[..6]));
    out.extend((notes.len() as u32).to_be_bytes());
    let mut record = Vec::with_capacity(shape.body_bytes + 100);
    for (index, note) in notes.iter().enumerate() {
        record.clear();
        // No attributes, and the batch's own timestamp.
        record.extend([0, 0]);
        write_varint(index, &mut record);
        // No key: a length of -1.
        record.push(1);
        write_varint(shape.body_bytes, &mut record);
        note.write_body(shape.body_bytes, &mut record);
        write_varint(1 + usize::from(shape.has_id), &mut record);
        write_header_start(DUE_HEADER, TIME_DIGITS, &mut record);
        note.write_due(&mut record);
        if shape.has_id {
            write_header_start(ID_HEADER, ID_BYTES, &mut record);
            note.write_id(&mut record);
        }
        write_varint(record.len(), out);
        out.extend_from_slice(&record);
    }
    let checksum = crc_fast::checksum(Crc32Iscsi, &out[checked..]) as u32;
    out[checked - 4..checked].copy_from_slice(&checksum.to_be_bytes());
}

fn write_header_start(name: &[u8], value_bytes: usize, out: &mut Vec<u8>) {
    write_varint(name.len(), out);
    out.extend_from_slice(name);
    write_varint(value_bytes, out);
}

/// Writes a number that is not negative, in zigzag form.
fn write_varint(value: usize, out: &mut Vec<u8>) {
    let mut rest = value << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn write_sized(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    out.extend([0; 4]);
    let start = out.len();
    content(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
}
