//! "Is it live?": the proxies of all replicas, and the delivery of a revision.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use chancery_xds::{ProxyStatus, SyncState};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use super::extract::{Limit, Path, Query, Wait, consistency};
use super::reply::Reply;
use super::{App, Services, access};
use crate::catalog::rollouts;
use crate::catalog::{self, Caller};
use crate::fleet::{self, Filter, Listing, Report, Search};

/// Rejecting proxies whose snapshots are looked up for one reply.
const MAX_TRACED: usize = 1000;

/// Where the connected proxies stand with a revision, or a later one.
#[derive(Default, Serialize, ToSchema)]
pub struct Delivery {
    /// How many have accepted it.
    synced: usize,
    /// The ids of those that have not answered yet.
    pending: Vec<String>,
    rejected: Vec<Rejection>,
    /// Replicas that did not answer. Their proxies are not counted.
    unreachable: Vec<String>,
    /// Replicas that do not have the revision yet. Left out when there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    behind: Vec<String>,
}

impl Delivery {
    /// Adds rejections, as ids and errors.
    pub fn rejected_by(mut self, more: impl Iterator<Item = (String, String)>) -> Delivery {
        self.rejected.extend(more.map(|(id, error)| Rejection { id, error }));
        self
    }

    /// Whether the reply that holds it is worth rendering off the async threads.
    pub fn is_large(&self) -> bool {
        self.pending.len() + self.rejected.len() > 100
    }
}

#[derive(Serialize, ToSchema)]
struct Rejection {
    id: String,
    /// The proxy's own words.
    error: String,
}

/// Ends early when the replica begins to shut down, with the state at that time.
pub async fn wait(
    app: &Services,
    snapshot: Option<&str>,
    revision: u64,
    Wait(wait): Wait,
) -> Delivery {
    let deadline = Instant::now() + wait;
    let undone = super::rollouts::outlast(app, snapshot, revision, deadline).await;
    let revision = undone.iter().map(|(.., ended)| *ended).fold(revision, u64::max);
    let wait = deadline.saturating_duration_since(Instant::now());
    let report = app.fleet.delivery(snapshot, revision, wait, app.readiness.blocked()).await;
    let Report { mut synced, pending, rejected, unreachable, behind } = report;
    let mut rejected: Vec<_> =
        rejected.into_iter().map(|it| Rejection { id: it.id, error: it.error }).collect();
    let mut snapshots = HashMap::new();
    if snapshot.is_none() && !rejected.is_empty() {
        let filter = Filter { state: Some(SyncState::Rejected), ..Filter::default() };
        let found = app.fleet.proxies(filter, None, MAX_TRACED).await.proxies;
        snapshots
            .extend(found.into_iter().filter_map(|it| Some((it.status.id, it.status.snapshot?))));
    }
    let of = |id: &String| snapshot.map(str::to_owned).or_else(|| snapshots.get(id).cloned());
    // The write is committed, so this must not fail the request. A failure leaves the texts empty.
    _ = app
        .catalog
        .scrub(rejected.iter_mut().map(|it| (of(&it.id), &mut it.error)).collect())
        .await;
    // Its proxies have accepted a later revision, which must not pass for the staged one being live.
    for (name, ending, _) in undone {
        let error = format!("the rollout of snapshot {name:?} has ended: {}", ending.in_full());
        let id = ending.proxy.unwrap_or(name);
        rejected.retain(|it| it.id != id);
        rejected.push(Rejection { id, error });
        synced = if snapshot.is_some() { 0 } else { synced };
    }
    Delivery { synced, pending, rejected, unreachable, behind }
}

/// Like [`wait`], for the proxies of several snapshots and no others. For those that are `staged` it waits for the
/// rollout too, which an earlier write may have begun.
pub async fn wait_for_each(
    app: &Services,
    mut snapshots: Vec<String>,
    staged: &[String],
    revision: u64,
    Wait(limit): Wait,
) -> Delivery {
    use futures_util::StreamExt;
    const AT_ONCE: usize = 64;
    snapshots.sort();
    snapshots.dedup();
    let started = std::time::Instant::now();
    let one = |name: String| async move {
        let at = |revision| {
            wait(app, Some(&name), revision, Wait(limit.saturating_sub(started.elapsed())))
        };
        let began = || Some(rollouts::read(&app.store.view(), &name).ok()??.began());
        if let Some(began) =
            staged.contains(&name).then(began).flatten().filter(|it| *it < revision)
        {
            let delivery = at(began).await;
            if !delivery.pending.is_empty() || !delivery.rejected.is_empty() {
                return delivery;
            }
        }
        at(revision).await
    };
    let mut each = futures_util::stream::iter(snapshots).map(one).buffer_unordered(AT_ONCE);
    let mut all = Delivery::default();
    while let Some(Delivery { synced, pending, rejected, unreachable, behind }) = each.next().await
    {
        all.synced += synced;
        all.pending.extend(pending);
        all.rejected.extend(rejected);
        all.unreachable.extend(unreachable);
        all.behind.extend(behind);
    }
    all.rejected.sort_by(|a, b| a.id.cmp(&b.id));
    for names in [&mut all.pending, &mut all.unreachable, &mut all.behind] {
        names.sort();
        names.dedup();
    }
    all
}

#[derive(Serialize, ToSchema)]
struct Proxy {
    id: String,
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

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeliveryParams {
    /// The `revision` that a write answered with. By default that of the current version.
    revision: Option<u64>,
    /// Wait this long (`500ms`, `30s`, `2m`; at most 10 minutes) for proxies to accept or reject it.
    #[param(value_type = Option<String>)]
    wait: Option<Wait>,
    /// Take the current version from this replica's copy, without a quorum.
    #[serde(default)]
    stale: bool,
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

/// Find out whether a change is live
#[utoipa::path(get, path = "/v1/snapshots/{name}/delivery", tag = "proxies", params(("name" = String, Path), DeliveryParams), responses(
    (status = 200, description = "Where the snapshot's proxies stand", body = Delivery),
    (status = 404, description = "No revision was given, and there is no such snapshot"),
))]
pub async fn get_delivery(
    app: App,
    Path(name): Path<String>,
    Query(params, format): Query<DeliveryParams>,
) -> Reply {
    catalog::check_name("name", &name)?;
    let revision = match params.revision {
        Some(revision) => revision,
        None => app.catalog.snapshot(&name, None, consistency(params.stale)).await?.info.revision,
    };
    let delivery =
        wait(&app, Some(&name), revision, params.wait.unwrap_or(Wait(Duration::ZERO))).await;
    format.render_if(delivery.is_large(), &app.catalog, delivery).await
}
