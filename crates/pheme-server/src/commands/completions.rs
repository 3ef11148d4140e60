//! `pheme completions`.

use std::io::{self, Write};

use clap::{Args, CommandFactory};
use clap_complete::Shell;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  source <(pheme completions bash)
  pheme completions zsh > ~/.zfunc/_pheme
  pheme completions fish > ~/.config/fish/completions/pheme.fish")]
pub(crate) struct Options {
    /// The shell to write the script for
    shell: Shell,
}

pub(super) fn run(options: &Options) {
    // The generator panics if its reader has gone.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut crate::settings::Command::command(), "pheme", &mut script);
    let _ = io::stdout().write_all(&script);
}
