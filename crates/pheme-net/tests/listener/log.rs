//! Captures warnings. A test and its server's connections share a thread, so each sees only its own.
//! Other crates' tests include this file.

use std::cell::RefCell;
use std::io::{self, Write};

thread_local! {
    static WRITTEN: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct ThreadWriter;

impl Write for ThreadWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        WRITTEN.with_borrow_mut(|written| written.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn capture() {
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_ansi(false);
    // Only the first test to get here installs it.
    let _ = subscriber.with_writer(|| ThreadWriter).try_init();
}

/// The lines that the listeners have logged since the last call.
pub(crate) fn take_warnings() -> Vec<String> {
    let written = String::from_utf8(WRITTEN.take()).unwrap();
    written
        .lines()
        .filter(|line| ["pheme_kafka", "pheme_mqtt", "pheme_net"].iter().any(|name| line.contains(name)))
        .map(str::to_owned)
        .collect()
}
