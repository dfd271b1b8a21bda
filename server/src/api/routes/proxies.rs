//! The proxies of all replicas, as a list and as counts.

use chancery_api::proxies::{
    Proxy, ProxyCountParams, ProxyCounts, ProxyList, ProxyListParams, SyncState, TypeState,
};
use chancery_catalog::Caller;
use chancery_xds as xds;

use crate::api::auth::permissions::check_reveal;
use crate::api::error::ApiError;
use crate::api::extract::Query;
use crate::api::reply::{Reply, rfc3339};
use crate::api::state::App;
use crate::fleet::{self, Filter, Listing, Search};

/// List the proxies of all replicas, by id
#[utoipa::path(get, path = "/v1/proxies", tag = "proxies", params(ProxyListParams), responses(
    (status = 200, description = "A page of proxies", body = ProxyList),
))]
pub async fn list_proxies(
    app: App,
    caller: Caller,
    Query(params, format): Query<ProxyListParams>,
) -> Reply {
    let ProxyListParams { snapshot, state, region, replica, id, limit, after, reveal, .. } = params;
    let search = parse_search(params.search)?;
    let reveal = check_reveal(&caller, reveal, "the proxies' errors")?;
    let state = xds::SyncState::ALL.into_iter().find(|known| Some(to_state(*known)) == state);
    let scope = caller.scope().clone();
    let filter = Filter { snapshot, state, region, replica, id_prefix: id, search, scope };
    let Listing { proxies, unreachable, next } = app.fleet.proxies(filter, after, limit.0).await;
    let mut proxies: Vec<_> = proxies.into_iter().map(to_proxy).collect();
    if !reveal {
        app.catalog.scrubber().scrub(proxies.iter_mut().flat_map(errors).collect()).await?;
    }
    format.reply_large(&app.catalog, ProxyList { proxies, unreachable, next }).await
}

/// Count the proxies of all replicas by state
#[utoipa::path(get, path = "/v1/proxies/counts", tag = "proxies", params(ProxyCountParams), responses(
    (status = 200, description = "In all, and by snapshot, version, region and replica", body = ProxyCounts),
))]
pub async fn count_proxies(
    app: App,
    caller: Caller,
    Query(params, format): Query<ProxyCountParams>,
) -> Reply {
    let ProxyCountParams { snapshot, region, replica, search, .. } = params;
    let (search, scope) = (parse_search(search)?, caller.scope().clone());
    let filter = Filter { snapshot, region, replica, search, scope, ..Filter::default() };
    let body = app.fleet.census(filter).await;
    let is_large = body.snapshots.len() + body.regions.len() > 100;
    format.reply_sized(is_large, &app.catalog, body).await
}

fn parse_search(words: String) -> Result<Search, ApiError> {
    Search::try_from(words).map_err(|why| ApiError::bad_request("search", why))
}

/// Each error of the proxy, with the snapshot whose sensitive values it may quote.
pub(super) fn errors(proxy: &mut Proxy) -> impl Iterator<Item = (Option<String>, &mut String)> {
    let of_types = proxy.types.values_mut().flat_map(|state| &mut state.error);
    proxy.error.iter_mut().chain(of_types).map(|error| (proxy.snapshot.clone(), error))
}

pub(super) fn to_proxy(fleet::Proxy { replica, status }: fleet::Proxy) -> Proxy {
    let types = status.types.into_iter().map(|(kind, status)| {
        (kind, TypeState { state: to_state(status.state).into(), error: status.error })
    });
    Proxy {
        id: status.id,
        process: format!("{:08x}", status.process as u32),
        cluster: status.cluster,
        snapshot: status.snapshot,
        version: status.version,
        wave: status.wave,
        replica,
        state: to_state(status.state).into(),
        error: status.error,
        region: status.region,
        user_agent: status.user_agent,
        envoy_version: status.envoy_version,
        protocol: status.protocol,
        address: status.address,
        connected_ms: status.connected_ms,
        certificate_expires: status.certificate_expires_ms.map(rfc3339),
        types: types.collect(),
    }
}

fn to_state(state: xds::SyncState) -> SyncState {
    match state {
        xds::SyncState::Synced => SyncState::Synced,
        xds::SyncState::Pending => SyncState::Pending,
        xds::SyncState::Rejected => SyncState::Rejected,
        xds::SyncState::Waiting => SyncState::Waiting,
    }
}
