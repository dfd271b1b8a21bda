//! The proxies of all replicas.

use std::collections::BTreeMap;

use chancery_xds::{ProxyStatus, SyncState};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Limit, Query};
use super::reply::Reply;
use super::{App, access};
use crate::catalog::Caller;
use crate::fleet::{self, Filter, Listing, Search};

#[derive(Serialize, ToSchema)]
struct Proxy {
    id: String,
    /// Tells apart the processes that share an id. It changes when the process reconnects.
    process: String,
    /// Its `node.cluster`.
    cluster: String,
    /// Null while it is waiting for one.
    snapshot: Option<String>,
    /// The last version that it accepted whole.
    version: Option<u64>,
    /// The wave that has given it the new version, from 1, while a rollout is under way.
    wave: Option<usize>,
    replica: String,
    /// `synced`, `pending`, `rejected` or `waiting`.
    #[schema(value_type = String)]
    state: SyncState,
    /// The proxy's own words, when it has rejected something.
    error: Option<String>,
    region: String,
    user_agent: String,
    envoy_version: String,
    /// `sotw`, `delta` or `rest`.
    protocol: String,
    address: String,
    /// When it connected, in Unix milliseconds.
    connected_ms: u64,
    /// When the certificate that it connected with expires, in RFC 3339. Only with TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate_expires: Option<String>,
    /// By resource type: `cluster`, `listener` and so on.
    types: BTreeMap<String, TypeState>,
}

#[derive(Serialize, ToSchema)]
struct TypeState {
    #[schema(value_type = String)]
    state: SyncState,
    error: Option<String>,
}

impl Proxy {
    fn errors(&mut self) -> impl Iterator<Item = (Option<String>, &mut String)> {
        let of_types = self.types.values_mut().flat_map(|it| &mut it.error);
        self.error.iter_mut().chain(of_types).map(|error| (self.snapshot.clone(), error))
    }
}

impl From<fleet::Proxy> for Proxy {
    fn from(fleet::Proxy { replica, status }: fleet::Proxy) -> Proxy {
        let ProxyStatus {
            id, cluster, snapshot, version, region, user_agent, envoy_version, ..
        } = status;
        let ProxyStatus { protocol, address, connected_ms, state, error, types, wave, .. } = status;
        let types = types
            .into_iter()
            .map(|(kind, it)| (kind, TypeState { state: it.state, error: it.error }))
            .collect();
        Proxy {
            id,
            process: format!("{:08x}", status.process as u32),
            cluster,
            snapshot,
            version,
            wave,
            replica,
            state,
            error,
            region,
            user_agent,
            envoy_version,
            protocol,
            address,
            connected_ms,
            certificate_expires: status.certificate_expires_ms.map(super::reply::time),
            types,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct ProxyList {
    proxies: Vec<Proxy>,
    /// Replicas that did not answer. Their proxies are missing.
    unreachable: Vec<String>,
    /// The `after` of the next page; null at the end.
    next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ProxyParams {
    /// Only proxies that get this snapshot.
    snapshot: Option<String>,
    /// `synced`, `pending`, `rejected` or `waiting`.
    #[param(value_type = Option<String>)]
    state: Option<SyncState>,
    region: Option<String>,
    /// Only proxies connected to this member.
    replica: Option<String>,
    /// Only proxies whose id starts with this.
    id: Option<String>,
    /// Words that must each occur in the id, cluster, snapshot, region, address or Envoy version, in either case.
    #[serde(default)]
    #[param(value_type = String)]
    search: Search,
    /// Proxies on a page: 500 by default, and at most 1000.
    #[serde(default)]
    #[param(value_type = u32, minimum = 1)]
    limit: Limit,
    /// The `next` of the page before.
    after: Option<String>,
    /// Has no effect: this route never needs a quorum.
    #[serde(default, rename = "stale")]
    _stale: bool,
    /// Leave sensitive values in the proxies' errors. Needs an admin token.
    #[serde(default)]
    reveal: bool,
}

/// List the proxies of all replicas, by id
#[utoipa::path(get, path = "/v1/proxies", tag = "proxies", params(ProxyParams), responses(
    (status = 200, description = "A page of proxies", body = ProxyList),
))]
pub async fn list_proxies(
    app: App,
    caller: Caller,
    Query(params, format): Query<ProxyParams>,
) -> Reply {
    let ProxyParams { snapshot, state, region, replica, id, limit, after, reveal, .. } = params;
    let reveal = access::reveal(&caller, reveal, "the proxies' errors")?;
    let (search, scope) = (params.search, caller.scope().clone());
    let filter = Filter { snapshot, state, region, replica, id_prefix: id, search, scope };
    let Listing { proxies, unreachable, next } = app.fleet.proxies(filter, after, limit.0).await;
    let mut proxies: Vec<_> = proxies.into_iter().map(Proxy::from).collect();
    if !reveal {
        app.catalog.scrub(proxies.iter_mut().flat_map(Proxy::errors).collect()).await?;
    }
    format.render(&app.catalog, ProxyList { proxies, unreachable, next }).await
}
