//! How nodes talk: calls and answers, many at once, over TLS connections on which both ends have
//! proved the cluster's secret.

mod accepted;
mod connection;
mod frame;
mod link;
mod messages;
mod network;
mod server;
mod tls;

pub(crate) use connection::Transport;
pub(crate) use link::{CallError, Link};
pub(crate) use messages::{Answer, Appended, Applied, Hello, Lane, Request, ToCopy};
pub use network::{Network, Socket, TcpNetwork};
pub(crate) use server::serve;
