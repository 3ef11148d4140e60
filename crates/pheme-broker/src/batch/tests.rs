use std::io::Write;
use std::ops::ControlFlow;

use bytes::Bytes;

use super::codec::compress;
use super::header::{at, attribute, checksum, get, put};
use super::limits::{CHECK_WINDOW_BYTES, DECOMPRESSED_MAX_BYTES};
use super::write::put_varint;
use super::*;
use crate::{Offset, Timestamp};

type Field = Option<Vec<u8>>;

#[derive(Clone, Debug, PartialEq)]
struct Owned {
    offset_delta: i32,
    timestamp: Timestamp,
    key: Field,
    value: Field,
    headers: Vec<(Vec<u8>, Field)>,
}

fn random_records(seed: u64, count: i32, field_max_bytes: usize) -> Vec<Owned> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut times = random.fork();
    let mut field = || {
        let length = random.usize(..=field_max_bytes);
        (random.u8(..5) > 0).then(|| (0..length).map(|_| random.u8(b'a'..b'e')).collect::<Vec<_>>())
    };
    (0..count)
        .map(|offset_delta| Owned {
            offset_delta,
            timestamp: Timestamp(times.i64(0..1 << 42)),
            key: field(),
            value: field(),
            headers: (0..offset_delta % 3).map(|_| (field().unwrap_or_default(), field())).collect(),
        })
        .collect()
}

fn build(compression: Compression, records: &[Owned]) -> Bytes {
    let mut builder = Builder::new(compression);
    for record in records {
        let headers =
            record.headers.iter().map(|(name, value)| RecordHeader { name, value: value.as_deref() });
        let headers: Vec<_> = headers.collect();
        builder.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), &headers);
    }
    builder.finish()
}

fn read(batch: &[u8]) -> Result<Vec<Owned>, BatchError> {
    let mut records = Vec::new();
    for_each_record(batch, |record| {
        records.push(Owned {
            offset_delta: record.offset_delta,
            timestamp: record.timestamp,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: record.headers.map(|header| (header.name.into(), header.value.map(Vec::from))).collect(),
        });
        ControlFlow::Continue(())
    })?;
    Ok(records)
}

fn sample() -> Bytes {
    build(Compression::None, &random_records(1, 5, 20))
}

/// Edits a batch and repairs its length and checksum, so that the edit is the only fault.
fn edited(batch: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut batch = batch.to_vec();
    edit(&mut batch);
    let length = (batch.len() - at::LEADER_EPOCH) as i32;
    put(&mut batch, at::LENGTH, length.to_be_bytes());
    let checksum = checksum(&batch);
    put(&mut batch, at::CHECKSUM, checksum.to_be_bytes());
    batch.into()
}

/// The header of `batch` in front of other records, which are already compressed.
fn with_payload(batch: &[u8], compression: Compression, payload: &[u8]) -> Bytes {
    edited(&[&batch[..at::RECORDS], payload].concat(), |batch| {
        put(batch, at::ATTRIBUTES, (compression as u16).to_be_bytes());
    })
}

fn with_records(batch: &[u8], compression: Compression, records: &[u8]) -> Bytes {
    let mut payload = Vec::new();
    compress(compression, records, &mut payload).unwrap();
    with_payload(batch, compression, &payload)
}

fn with_count(count: i32) -> Bytes {
    edited(&sample(), |batch| {
        put(batch, at::RECORD_COUNT, count.to_be_bytes());
        put(batch, at::LAST_OFFSET_DELTA, (count - 1).to_be_bytes());
    })
}

