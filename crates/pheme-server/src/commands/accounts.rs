//! `pheme account`, `pheme login` and `pheme logout`.

use clap::Subcommand;

use super::CommandError;

/// Each variant is a command of `pheme` itself.
#[derive(Debug, Subcommand)]
pub(crate) enum Command {}

pub(super) async fn run(command: Command) -> Result<(), CommandError> {
    match command {}
}
