//! Consumer groups, their members and their offsets.

use crate::openapi::Routes;

pub(crate) fn routes() -> Routes {
    Routes::tagged("groups")
}
