//! SaslHandshake and SaslAuthenticate. A failure is answered, and then closes the connection.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use pheme_broker::access::LoginError;

use super::Context;
use super::reply::Verdict;
use crate::connection::{Mechanism, Tokens};
use crate::fault::Fault;

const WRAPPED_TOKENS_SINCE: i16 = 1;

pub(super) async fn handshake(
    context: Context<'_>,
    request: SaslHandshakeRequest,
) -> Verdict<SaslHandshakeResponse> {
    let login = &context.session.login;
    let offered = Mechanism::ALL.iter().map(|&(name, _)| name.into());
    let response = SaslHandshakeResponse::default().with_mechanisms(offered.collect());
    let (error, fault) = match Mechanism::ALL.iter().find(|(name, _)| request.mechanism == **name) {
        _ if !login.is_open() => (ResponseError::IllegalSaslState, Fault::SaslOutOfTurn),
        None => (ResponseError::UnsupportedSaslMechanism, Fault::UnsupportedMechanism(request.mechanism)),
        Some(&(_, mechanism)) => {
            let tokens = if context.version >= WRAPPED_TOKENS_SINCE { Tokens::Wrapped } else { Tokens::Bare };
            login.begin(mechanism, tokens);
            return Verdict::GoOn(response);
        }
    };
    Verdict::Close(Some(response.with_error_code(error.code())), fault)
}

/// The session's lifetime is left at 0, for ever: a login that is revoked closes its connection instead.
pub(super) async fn authenticate(
    context: Context<'_>,
    request: SaslAuthenticateRequest,
) -> Verdict<SaslAuthenticateResponse> {
    let response = SaslAuthenticateResponse::default();
    match context.session.login.step(&request.auth_bytes).await {
        Ok(token) => Verdict::GoOn(response.with_error_message(None).with_auth_bytes(token.into())),
        // Clients take any error code here as final, but connect again after a bare close.
        Err(fault @ Fault::LoginFailed(LoginError::Busy)) => Verdict::Close(None, fault),
        Err(fault) => {
            let error = match fault {
                Fault::SaslOutOfTurn => ResponseError::IllegalSaslState,
                _ => ResponseError::SaslAuthenticationFailed,
            };
            let message = Some(fault.to_string().into());
            Verdict::Close(Some(response.with_error_code(error.code()).with_error_message(message)), fault)
        }
    }
}
