//! The input in batches: as large as has arrived, and never waiting for more.

use std::io::Read;
use std::{mem, thread};

use pheme_client::api::messages::NewMessage;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::shape::{Format, Shape};
use crate::commands::limits::{BATCH_BYTES, BATCH_MESSAGES, READS_AHEAD};
use crate::commands::lines::Lines;

/// A batch, or what is wrong with the line that follows the last one.
type Item = Result<Batch, String>;

/// Messages from consecutive lines; at least one, once it is handed over.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) messages: Vec<NewMessage>,
    /// Each message's line.
    pub(super) lines: Vec<u64>,
    /// How far into the input it ends.
    pub(super) read_bytes: u64,
    bytes: usize,
}

impl Batch {
    pub(super) fn last_line(&self) -> u64 {
        self.lines.last().copied().unwrap_or(0)
    }

    fn has_room(&self, messages: usize, bytes: usize) -> bool {
        self.messages.len() + messages <= BATCH_MESSAGES && self.bytes + bytes <= BATCH_BYTES
    }
}

pub(super) struct Batches {
    parsed: Receiver<Item>,
    /// What did not fit into the last batch.
    left_over: Option<Item>,
}

impl Batches {
    pub(super) fn read(input: impl Read + Send + 'static, format: Format, shape: Shape) -> Self {
        let (sender, parsed) = mpsc::channel(READS_AHEAD);
        thread::spawn(move || {
            let (mut lines, mut batch) = (Lines::new(input), Batch::default());
            let outcome = parse(&mut lines, format, &shape, &mut batch, &sender);
            hand_over(&mut batch, &sender);
            if let Err(flaw) = outcome {
                let _ = sender.blocking_send(Err(format!("line {}: {flaw}", lines.number)));
            }
        });
        Self { parsed, left_over: None }
    }

    pub(super) async fn next(&mut self) -> Option<Item> {
        let mut first = match self.left_over.take() {
            Some(item) => item,
            None => self.parsed.recv().await?,
        };
        while let (Ok(batch), None) = (&mut first, &self.left_over) {
            match self.parsed.try_recv() {
                Ok(Ok(mut more)) if batch.has_room(more.messages.len(), more.bytes) => {
                    batch.messages.append(&mut more.messages);
                    batch.lines.append(&mut more.lines);
                    (batch.bytes, batch.read_bytes) = (batch.bytes + more.bytes, more.read_bytes);
                }
                Ok(other) => self.left_over = Some(other),
                Err(_) => break,
            }
        }
        Some(first)
    }
}

fn parse(
    lines: &mut Lines<impl Read>,
    format: Format,
    shape: &Shape,
    batch: &mut Batch,
    sender: &Sender<Item>,
) -> Result<(), String> {
    let (added_bytes, mut is_first) = (shape.added_bytes(), true);
    while !sender.is_closed() {
        if !lines.is_ready() {
            hand_over(batch, sender);
        }
        let line = if format == Format::Whole { lines.whole() } else { lines.next() };
        let Some(line) = line.map_err(|error| error.to_string())? else { break };
        if shape.skips(line, format) {
            continue;
        }
        let message = shape.message(line, format, mem::take(&mut is_first))?;
        let bytes = line.len() + added_bytes;
        if !batch.has_room(1, bytes) {
            hand_over(batch, sender);
        }
        batch.messages.push(message);
        batch.lines.push(lines.number);
        (batch.bytes, batch.read_bytes) = (batch.bytes + bytes, lines.read_bytes);
    }
    Ok(())
}

fn hand_over(batch: &mut Batch, sender: &Sender<Item>) {
    if !batch.messages.is_empty() {
        // If the command has failed, nobody wants it.
        let _ = sender.blocking_send(Ok(mem::take(batch)));
    }
}
