//! The limit on the routes of one Gateway, and on the Gateway API routes of the mesh.

use std::fmt::Display;

use super::problem::Problem;

/// The most routes and filter chains of one Gateway, or of the mesh. A match counts once for each listener and hostname
/// that it serves, so a few objects could otherwise produce millions.
pub const MAX_ROUTES: usize = 100_000;

pub fn too_many_routes(parent: impl Display) -> Problem {
    let message = format!(
        "it would take {parent} beyond {MAX_ROUTES} routes, counting each match once for every listener and \
         hostname that it serves"
    );
    Problem::new("TooManyRoutes", message)
}
