//! The `pheme` command: it reads the settings, opens the store and wires the listeners to the broker,
//! or it is a client of a running cluster.

mod clients;
mod commands;
mod failure;
mod key;
mod listeners;
mod logins;
mod membership;
mod process;
mod secret;
mod serve;
mod settings;
mod store;
mod tls;

use std::process::ExitCode;

use tokio::runtime::{Builder, Runtime};

use crate::commands::ClientCommand;
use crate::failure::Failure;
use crate::settings::{Command, Settings};

/// The system's allocator took a tenth of the time of small requests.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let outcome = settings::load().and_then(|command| match command {
        Command::Serve(settings) => run_server(&settings),
        Command::Client(command) => run_client(*command),
    });
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn run_server(settings: &Settings) -> Result<(), Failure> {
    process::start_logging(settings.log_level, settings.verbose);
    settings::warn_of_misspelt_variables();
    process::raise_descriptor_limit();

    let runtime = build_runtime().map_err(Failure::Process)?;
    let outcome = runtime.block_on(serve::serve(settings));
    // Dropping the runtime would wait for blocking work, which a failed disk may never finish.
    runtime.shutdown_background();
    outcome
}

fn run_client(command: ClientCommand) -> Result<(), Failure> {
    let runtime = Builder::new_current_thread().enable_all().build().map_err(Failure::Process)?;
    let outcome = runtime.block_on(commands::run(command));
    // A read of standard input cannot be cancelled.
    runtime.shutdown_background();
    outcome
}

/// One core is left to the threads that write the journal and the segments. If that leaves only one,
/// the single-threaded scheduler does the same work in fewer, larger batches.
fn build_runtime() -> std::io::Result<Runtime> {
    match std::thread::available_parallelism().map_or(1, usize::from) {
        ..=2 => Builder::new_current_thread().enable_all().build(),
        cores => Builder::new_multi_thread()
            .worker_threads(cores - 1)
            .thread_name("pheme-worker")
            .enable_all()
            .build(),
    }
}
