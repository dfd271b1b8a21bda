//! What each route needs of a token. A route that is not listed needs an admin's.

use axum::http::Method;

use crate::catalog::Role::{self, Admin, Endpoints, Read, Write};

#[derive(Clone, Copy)]
pub struct Need {
    /// Any one of these.
    pub roles: &'static [Role],
    /// A token that is limited to some snapshots will not do.
    pub unlimited: bool,
}

/// `None` if the route is open to all. `route` is as in the OpenAPI document, or empty when none matched.
pub fn of(method: &Method, route: &str) -> Option<Need> {
    const ANY: &[Role] = &[Read, Endpoints, Write, Admin];
    const READERS: &[Role] = &[Read, Write, Admin];
    let is_rollout = is_of_rollout(route);
    let (roles, unlimited): (&[Role], bool) = match (method.is_safe(), route) {
        (_, "" | "/" | "/livez" | "/readyz" | "/metrics" | "/openapi.json") => return None,
        (_, super::console::FILES_ROUTE) => return None,
        (
            true,
            "/v1/cluster"
            | "/v1/members"
            | "/v1/cluster/latency"
            | "/v1/identity"
            | "/v1/freeze"
            | "/v1/endpoints"
            | "/v1/endpoints/{service}"
            | "/v1/snapshots/{name}/endpoints"
            | "/v1/snapshots/{name}/endpoints/{service}"
            | "/v1/snapshots/{name}/delivery",
        ) => (ANY, false),
        (
            true,
            "/v1/snapshots"
            | "/v1/snapshots/{name}"
            | "/v1/snapshots/{name}/versions"
            | "/v1/snapshots/{name}/versions/{version}"
            | "/v1/snapshots/{name}/diff"
            | "/v1/deleted-snapshots"
            | "/v1/descriptors"
            | "/v1/descriptors/{name}"
            | "/v1/proxies"
            | "/v1/proxies/counts"
            | "/v1/audit",
        ) => (READERS, false),
        (true, "/v1/snapshots/{name}/explain") => (READERS, false),
        // The catalog checks each object against the token's role and namespaces.
        (true, _) if is_of_manifests(route) => (ANY, false),
        (false, _) if is_of_manifests(route) => (&[Endpoints, Write, Admin], false),
        (true, _) if route == "/v1/rollouts" || is_rollout => (READERS, false),
        (false, _) if is_rollout => (&[Write, Admin], false),
        (true, "/v1/cluster/hash") => (READERS, true),
        (false, "/v1/snapshots/{name}/endpoints/{service}") => (&[Endpoints, Write, Admin], false),
        (false, "/v1/endpoints/{service}") => (&[Endpoints, Write, Admin], true),
        (
            false,
            "/v1/snapshots/{name}"
            | "/v1/snapshots/{name}/rollback"
            | "/v1/snapshots/{name}/undelete",
        ) => (&[Write, Admin], false),
        (false, "/v1/descriptors/{name}") => (&[Write, Admin], true),
        _ => (&[Admin], true),
    };
    Some(Need { roles, unlimited })
}

pub fn names_snapshot(route: &str) -> bool {
    route.starts_with("/v1/snapshots/{name}")
}

pub fn is_of_rollout(route: &str) -> bool {
    route.starts_with("/v1/snapshots/{name}/rollout")
}

pub fn is_of_manifests(route: &str) -> bool {
    route.starts_with("/v1/manifests")
}

pub fn is_probe(route: &str) -> bool {
    matches!(route, "/livez" | "/readyz")
}

/// Whether a read of the route passes on what other members know, without a read barrier.
pub fn asks_members(route: &str) -> bool {
    matches!(
        route,
        "/v1/cluster"
            | "/v1/members"
            | "/v1/proxies"
            | "/v1/proxies/counts"
            | "/v1/snapshots/{name}/delivery"
    ) || is_of_manifests(route)
}
