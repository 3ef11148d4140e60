//! Turns SIGINT and SIGTERM into an ordinary error, so that servers and their gigabytes of data are
//! removed on the way out.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub(crate) fn install() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        // Registered first, this sees the flag only on a second signal, and then exits at once.
        flag::register_conditional_default(signal, REQUESTED.clone())?;
        flag::register(signal, REQUESTED.clone())?;
    }
    Ok(())
}

/// Fails once a signal has arrived. Every loop that waits calls it.
pub(crate) fn check() -> Result<()> {
    ensure!(!REQUESTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}