fn varints(values: &[i64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    values.iter().for_each(|&value| put_varint(&mut bytes, value));
    bytes
}

fn accept(batch: &Bytes) {
    let checked = check(batch.clone(), Rules::default()).unwrap().batch;
    assert_eq!(checked.as_ptr(), batch.as_ptr(), "a sound batch is not copied");
}

#[track_caller]
fn refusal(batch: impl Into<Bytes>) -> BatchError {
    check(batch.into(), Rules::default()).unwrap_err()
}

#[test]
fn records_come_back_as_written_in_every_codec() {
    // The second shape has fields that span several windows and codec blocks.
    for (count, field_max_bytes) in [(1000, 40), (6, 3 * CHECK_WINDOW_BYTES)] {
        let records = random_records(2, count, field_max_bytes);
        for compression in Compression::ALL {
            let batch = build(compression, &records);
            accept(&batch);
            assert_eq!(read(&batch).unwrap(), records);
            let header = Header::read(&batch).unwrap();
            assert_eq!((header.compression, header.record_count), (compression, count));
            assert_eq!(Some(header.max_timestamp), records.iter().map(|record| record.timestamp).max());
        }
    }
}

#[test]
fn a_visitor_can_stop_early() {
    let mut visits = 0;
    let stop = |_: Record<'_>| {
        visits += 1;
        ControlFlow::Break(())
    };
    for_each_record(&sample(), stop).unwrap();
    assert_eq!(visits, 1);
}

#[test]
fn raw_snappy_is_read_as_well_as_framed() {
    let plain = sample();
    let raw = snap::raw::Encoder::new().compress_vec(&plain[at::RECORDS..]).unwrap();
    let batch = with_payload(&plain, Compression::Snappy, &raw);
    accept(&batch);
    assert_eq!(read(&batch), read(&plain));
}

#[test]
fn zstd_streamed_with_the_window_of_its_highest_level_is_accepted_and_no_larger() {
    let plain = sample();
    let with_window = |log2| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.window_log(log2).unwrap();
        encoder.write_all(&plain[at::RECORDS..]).unwrap();
        with_payload(&plain, Compression::Zstd, &encoder.finish().unwrap())
    };
    accept(&with_window(27));
    assert_eq!(refusal(with_window(28)), BatchError::Undecodable(Compression::Zstd));
}

#[test]
fn lz4_that_java_clients_cannot_read_is_refused() {
    use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};
    let plain = sample();
    let mut encoder =
        FrameEncoder::with_frame_info(FrameInfo::new().block_mode(BlockMode::Linked), Vec::new());
    encoder.write_all(&plain[at::RECORDS..]).unwrap();
    let batch = with_payload(&plain, Compression::Lz4, &encoder.finish().unwrap());
    assert_eq!(refusal(batch), BatchError::Undecodable(Compression::Lz4));
}

#[test]
fn a_batch_cut_short_or_padded_anywhere_is_refused() {
    for compression in Compression::ALL {
        let batch = build(compression, &random_records(3, 4, 20));
        for length in 0..batch.len() {
            assert!(matches!(refusal(batch.slice(..length)), BatchError::Corrupt(_)));
            if length >= at::RECORDS {
                refusal(edited(&batch[..length], |_| {}));
            }
        }
        refusal(edited(&batch, |batch| batch.push(0)));
        // What the failures left in a reused decoder must not matter.
        accept(&batch);
    }
}

#[test]
fn any_flipped_bit_under_the_checksum_is_caught() {
    let batch = sample();
    for bit in at::MAGIC * 8..batch.len() * 8 {
        let mut flipped = batch.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        refusal(flipped);
    }
}

#[test]
fn two_batches_are_not_one() {
    assert!(matches!(refusal([sample(), sample()].concat()), BatchError::Invalid(_)));
}

#[test]
fn what_clients_may_not_write_is_refused_by_name() {
    let with_attributes =
        |bits: u16| edited(&sample(), |batch| put(batch, at::ATTRIBUTES, bits.to_be_bytes()));
    assert_eq!(refusal(with_attributes(attribute::CONTROL)), BatchError::Control);
    assert_eq!(refusal(with_attributes(attribute::TRANSACTIONAL)), BatchError::Transactional);
    assert_eq!(refusal(with_attributes(attribute::LOG_APPEND_TIME)), BatchError::LogAppendTime);
    assert_eq!(refusal(with_attributes(5)), BatchError::UnknownCompression(5));
    assert_eq!(refusal(edited(&sample()[..30], |batch| batch[at::MAGIC] = 1)), BatchError::OldMagic(1));
}

