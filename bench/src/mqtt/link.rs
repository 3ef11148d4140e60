//! One client's socket, which never blocks. It keeps no buffer while idle, so ten thousand cost little.

use std::io::ErrorKind::WouldBlock;
use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, bail};

use super::packet::{self, DISCONNECT, Packet};
use crate::limits::PATIENCE;

pub(super) struct Link {
    pub(super) stream: TcpStream,
    pub(super) unsent: Vec<u8>,
    /// The start of a packet whose rest has not come.
    partial: Vec<u8>,
}

impl Link {
    /// Connects, and queues the CONNECT.
    pub(super) fn open(address: &str, client_id: &str, is_clean: bool) -> Result<Self> {
        let stream = TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let mut unsent = Vec::new();
        packet::write_connect(client_id, is_clean, &mut unsent);
        Ok(Self { stream, unsent, partial: Vec::new() })
    }

    /// Writes what the socket will take, and returns whether that was all.
    pub(super) fn flush(&mut self) -> Result<bool> {
        if !self.unsent.is_empty() {
            match self.stream.write(&self.unsent) {
                Err(error) if error.kind() == WouldBlock => {}
                written => drop(self.unsent.drain(..written.context("the broker closed a connection")?)),
            }
        }
        Ok(self.unsent.is_empty())
    }

    /// Reads once into `scratch`, which has room for any packet, and visits each whole one. `visit` may
    /// queue replies.
    pub(super) fn receive(
        &mut self,
        scratch: &mut [u8],
        mut visit: impl FnMut(Packet, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let kept = self.partial.len();
        scratch[..kept].copy_from_slice(&self.partial);
        let mut received = match self.stream.read(&mut scratch[kept..]) {
            Ok(count @ 1..) => &scratch[..kept + count],
            Err(error) if error.kind() == WouldBlock => return Ok(()),
            _ => bail!("the broker closed a connection"),
        };
        while let Some(packet) = packet::read(&mut received)? {
            visit(packet, &mut self.unsent)?;
        }
        received.clone_into(&mut self.partial);
        Ok(())
    }

    /// Disconnects, and waits until the broker has seen that.
    pub(super) fn close(&mut self) -> Result<()> {
        self.stream.set_nonblocking(false)?;
        self.stream.set_read_timeout(Some(PATIENCE))?;
        self.unsent.extend(DISCONNECT);
        self.stream.write_all(&self.unsent)?;
        self.stream.read_to_end(&mut Vec::new()).context("the broker did not close after a DISCONNECT")?;
        Ok(())
    }
}
