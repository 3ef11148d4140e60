//! The `pheme` command: it reads the settings, opens the store and wires the listeners to the broker.

mod failure;
mod key;
mod listeners;
mod process;
mod serve;
mod settings;
mod store;

use std::process::ExitCode;

use tokio::runtime::{Builder, Runtime};

use crate::failure::Failure;
use crate::settings::{Command, Settings};

fn main() -> ExitCode {
    let outcome = settings::load().and_then(|command| match command {
        Command::Serve(settings) => run_server(&settings),
    });
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn run_server(settings: &Settings) -> Result<(), Failure> {
    process::start_logging(settings.log_level);
    settings::warn_of_misspelt_variables();
    process::raise_descriptor_limit();

    let runtime = build_runtime().map_err(Failure::Process)?;
    let outcome = runtime.block_on(serve::serve(settings));
    // Dropping the runtime would wait for blocking work, which a failed disk may never finish.
    runtime.shutdown_background();
    outcome
}

fn build_runtime() -> std::io::Result<Runtime> {
    Builder::new_multi_thread().thread_name("pheme-worker").enable_all().build()
}
