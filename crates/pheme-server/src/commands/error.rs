//! Why a command did not do what was asked, and its exit status.

use pheme_client::Error;
use pheme_client::api::Code;

use super::output::harmless;

/// Each holds one sentence that names the cause and the fix. Text from outside is made harmless here.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError {
    /// A flag or variable cannot be used.
    #[error("{}", harmless(.0))]
    Usage(String),
    #[error("{}", harmless(.0))]
    NoAnswer(String),
    #[error("{}", harmless(.0))]
    Refused(String),
    /// The same command may work later.
    #[error("{}", harmless(.0))]
    Unavailable(String),
    #[error("{name} ended before the cluster was up ({how}); its lines above say why")]
    LocalNodeEnded { name: String, how: String },
    /// The login is missing or wrong, or the account lacks the permission.
    #[error("{}", harmless(.0))]
    Denied(String),
    #[error("{}", harmless(.0))]
    NotFound(String),
    /// The command's own input, output or files cannot be read, understood or written.
    #[error("{}", harmless(.0))]
    Local(String),
}

impl CommandError {
    /// The same kind of failure, in other words.
    pub(super) fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        let (Self::Usage(text)
        | Self::NoAnswer(text)
        | Self::Refused(text)
        | Self::Unavailable(text)
        | Self::LocalNodeEnded { how: text, .. }
        | Self::Denied(text)
        | Self::NotFound(text)
        | Self::Local(text)) = &mut self;
        *text = reword(text);
        self
    }

    /// Scripts act on these numbers; `docs/command-line.md` lists them.
    pub(crate) fn status(&self) -> u8 {
        match self {
            Self::Usage(_) => 2,
            Self::NoAnswer(_) => 20,
            Self::Refused(_) => 21,
            Self::Unavailable(_) => 22,
            Self::LocalNodeEnded { .. } => 23,
            Self::Denied(_) => 24,
            Self::NotFound(_) => 25,
            Self::Local(_) => 26,
        }
    }
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        let text = error.to_string();
        match error {
            Error::Invalid(_) => Self::Usage(text),
            Error::NoAnswer { .. } => Self::NoAnswer(text + "; start one, or name another with --server"),
            Error::Unavailable(_) => Self::Unavailable(text),
            Error::Refused(problem) => match problem.code {
                Code::LoginRequired | Code::LoginFailed | Code::TooManyLogins | Code::Forbidden => {
                    Self::Denied(text)
                }
                Code::UnknownTopic
                | Code::UnknownPartition
                | Code::UnknownGroup
                | Code::UnknownAccount
                | Code::UnknownQueue
                | Code::UnknownRoute
                | Code::UnknownMessage => Self::NotFound(text),
                _ => Self::Refused(text),
            },
        }
    }
}
