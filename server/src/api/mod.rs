//! The admin REST API. Handlers translate between HTTP and the [`Catalog`] or the [`Fleet`], and decide nothing.

#[path = "middleware/auth.rs"]
mod access;
#[path = "routes/audit.rs"]
mod audit;
#[path = "routes/backup.rs"]
mod backup;
mod census;
#[path = "routes/cluster.rs"]
mod cluster;
mod console;
#[path = "operations/delivery.rs"]
mod delivery;
#[path = "routes/descriptors.rs"]
mod descriptors;
#[path = "routes/endpoints.rs"]
mod endpoints;
#[path = "extract/query.rs"]
mod extract;
#[path = "routes/freeze.rs"]
mod freeze;
#[path = "limits/writes.rs"]
mod gate;
#[path = "operations/latency.rs"]
mod latency;
#[path = "middleware/drain_body.rs"]
mod linger;
mod manifest_reads;
#[path = "routes/manifests.rs"]
mod manifest_writes;
#[path = "routes/members.rs"]
mod members;
#[path = "auth/permissions.rs"]
mod needs;
#[path = "middleware/telemetry.rs"]
mod observe;
mod openapi;
#[path = "middleware/origin.rs"]
mod origin;
#[path = "error.rs"]
mod problem;
#[path = "routes/proxies.rs"]
mod proxies;
mod readiness;
#[path = "operations/cluster_health.rs"]
mod regions;
#[path = "limits/replies.rs"]
mod replies;
mod reply;
#[path = "routes/rollout_policies.rs"]
mod rollout_policies;
#[path = "routes/rollouts.rs"]
mod rollouts;
mod snapshot_deletes;
#[path = "routes/versions.rs"]
mod snapshot_reads;
#[path = "routes/snapshots.rs"]
mod snapshot_writes;
#[path = "routes/status.rs"]
mod status;
#[path = "routes/tokens.rs"]
mod tokens;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use chancery_store::Store;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::access::{Access, RootToken, check_token, read_token};
pub use self::gate::Limits;
pub use self::openapi::document as openapi;
pub use self::origin::NOT_A_PAGE;
pub use self::readiness::Readiness;
use crate::catalog::Catalog;
use crate::fleet::Fleet;

/// What the API serves from.
pub struct Context {
    pub catalog: Catalog,
    pub fleet: Fleet,
    pub store: Store,
    /// Served at `/metrics`. The API adds its own metrics to it.
    pub registry: prometheus::Registry,
    pub readiness: Readiness,
}

struct Services {
    catalog: Catalog,
    fleet: Fleet,
    store: Store,
    registry: prometheus::Registry,
    readiness: Readiness,
    gate: Arc<gate::Gate>,
    unread: replies::Unread,
    door: access::Door,
    backups: Arc<tokio::sync::Semaphore>,
}

type App = State<Arc<Services>>;

pub fn router(context: Context, limits: Limits, access: Access) -> Router {
    let Context { catalog, fleet, store, registry, readiness } = context;
    let metrics = observe::Metrics::register(&registry);
    freeze::register_metric(&registry, &store);
    latency::answer_members(&store, &registry);
    observe::add(&registry, Ok(catalog.compile_seconds()));
    let unread = replies::Unread::new(limits.reply_bytes);
    let gate = gate::Gate::new(limits, &metrics);
    let backups = Arc::new(tokio::sync::Semaphore::new(backup::MAX_AT_ONCE));
    let door = access::Door::new(access, &store, &catalog);
    let services = Arc::new(Services {
        catalog,
        fleet,
        store,
        registry,
        readiness,
        gate,
        unread,
        door,
        backups,
    });
    Router::from(described_routes())
        .route(console::FILES_ROUTE, axum::routing::get(console::file))
        .fallback(problem::no_such_route)
        .method_not_allowed_fallback(problem::no_such_method)
        .layer(axum::middleware::from_fn_with_state(services.clone(), access::admit))
        .layer(axum::middleware::map_request(linger::linger))
        .layer(axum::middleware::from_fn_with_state(metrics, observe::observe))
        .with_state(services)
}

