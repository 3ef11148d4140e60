//! Why a call failed.

use crate::api::{Code, Problem};

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// An address, a file, a credential or a name cannot be used. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    /// No node answered in time. A write may or may not have been made.
    #[error("no Pheme node answers HTTP at {addresses} ({reason})")]
    NoAnswer {
        /// The addresses that were tried.
        addresses: String,
        /// What went wrong at the last of them.
        reason: String,
    },
    /// A node answered that it cannot serve now, and no other could. A write may or may not have been made.
    #[error("{}", .0.detail)]
    Unavailable(Box<Problem>),
    /// A node refused the request.
    #[error("{}", .0.detail)]
    Refused(Box<Problem>),
}

impl Error {
    /// The server's code for it, if a server answered.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Unavailable(problem) | Self::Refused(problem) => Some(problem.code),
            Self::Invalid(_) | Self::NoAnswer { .. } => None,
        }
    }

    /// Whether the same call may work once the cluster is back.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::NoAnswer { .. } | Self::Unavailable(_))
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        match problem.code {
            Code::Unavailable | Code::Timeout => Self::Unavailable(problem.into()),
            _ => Self::Refused(problem.into()),
        }
    }
}

/// The innermost cause, which is the one that says what happened.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
