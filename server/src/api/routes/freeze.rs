//! Freezing configuration, and lifting the freeze.

use chancery_api::common::{NoParams, ReadParams};
use chancery_api::freeze::{Freeze, FreezeParams, FreezeState, FreezeWritten};
use chancery_catalog::{Conditions, freeze};

use crate::api::extract::{EndpointWrite, Query, consistency, parse_small_body};
use crate::api::reply::{Reply, mark_write, rfc3339, with_etag};
use crate::api::state::App;

/// Show whether configuration is frozen
#[utoipa::path(get, path = "/v1/freeze", tag = "freeze", params(ReadParams), responses(
    (status = 200, description = "The freeze, if there is one; its ETag is the revision that set it", body = FreezeState),
))]
pub async fn get_freeze(app: App, Query(read, format): Query<ReadParams>) -> Reply {
    let state = to_state(app.catalog.freeze().get(consistency(read.stale)).await?);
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
pub async fn put_freeze(app: App, request: FreezeWrite) -> Reply {
    set(app, true, request).await
}

/// Lift the freeze
///
/// With `If-Match`, only if it is still the one that was read.
#[utoipa::path(delete, path = "/v1/freeze", tag = "freeze", params(FreezeParams), responses(
    (status = 200, description = "Lifted, or there was none", body = FreezeWritten),
))]
pub async fn lift_freeze(app: App, request: FreezeWrite) -> Reply {
    set(app, false, request).await
}

/// This counts as an endpoint write, so that a freeze gets through during a flood of configuration writes.
type FreezeWrite = (Query<FreezeParams>, Conditions, EndpointWrite);

async fn set(app: App, frozen: bool, request: FreezeWrite) -> Reply {
    let (Query(params, format), conditions, EndpointWrite(_permit, body)) = request;
    let FreezeParams { message, author } = params;
    let NoParams {} =
        parse_small_body(&app, body, "empty, since the reason goes in ?message=").await?;
    let outcome = app.catalog.freeze().set(frozen, &author, &message, conditions).await?;
    let state = to_state(app.catalog.freeze().get(consistency(true)).await?);
    let body = FreezeWritten { state, changed: outcome.changed, revision: outcome.revision };
    Ok(mark_write(format.reply(&body)?, &outcome, Some(author)))
}

fn to_state(freeze: Option<freeze::Freeze>) -> FreezeState {
    FreezeState { frozen: freeze.is_some(), freeze: freeze.map(to_freeze) }
}

pub fn to_freeze(freeze: freeze::Freeze) -> Freeze {
    let freeze::Freeze { author, message, time_ms, revision } = freeze;
    Freeze { author, message, time: rfc3339(time_ms), revision }
}
