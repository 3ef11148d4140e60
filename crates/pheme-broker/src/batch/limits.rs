//! Bounds on the work and memory that one batch may cost.

/// The most that a batch's records may decompress to. Clients fill batches by uncompressed size, to
/// about 1 MiB unless told otherwise.
pub const DECOMPRESSED_MAX_BYTES: usize = 64 << 20;

/// How much decompressed data is held at a time while a batch is checked.
pub(super) const CHECK_WINDOW_BYTES: usize = 16 << 10;

/// The largest zstd window, as a power of two. A streaming encoder at level 22 declares this much
/// however little it writes. Only the part that output reaches is ever backed by memory.
pub(super) const ZSTD_WINDOW_MAX_LOG2: u32 = 27;

/// A zstd context that has grown past this is freed after use. Windows up to level 19 fit.
pub(super) const ZSTD_CONTEXT_KEPT_MAX_BYTES: usize = 9 << 20;
