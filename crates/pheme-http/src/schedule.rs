//! Messages that are held until they are due.

use crate::openapi::Routes;

pub(crate) fn routes() -> Routes {
    Routes::tagged("schedule")
}