#[test]
fn the_counts_must_match_the_records() {
    for count in [-1, 0, 4, 6, i32::MAX] {
        assert!(matches!(refusal(with_count(count)), BatchError::Invalid(_)), "{count}");
    }
    let gap = edited(&sample(), |batch| put(batch, at::LAST_OFFSET_DELTA, 9_i32.to_be_bytes()));
    assert!(matches!(refusal(gap), BatchError::Invalid(_)));
}

#[test]
fn a_malformed_record_is_refused_in_every_codec() {
    // Length, attributes, timestamp delta, offset delta, key, value, header count, headers.
    let sound = varints(&[6, 0, 0, 0, -1, -1, 0]);
    let faults = [
        ("length too small", varints(&[5, 0, 0, 0, -1, -1, 0])),
        ("length too large", varints(&[7, 0, 0, 0, -1, -1, 0, 0])),
        ("negative length", varints(&[-6, 0, 0, 0, -1, -1, 0])),
        ("offset delta not 0", varints(&[6, 0, 0, 1, -1, -1, 0])),
        ("offset delta past 32 bits", varints(&[10, 0, 0, 1 << 32, -1, -1, 0])),
        ("negative key length", varints(&[6, 0, 0, 0, -2, -1, 0])),
        ("value past the end", varints(&[6, 0, 0, 0, -1, 9, 0])),
        ("negative header count", varints(&[6, 0, 0, 0, -1, -1, -1])),
        ("missing header", varints(&[6, 0, 0, 0, -1, -1, 1])),
        ("nameless header", varints(&[8, 0, 0, 0, -1, -1, 1, -1, -1])),
        ("endless varint", vec![0x80; 20]),
    ];
    for compression in Compression::ALL {
        check(with_records(&with_count(1), compression, &sound), Rules::default()).unwrap();
        for (fault, record) in &faults {
            let error = refusal(with_records(&with_count(1), compression, record));
            assert!(matches!(error, BatchError::Invalid(_)), "{fault} in {compression}: {error}");
        }
    }
}

#[test]
fn a_producer_needs_an_epoch_and_a_sequence() {
    let from = |producer| {
        let mut builder = Builder::new(Compression::None).producer(producer);
        builder.push(Timestamp(1), None, None, &[]);
        builder.finish()
    };
    let producer = Producer { id: 0, epoch: 2, base_sequence: 3 };
    accept(&from(producer));
    assert_eq!(Header::read(&from(producer)).unwrap().producer, Some(producer));
    assert_eq!(Header::read(&sample()).unwrap().producer, None);
    refusal(from(Producer { epoch: -1, ..producer }));
    refusal(from(Producer { base_sequence: -1, ..producer }));
}

#[test]
fn keys_are_required_only_when_asked_for() {
    let mut builder = Builder::new(Compression::Lz4);
    builder.push(Timestamp(1), Some(b""), None, &[]);
    builder.push(Timestamp(1), None, Some(b"value"), &[]);
    let batch = builder.finish();
    accept(&batch);
    assert_eq!(check(batch, Rules { require_keys: true }), Err(BatchError::MissingKey { index: 1 }));
}

#[test]
fn a_wrong_maximum_timestamp_is_corrected() {
    for wrong in [-1, i64::MAX] {
        let batch = edited(&sample(), |batch| put(batch, at::MAX_TIMESTAMP, wrong.to_be_bytes()));
        assert_eq!(check(batch, Rules::default()).unwrap().batch, sample());
    }
}

#[test]
fn a_field_that_claims_to_pass_the_bound_is_refused_unread() {
    let claim = DECOMPRESSED_MAX_BYTES as i64;
    let record_start = varints(&[claim + 9, 0, 0, 0, -1, claim]);
    for compression in &Compression::ALL[1..] {
        assert_eq!(refusal(with_records(&with_count(1), *compression, &record_start)), BatchError::TooLarge);
    }
}

