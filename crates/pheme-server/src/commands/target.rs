//! The flags that every client command takes.

use std::path::PathBuf;

use clap::Args;
use pheme_client::{Address, Client, Tls};

use super::CommandError;
use super::credentials::Login;
use crate::settings;

const DEFAULT_SERVER: &str = "http://127.0.0.1:8080";

// The flags are global, so that a command with subcommands flattens this once and takes them anywhere.
#[derive(Debug, Args)]
pub(crate) struct Target {
    /// The HTTP address of a node, or several with commas between [default: http://127.0.0.1:8080]
    #[arg(long, global = true, help_heading = "Connection", value_name = "URL", env = "PHEME_SERVER")]
    #[arg(value_delimiter = ',')]
    pub(super) server: Vec<Address>,

    /// Trust only the authorities in this PEM file, instead of the system's
    #[arg(long, global = true, help_heading = "Connection", value_name = "FILE", env = "PHEME_CA_FILE")]
    #[arg(value_parser = settings::path())]
    ca_file: Option<PathBuf>,

    /// Show the certificate in this PEM file
    #[arg(long, global = true, help_heading = "Connection", value_name = "FILE", env = "PHEME_CLIENT_CERT")]
    #[arg(value_parser = settings::path())]
    client_cert: Option<PathBuf>,

    /// That certificate's private key, unless it is in the same file
    #[arg(long, global = true, help_heading = "Connection", value_name = "FILE", env = "PHEME_CLIENT_KEY")]
    #[arg(value_parser = settings::path())]
    client_key: Option<PathBuf>,

    #[command(flatten)]
    pub(super) login: Login,

    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub(super) json: bool,
}

impl Target {
    /// A client of the servers that the user named, logged in.
    pub(super) async fn client(&self) -> Result<Client, CommandError> {
        self.login.apply(self.anonymous()?).await
    }

    /// A client of the servers that the user named, with no credentials but a client certificate.
    pub(super) fn anonymous(&self) -> Result<Client, CommandError> {
        let tls = Tls {
            ca_file: self.ca_file.clone(),
            certificate_file: self.client_cert.clone(),
            key_file: self.client_key.clone(),
        };
        Ok(match &self.server[..] {
            [] => Client::with_tls([DEFAULT_SERVER], tls),
            servers => Client::with_tls(servers, tls),
        }?)
    }
}
