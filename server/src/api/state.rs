//! The state that all handlers share.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use chancery_catalog::Catalog;
use chancery_store::Store;
use tokio::sync::Semaphore;

use super::auth::authenticator::Authenticator;
use super::limits::replies::ReplyLimiter;
use super::limits::writes::WriteLimiter;
use super::readiness::Readiness;
use crate::fleet::Fleet;

pub struct AppState {
    pub catalog: Catalog,
    pub fleet: Fleet,
    pub store: Store,
    pub registry: prometheus::Registry,
    pub readiness: Readiness,
    pub authenticator: Authenticator,
    pub write_limiter: Arc<WriteLimiter>,
    pub reply_limiter: ReplyLimiter,
    /// One permit for each backup that is being downloaded.
    pub backups: Arc<Semaphore>,
    /// One permit for each stream of changes.
    pub watchers: Arc<Semaphore>,
}

/// The router's state. It is a type of this crate, so that types of other crates can be extractors for it.
#[derive(Clone, derive_more::Deref)]
#[deref(forward)]
pub struct App(pub Arc<AppState>);

impl FromRequestParts<App> for App {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, app: &App) -> Result<App, Infallible> {
        Ok(app.clone())
    }
}
