//! A layer's place in a shard: its state and its log.

use std::collections::BTreeMap;

use bytes::Bytes;
use pheme_cluster::{GroupLogs, HeldLog, Step};
use pheme_storage::{Item, Log};

use super::{AnyLayer, LayerKind, READABLE, Turn};
use crate::Offset;
use crate::batch::Header;
use crate::schedule::INNER_ROLLING;
use crate::shard::{Append, Shard, ShardReply};

#[derive(prost::Message)]
pub(crate) struct LayerCommand {
    #[prost(uint32, tag = 1)]
    pub(super) layer: u32,
    #[prost(bytes = "bytes", tag = 2)]
    pub(super) command: Bytes,
    /// Present if the body is a batch for a partition.
    #[prost(message, optional, tag = 3)]
    pub(super) append: Option<Append>,
}

#[derive(PartialEq, prost::Message)]
pub(crate) struct SavedLayer {
    #[prost(bytes = "vec", tag = 1)]
    state: Vec<u8>,
    #[prost(int64, tag = 2)]
    end: i64,
}

impl SavedLayer {
    pub(crate) fn log(&self, number: u32) -> Option<HeldLog> {
        let offsets = Offset(0)..Offset(self.end);
        (self.end > 0).then(|| HeldLog { number: log_number(number as u16), offsets, rolling: INNER_ROLLING })
    }
}

fn log_number(layer: u16) -> u64 {
    1 << (GroupLogs::NUMBER_BITS - 2) | u64::from(layer)
}

pub(crate) struct Slot {
    /// Absent only while it applies a command.
    pub(crate) layer: Option<Box<dyn AnyLayer>>,
    /// Absent until it first stores something.
    pub(crate) log: Option<Log>,
    pub(crate) end: Offset,
}

impl Slot {
    pub(crate) fn for_each(kinds: &[LayerKind]) -> BTreeMap<u16, Self> {
        let slot = |kind: &LayerKind| Self { layer: Some((kind.new)()), log: None, end: Offset(0) };
        kinds.iter().map(|kind| (kind.number, slot(kind))).collect()
    }
}

impl Shard {
    pub(crate) fn change_layer(&mut self, step: Step, command: LayerCommand, body: Bytes) -> ShardReply {
        let number = command.layer as u16;
        let mut layer = self.slot(number).layer.take().expect("one command is applied at a time");
        let mut turn = Turn { shard: self, number, step, append: command.append, body, refusal: None };
        let reply = ShardReply::LayerChanged(layer.apply(&mut turn, &command.command), turn.refusal);
        self.slot(number).layer = Some(layer);
        reply
    }

    pub(super) fn store_for_layer(&mut self, step: Step, number: u16, batch: Bytes) -> Offset {
        let first = self.slot(number).end;
        if let Ok(header) = Header::read(&batch) {
            let (log, last) = (
                self.logs.open(log_number(number), INNER_ROLLING),
                Offset(first.0 + i64::from(header.last_offset_delta)),
            );
            log.append(Item::new(first..=last, header.max_timestamp, step.now, step.term.0, batch));
            let slot = self.slot(number);
            (slot.log, slot.end) = (Some(log), last.next());
        }
        first
    }

    fn slot(&mut self, number: u16) -> &mut Slot {
        self.layers.get_mut(&number).expect(READABLE)
    }

    pub(crate) fn freeze_layers(&self) -> impl FnOnce() -> BTreeMap<u32, SavedLayer> + use<> {
        let freeze = |(&number, slot): (&u16, &Slot)| Some((number, slot.layer.as_ref()?.freeze(), slot.end));
        let frozen: Vec<_> = self.layers.iter().filter_map(freeze).collect();
        || {
            let saved = frozen
                .into_iter()
                .map(|(number, state, end)| (number.into(), SavedLayer { state: state(), end: end.0 }));
            saved.filter(|(_, saved)| *saved != SavedLayer::default()).collect()
        }
    }

    pub(crate) fn restore_layers(&mut self, mut saved: BTreeMap<u32, SavedLayer>) {
        for (&number, slot) in &mut self.layers {
            let SavedLayer { state, end } = saved.remove(&number.into()).unwrap_or_default();
            slot.layer.iter_mut().for_each(|layer| layer.restore(&state));
            slot.end = Offset(end);
            slot.log = (end > 0).then(|| self.logs.open(log_number(number), INNER_ROLLING));
        }
        assert!(saved.is_empty(), "{READABLE}");
    }
}
