//! The admin REST API. Handlers translate between HTTP and the [`Catalog`] or the [`Fleet`], and decide nothing.

mod descriptors;
mod endpoints;
mod extract;
mod gate;
mod linger;
mod observe;
mod openapi;
mod problem;
mod proxies;
mod readiness;
mod reply;
mod snapshot_reads;
mod snapshot_writes;
mod status;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use chancery_store::Store;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::gate::Limits;
pub use self::openapi::document as openapi;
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
}

type App = State<Arc<Services>>;

/// The API with default [`Limits`].
pub fn router(context: Context) -> Router {
    router_with(context, Limits::default())
}

pub fn router_with(context: Context, limits: Limits) -> Router {
    let Context { catalog, fleet, store, registry, readiness } = context;
    let metrics = observe::Metrics::register(&registry);
    let gate = gate::Gate::new(limits, &metrics);
    Router::from(described_routes())
        .fallback(problem::no_such_route)
        .method_not_allowed_fallback(problem::no_such_method)
        .layer(axum::middleware::map_request(linger::linger))
        .layer(axum::middleware::from_fn_with_state(metrics, observe::observe))
        .with_state(Arc::new(Services { catalog, fleet, store, registry, readiness, gate }))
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
        .routes(routes!(snapshot_writes::delete_snapshot))
        .routes(routes!(snapshot_writes::roll_back))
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
        .routes(routes!(descriptors::list_descriptors))
        .routes(routes!(descriptors::get_descriptors))
        .routes(routes!(descriptors::put_descriptors))
        .routes(routes!(descriptors::delete_descriptors))
        .routes(routes!(proxies::list_proxies))
        .routes(routes!(proxies::get_delivery))
        .routes(routes!(status::get_cluster))
        .routes(routes!(status::index))
        .routes(routes!(status::livez))
        .routes(routes!(status::readyz))
        .routes(routes!(status::metrics))
        .routes(routes!(openapi::get_openapi))
}