#[test]
fn records_may_add_up_to_the_bound_and_no_further() {
    let value = vec![0; (1 << 20) - 16];
    let mut builder = Builder::new(Compression::Zstd);
    for _ in 0..DECOMPRESSED_MAX_BYTES >> 20 {
        builder.push(Timestamp(1), None, Some(&value), &[]);
    }
    accept(&builder.clone().finish());
    builder.push(Timestamp(1), None, Some(&value), &[]);
    let bomb = builder.finish();
    assert_eq!(read(&bomb), Err(BatchError::TooLarge));
    assert_eq!(refusal(bomb), BatchError::TooLarge);
}

#[test]
fn a_snappy_block_is_not_believed_about_its_size() {
    let claiming = |length: &[u8]| refusal(with_payload(&sample(), Compression::Snappy, length));
    assert_eq!(claiming(&[0xff, 0xff, 0xff, 0x7f]), BatchError::TooLarge);
    assert_eq!(claiming(&[0xff, 0xff, 0xff, 0x0f]), BatchError::Undecodable(Compression::Snappy));
}

#[test]
fn retained_records_keep_their_offsets_times_and_codec() {
    let records = random_records(4, 20, 30);
    let is_kept = |offset_delta| offset_delta % 3 == 1 && offset_delta < 15;
    let kept: Vec<_> = records.iter().filter(|record| is_kept(record.offset_delta)).cloned().collect();
    for compression in Compression::ALL {
        let batch = edited(&build(compression, &records), |batch| put(batch, 0, 70_i64.to_be_bytes()));
        assert_eq!(retain(&batch, |_| false).unwrap(), None);
        assert_eq!(retain(&batch, |_| true).unwrap().unwrap().as_ptr(), batch.as_ptr());

        let thinned = retain(&batch, |record| is_kept(record.offset_delta)).unwrap().unwrap();
        assert_eq!(read(&thinned).unwrap(), kept);
        assert_eq!(thinned, edited(&thinned, |_| {}), "the length and checksum are right");
        assert_eq!(i64::from_be_bytes(get(&thinned, 0)), 70);
        let header = Header::read(&thinned).unwrap();
        assert_eq!((header.compression, header.record_count, header.last_offset_delta), (compression, 5, 13));
        assert_eq!(Some(header.max_timestamp), kept.iter().map(|record| record.timestamp).max());
    }
}

#[test]
fn the_wire_prefix_sets_offset_and_epoch_and_leaves_the_batch_valid() {
    let batch = sample();
    let prefix = wire_prefix(&batch, Offset(0x0102), 7);
    assert_eq!((&prefix[..8], &prefix[12..]), (&[0, 0, 0, 0, 0, 0, 1, 2][..], &[0, 0, 0, 7][..]));
    accept(&[&prefix, &batch[16..]].concat().into());
}

#[test]
fn no_mutation_panics_and_whatever_is_accepted_can_be_read() {
    let mut accepted = 0;
    for seed in 0..10_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let compression = Compression::ALL[seed as usize % Compression::ALL.len()];
        let mutate = |bytes: &mut Vec<u8>, from: usize, random: &mut fastrand::Rng| {
            for _ in 0..random.u8(1..4) {
                let at = random.usize(from..bytes.len());
                match random.u8(..6) {
                    0 => bytes.insert(at, random.u8(..)),
                    1 => bytes[at] = 0xff,
                    _ => bytes[at] ^= 1 << random.u8(..8),
                }
            }
        };
        let plain = build(Compression::None, &random_records(seed, 3, 12));
        let mut records = plain[at::RECORDS..].to_vec();
        // Damage before compression reaches the record parser; damage after it reaches the codec.
        let batch = if random.bool() {
            mutate(&mut records, 0, &mut random);
            with_records(&plain, compression, &records)
        } else {
            edited(&with_records(&plain, compression, &records), |batch| {
                mutate(batch, at::MAGIC, &mut random)
            })
        };
        let records = read(&batch);
        let _ = retain(&batch, |record| record.offset_delta != 1);
        if let Ok(checked) = check(batch, Rules::default()) {
            assert_eq!(
                records.unwrap().len() as i32,
                Header::read(&checked.batch).unwrap().record_count,
                "{seed}"
            );
            accepted += 1;
        }
    }
    assert!((500..9_500).contains(&accepted), "{accepted} accepted: both outcomes should be common");
}
