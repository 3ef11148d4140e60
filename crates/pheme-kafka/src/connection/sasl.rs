//! The SASL mechanisms, as exchanges of tokens.

use pheme_broker::access::{Access, LoginError, Origin, Scram, ScramHash, ScramStep};

#[derive(Clone, Copy)]
pub(crate) enum Mechanism {
    Plain,
    Scram(ScramHash),
}

impl Mechanism {
    pub(crate) const ALL: [(&str, Self); 3] = [
        ("PLAIN", Self::Plain),
        ("SCRAM-SHA-256", Self::Scram(ScramHash::Sha256)),
        ("SCRAM-SHA-512", Self::Scram(ScramHash::Sha512)),
    ];
}

/// A login under way.
pub(super) enum Exchange {
    Plain(Access, Origin),
    Scram(Box<Scram>),
}

impl Exchange {
    pub(super) fn new(mechanism: Mechanism, access: &Access, origin: Origin) -> Self {
        match mechanism {
            Mechanism::Plain => Self::Plain(access.clone(), origin),
            Mechanism::Scram(hash) => Self::Scram(Box::new(access.scram(origin, hash))),
        }
    }

    /// PLAIN takes the form of a SCRAM exchange that is done in one step.
    pub(super) async fn step(&mut self, token: &[u8]) -> Result<ScramStep, LoginError> {
        match self {
            Self::Scram(scram) => scram.step(token),
            Self::Plain(access, origin) => {
                let (name, password) = parse_plain(token).ok_or(LoginError::Malformed)?;
                let principal = access.with_password(*origin, name, password).await?;
                Ok(ScramStep::Done { principal, reply: Vec::new() })
            }
        }
    }
}

/// RFC 4616: whom to act as, the name and the password, with NUL between them. Nobody acts as another.
fn parse_plain(token: &[u8]) -> Option<(&str, &str)> {
    let (acting_as, rest) = str::from_utf8(token).ok()?.split_once('\0')?;
    rest.split_once('\0').filter(|(name, _)| acting_as.is_empty() || acting_as == *name)
}
