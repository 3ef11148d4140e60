//! Accounts and their permissions.

use crate::openapi::Routes;

pub(crate) fn routes() -> Routes {
    Routes::tagged("accounts")
}
