//! The yardstick for reading: how fast one loopback connection carries bytes with no broker in the way.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Instant;

use anyhow::Result;

use crate::measure::{Figures, throughput};

const CHUNK_BYTES: usize = 1 << 20;
const CHUNKS: usize = 4096;

pub(crate) fn run() -> Result<Figures> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut sender = TcpStream::connect(listener.local_addr()?)?;
    let (mut receiver, _) = listener.accept()?;
    let (outgoing, mut incoming) = (vec![1; CHUNK_BYTES], vec![1; CHUNK_BYTES]);

    let started = Instant::now();
    // If sending fails the socket closes, and the receiver reports it.
    std::thread::spawn(move || (0..CHUNKS).try_for_each(|_| sender.write_all(&outgoing)));
    (0..CHUNKS).try_for_each(|_| receiver.read_exact(&mut incoming))?;
    Ok(vec![throughput((CHUNKS * CHUNK_BYTES) as u64, started.elapsed())])
}
