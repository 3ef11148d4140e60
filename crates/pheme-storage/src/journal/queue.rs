//! Records that wait for the next commit.

use super::Record;

#[derive(Default)]
pub(super) struct Queue {
    records: Vec<Box<dyn Record>>,
    pub(super) bytes: usize,
    is_closed: bool,
}

pub(super) enum Pushed {
    First,
    Later,
}

impl Queue {
    /// Gives the record back if the queue is closed.
    pub(super) fn push(&mut self, record: Box<dyn Record>) -> Result<Pushed, Box<dyn Record>> {
        if self.is_closed {
            return Err(record);
        }
        self.bytes += record.encoded_len();
        self.records.push(record);
        Ok(if self.records.len() == 1 { Pushed::First } else { Pushed::Later })
    }

    pub(super) fn take_records(&mut self) -> Vec<Box<dyn Record>> {
        self.bytes = 0;
        std::mem::take(&mut self.records)
    }

    pub(super) fn close(&mut self) -> Vec<Box<dyn Record>> {
        self.is_closed = true;
        self.take_records()
    }
}
