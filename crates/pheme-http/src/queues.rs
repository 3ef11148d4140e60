//! Work queues and their leases.

use crate::openapi::Routes;

pub(crate) fn routes() -> Routes {
    Routes::tagged("queues")
}