/// Every route. Its method and path come from the handler's description, so neither exists without the other.
fn described_routes() -> OpenApiRouter<Arc<Services>> {
    OpenApiRouter::with_openapi(openapi::base())
        .routes(routes!(snapshot_reads::list_snapshots))
        .routes(routes!(snapshot_reads::get_snapshot))
        .routes(routes!(snapshot_reads::list_versions))
        .routes(routes!(snapshot_reads::get_version))
        .routes(routes!(snapshot_reads::diff_versions))
        .routes(routes!(snapshot_writes::put_snapshot))
        .routes(routes!(snapshot_writes::patch_snapshot))
        .routes(routes!(snapshot_deletes::delete_snapshot))
        .routes(routes!(snapshot_deletes::list_deleted))
        .routes(routes!(snapshot_writes::undelete))
        .routes(routes!(snapshot_writes::roll_back))
        .routes(routes!(rollouts::list_rollouts))
        .routes(routes!(rollouts::get_rollout))
        .routes(routes!(rollouts::pause_rollout))
        .routes(routes!(rollouts::resume_rollout))
        .routes(routes!(rollouts::promote_rollout))
        .routes(routes!(rollouts::abort_rollout))
        .routes(routes!(rollout_policies::get_rollout_policy))
        .routes(routes!(rollout_policies::put_rollout_policy))
        .routes(routes!(rollout_policies::delete_rollout_policy))
        .routes(routes!(endpoints::list_endpoints))
        .routes(routes!(endpoints::get_endpoints))
        .routes(routes!(endpoints::put_endpoints))
        .routes(routes!(endpoints::patch_endpoints))
        .routes(routes!(endpoints::delete_endpoints))
        .routes(routes!(endpoints::list_shared_endpoints))
        .routes(routes!(endpoints::get_shared_endpoints))
        .routes(routes!(endpoints::put_shared_endpoints))
        .routes(routes!(endpoints::patch_shared_endpoints))
        .routes(routes!(endpoints::delete_shared_endpoints))
        .routes(routes!(manifest_reads::list_manifests))
        .routes(routes!(manifest_reads::get_manifest))
        .routes(routes!(manifest_reads::get_manifests_delivery))
        .routes(routes!(manifest_reads::explain_request))
        .routes(routes!(manifest_writes::apply_manifests))
        .routes(routes!(manifest_writes::delete_manifests))
        .routes(routes!(manifest_writes::delete_manifest))
        .routes(routes!(descriptors::list_descriptors))
        .routes(routes!(descriptors::get_descriptors))
        .routes(routes!(descriptors::put_descriptors))
        .routes(routes!(descriptors::delete_descriptors))
        .routes(routes!(proxies::list_proxies))
        .routes(routes!(delivery::get_delivery))
        .routes(routes!(census::count_proxies))
        .routes(routes!(tokens::get_identity))
        .routes(routes!(tokens::list_tokens))
        .routes(routes!(tokens::create_token))
        .routes(routes!(tokens::revoke_token))
        .routes(routes!(audit::list_changes))
        .routes(routes!(freeze::get_freeze))
        .routes(routes!(freeze::put_freeze))
        .routes(routes!(freeze::lift_freeze))
        .routes(routes!(cluster::get_cluster))
        .routes(routes!(cluster::get_state_hash))
        .routes(routes!(latency::get_latency))
        .routes(routes!(cluster::list_members))
        .routes(routes!(members::add_member))
        .routes(routes!(members::promote_member))
        .routes(routes!(members::remove_member))
        .routes(routes!(members::move_leader))
        .routes(routes!(members::patch_cluster))
        .routes(routes!(backup::get_backup))
        .routes(routes!(status::index))
        .routes(routes!(status::livez))
        .routes(routes!(status::readyz))
        .routes(routes!(status::metrics))
        .routes(routes!(openapi::get_openapi))
}
