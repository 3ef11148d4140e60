//! Every reason for the process to give up: one sentence that says what to do, and an exit status.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use pheme_broker::cluster::{AdminError, Unadvertised};
use pheme_net::TlsError;
use pheme_storage::StorageError;

use crate::commands::CommandError;
use crate::key::KeyError;
use crate::listeners::ListenError;
use crate::logins::LoginsError;
use crate::secret::SecretError;
use crate::settings::FileError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot start threads or catch signals ({0}); raise this process's resource limits")]
    Process(io::Error),
    #[error("stopped at once on a second signal; the next start recovers the store")]
    Interrupted,
    #[error(transparent)]
    Usage(#[from] clap::Error),
    #[error("the configuration file {path:?} {error}")]
    ConfigFile { path: PathBuf, error: FileError },
    #[error(
        "the store was created with {stored} shards and cannot change to {wanted}; leave out --shards, or \
         choose a new --data-dir"
    )]
    ShardsDiffer { wanted: u16, stored: u16 },
    #[error(
        "the cluster was created with a replication factor of {stored} and cannot change to {wanted}; leave \
         out --replication-factor"
    )]
    ReplicationDiffers { wanted: u16, stored: u32 },
    #[error("{given} needs {needed} too")]
    FlagLacking { given: &'static str, needed: &'static str },
    #[error(transparent)]
    Logins(#[from] LoginsError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(
        "{join} is on another machine, which cannot reach this node at {peer}; give --peer this machine's \
         address on that network"
    )]
    PeerOnLoopback { join: String, peer: SocketAddr },
    #[error("a node of a cluster needs its peer port; leave out `--peer off`")]
    PeersOff,
    #[error(transparent)]
    Unadvertised(#[from] Unadvertised),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(
        "cannot use the data folder {folder:?} ({error}); make it writable, or choose another with \
         --data-dir"
    )]
    Unusable { folder: PathBuf, error: StorageError },
    #[error("another server is using {folder:?}; stop it, or give this one its own --name or --data-dir")]
    Locked { folder: PathBuf },
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(
        "{key_file:?} is not the key of the store in {folder:?}; give --key-file the key that the store was \
         created with"
    )]
    WrongKey { folder: PathBuf, key_file: PathBuf },
    #[error("{file:?} is damaged ({reason}); restore the data folder from a backup")]
    Damaged { file: PathBuf, reason: String },
    #[error("the store in {folder:?} was written by a newer Pheme; upgrade this one")]
    NewerFormat { folder: PathBuf },
    #[error("the store failed while running ({0}); check the disk, then start the server again")]
    StoreFailed(StorageError),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error(
        "the store in {folder:?} holds data of its own, so it cannot join another cluster; give --data-dir an \
         empty folder, or leave out --join"
    )]
    NotFresh { folder: PathBuf },
    #[error(
        "cannot join through {address}: {reason}; give --join a node's peer address, and this node the \
         cluster's secret with --cluster-secret-file"
    )]
    Untrusted { address: String, reason: String },
    #[error("cannot join through {address}: {refusal}")]
    JoinRefused { address: String, refusal: AdminError },
    #[error(transparent)]
    Command(#[from] CommandError),
}

impl Failure {
    /// Prints the failure and gives the status to exit with.
    pub(crate) fn report(self) -> ExitCode {
        // If the message cannot be written, the status is all that is left to tell.
        let _ = match &self {
            Self::Usage(error) => error.print(),
            other => writeln!(io::stderr(), "error: {other}"),
        };
        self.status().into()
    }

    /// Supervisors act on these numbers; `docs/configuration.md` lists them.
    fn status(&self) -> u8 {
        match self {
            // clap delivers --help and --version as errors.
            Self::Usage(error) if !error.use_stderr() => 0,
            Self::Process(_) | Self::Interrupted => 1,
            Self::Usage(_)
            | Self::ConfigFile { .. }
            | Self::ShardsDiffer { .. }
            | Self::ReplicationDiffers { .. }
            | Self::PeersOff
            | Self::Unadvertised(_)
            | Self::FlagLacking { .. }
            | Self::PeerOnLoopback { .. }
            | Self::Logins(_) => 2,
            Self::Listen(_) => 3,
            Self::Unusable { .. } => 4,
            Self::Locked { .. } => 5,
            Self::Key(_) => 6,
            Self::WrongKey { .. } => 7,
            Self::Damaged { .. } => 8,
            Self::NewerFormat { .. } => 9,
            Self::StoreFailed(_) => 10,
            Self::Secret(_) => 11,
            Self::NotFresh { .. } => 12,
            Self::Untrusted { .. } | Self::JoinRefused { .. } => 13,
            Self::Tls(_) => 14,
            Self::Command(error) => error.status(),
        }
    }
}
