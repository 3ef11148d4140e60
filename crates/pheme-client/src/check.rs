//! A check of a node that comes before each new connection to it.
//!
//! The pool replaces a closed connection without any call failing, so only the connector sees every moment at which
//! a port may have changed hands.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::{BoxError, Layer, Service};

use crate::{Address, Error};

#[derive(Clone)]
pub(crate) struct Check(
    pub(crate) Arc<dyn Fn(Address) -> BoxFuture<'static, Result<(), Error>> + Send + Sync>,
);

impl fmt::Debug for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Check(..)")
    }
}

/// A connector that runs the check first. Without one, it is the layer that makes such a connector.
#[derive(Clone)]
pub(crate) struct Checked<C = ()> {
    pub(crate) check: Check,
    pub(crate) address: Address,
    pub(crate) connector: C,
}

impl<C> Layer<C> for Checked {
    type Service = Checked<C>;

    fn layer(&self, connector: C) -> Checked<C> {
        Checked { check: self.check.clone(), address: self.address.clone(), connector }
    }
}

impl<T, C: Service<T, Error = BoxError, Future: Send + 'static>> Service<T> for Checked<C> {
    type Response = C::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<C::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.connector.poll_ready(context)
    }

    fn call(&mut self, target: T) -> Self::Future {
        let (checking, connecting) = (self.check.0(self.address.clone()), self.connector.call(target));
        Box::pin(async move {
            checking.await.map_err(|error| match error {
                // The call that this fails names the address itself.
                Error::NoAnswer { reason, .. } => BoxError::from(reason),
                error => error.into(),
            })?;
            connecting.await
        })
    }
}
