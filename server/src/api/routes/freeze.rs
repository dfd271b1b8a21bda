//! Freezing configuration, and lifting the freeze.

use chancery_store::Store;
use prometheus::{PullingGauge, Registry};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{Query, ReadParams, consistency, small_body};
use super::gate::EndpointWrite;
use super::observe;
use super::reply::{Format, Reply, time, with_etag, written};
use crate::catalog::{self, Conditions};

#[derive(Serialize, ToSchema)]
pub struct Freeze {
    author: String,
    message: String,
    #[schema(format = DateTime)]
    time: String,
    /// The revision that set it, which is its ETag.
    revision: u64,
}

impl From<catalog::Freeze> for Freeze {
    fn from(catalog::Freeze { author, message, time_ms, revision }: catalog::Freeze) -> Freeze {
        Freeze { author, message, time: time(time_ms), revision }
    }
}

#[derive(Serialize, ToSchema)]
struct FreezeState {
    frozen: bool,
    /// Null unless frozen.
    freeze: Option<Freeze>,
}

impl From<Option<catalog::Freeze>> for FreezeState {
    fn from(freeze: Option<catalog::Freeze>) -> FreezeState {
        FreezeState { frozen: freeze.is_some(), freeze: freeze.map(Freeze::from) }
    }
}

#[derive(Serialize, ToSchema)]
struct FreezeWritten {
    #[serde(flatten)]
    state: FreezeState,
    /// False when it was so already.
    changed: bool,
    revision: u64,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FreezeParams {
    /// Why. Writers who are refused are told.
    #[serde(default)]
    message: String,
    /// Who. With a token, it is the token's name.
    #[serde(default)]
    author: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoFields {}

pub fn register_metric(registry: &Registry, store: &Store) {
    let views = store.watch();
    let read = move || f64::from(catalog::Freeze::of(&views.borrow()).is_some());
    let help = "1 while configuration is frozen";
    observe::add(registry, PullingGauge::new("chancery_frozen", help, Box::new(read)));
}

/// Show whether configuration is frozen
#[utoipa::path(get, path = "/v1/freeze", tag = "freeze", params(ReadParams), responses(
    (status = 200, description = "The freeze, if there is one; its ETag is the revision that set it", body = FreezeState),
))]
pub async fn get_freeze(app: App, Query(read, format): Query<ReadParams>) -> Reply {
    let state = FreezeState::from(app.catalog.frozen(consistency(read.stale)).await?);
    let response = format.reply(&state)?;
    Ok(match state.freeze {
        Some(freeze) => with_etag(response, freeze.revision),
        None => response,
    })
}

/// Freeze configuration
///
/// Until it is lifted, every change of configuration but endpoints and rollbacks is refused with 409.
#[utoipa::path(put, path = "/v1/freeze", tag = "freeze", params(FreezeParams), responses(
    (status = 200, description = "Frozen, now or already", body = FreezeWritten),
))]
pub async fn put_freeze(
    app: App,
    Query(params, format): Query<FreezeParams>,
    conditions: Conditions,
    admitted: EndpointWrite,
) -> Reply {
    set(app, true, params, format, conditions, admitted).await
}

/// Lift the freeze
///
/// With `If-Match`, only if it is still the one that was read.
#[utoipa::path(delete, path = "/v1/freeze", tag = "freeze", params(FreezeParams), responses(
    (status = 200, description = "Lifted, or there was none", body = FreezeWritten),
))]
pub async fn lift_freeze(
    app: App,
    Query(params, format): Query<FreezeParams>,
    conditions: Conditions,
    admitted: EndpointWrite,
) -> Reply {
    set(app, false, params, format, conditions, admitted).await
}

/// Admitted on the endpoints' headroom: a flood of configuration is what a freeze must get past.
async fn set(
    app: App,
    frozen: bool,
    FreezeParams { message, author }: FreezeParams,
    format: Format,
    conditions: Conditions,
    EndpointWrite(_slot, body): EndpointWrite,
) -> Reply {
    let NoFields {} = small_body(&app, body, "empty, since the reason goes in ?message=").await?;
    let outcome = app.catalog.set_frozen(frozen, &author, &message, conditions).await?;
    let state = app.catalog.frozen(consistency(true)).await?.into();
    let body = FreezeWritten { state, changed: outcome.changed, revision: outcome.revision };
    Ok(written(format.reply(&body)?, &outcome, Some(author)))
}
