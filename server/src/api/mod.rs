//! The admin REST API.
//!
//! A request passes the `middleware`, is parsed by the extractors in `extract`, and reaches a handler in `routes`.
//! The handler calls the [`Catalog`], the [`Fleet`] or one of the `operations`, and replies with a type of
//! `chancery_api`. Only `error` gives errors their status codes.

mod auth;
mod console;
mod error;
mod extract;
mod limits;
mod middleware;
mod openapi;
mod operations;
mod readiness;
mod reply;
mod routes;
mod state;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, Uri};
use axum::middleware::{from_fn_with_state, map_request};
use chancery_catalog::Catalog;
use chancery_catalog::freeze::Freeze;
use chancery_store::Store;
use prometheus::PullingGauge;
use tokio::sync::Semaphore;

pub use self::auth::access::{Access, RootToken};
use self::auth::authenticator::Authenticator;
use self::error::ApiError;
pub use self::limits::Limits;
use self::limits::replies::ReplyLimiter;
use self::limits::writes::WriteLimiter;
pub use self::readiness::Readiness;
pub use self::routes::openapi_document as openapi;
use self::state::{App, AppState};
use crate::fleet::Fleet;
use crate::metrics::register;

/// A download keeps an old state of the store in memory until its client is done.
const MAX_CONCURRENT_BACKUPS: usize = 4;

/// The parts of a replica that the API uses.
pub struct Context {
    pub catalog: Catalog,
    pub fleet: Fleet,
    pub store: Store,
    /// Served at `/metrics`. The API adds its own metrics to it.
    pub registry: prometheus::Registry,
    pub readiness: Readiness,
}

pub fn router(context: Context, limits: Limits, access: Access) -> Router {
    let Context { catalog, fleet, store, registry, readiness } = context;
    let views = store.watch();
    let is_frozen = Box::new(move || f64::from(Freeze::of(&views.borrow()).is_some()));
    let help = "1 while configuration is frozen";
    register(&registry, PullingGauge::new("chancery_frozen", help, is_frozen));
    register(&registry, Ok(catalog.manifests().compile_seconds()));
    let durations = middleware::telemetry::durations(&registry);
    crate::peers::latency::answer_peers(&store, &registry);
    let app = App(Arc::new(AppState {
        authenticator: Authenticator::new(access, &store, &catalog),
        write_limiter: WriteLimiter::new(limits, &registry),
        reply_limiter: ReplyLimiter::new(limits.reply_bytes),
        backups: Arc::new(Semaphore::new(MAX_CONCURRENT_BACKUPS)),
        watchers: Arc::new(Semaphore::new(limits.watchers)),
        catalog,
        fleet,
        store,
        registry,
        readiness,
    }));
    // A request passes the layers from the last to the first.
    Router::from(routes::all())
        .route(console::FILES_ROUTE, axum::routing::get(console::file))
        .fallback(async |uri: Uri| ApiError::NoSuchRoute(uri.path().to_owned()))
        .method_not_allowed_fallback(async |method: Method| ApiError::NoSuchMethod(method))
        .layer(from_fn_with_state(app.clone(), middleware::auth::check_access))
        .layer(map_request(middleware::drain_body::drain_on_drop))
        .layer(from_fn_with_state(durations, middleware::telemetry::record))
        .with_state(app)
}
