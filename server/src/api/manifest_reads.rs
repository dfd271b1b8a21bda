//! Reading manifests: objects with their status, their delivery, and where they send a request.

use chancery_manifests::{ExplainError, Kind, ObjectId, Role};
use chancery_xds::SyncState;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::delivery::{self, Delivery, Terms};
use super::extract::{DocumentParams, Limit, Path, Query, Wait, consistency};
use super::problem::Failure;
use super::reply::{Reply, with_etag};
use super::{App, Services, access};
use crate::catalog::manifests::{Manifest, Rejection, Selection};
use crate::catalog::{self, Caller, Error, Page, Scope, Subject};
use crate::fleet::Filter;

/// Rejecting proxies that one read takes into account.
const MAX_REJECTIONS: usize = 1000;

pub fn object_id((kind, namespace, name): (String, String, String)) -> Result<ObjectId, Error> {
    catalog::check_name("namespace", &namespace)?;
    catalog::check_name("name", &name)?;
    let kind = kind_of(&kind)?;
    let message = match (kind.is_namespaced(), namespace == "-") {
        (true, true) => format!("a {kind} has one"),
        (false, false) => format!("a {kind} has none; write -"),
        _ if namespace.contains('/') => "must not hold a /".to_owned(),
        (_, is_none) => {
            return Ok(ObjectId::new(kind, if is_none { "" } else { &namespace }, &name));
        }
    };
    Err(Error::Invalid { field: "namespace", message })
}

fn kind_of(label: &str) -> Result<Kind, Error> {
    Kind::from_label(label).ok_or_else(|| Error::Invalid {
        field: "kind",
        message: format!("must be one of: {}", Kind::ALL.map(Kind::label).join(", ")),
    })
}

/// The proxies that have rejected a compiled snapshot, and the replicas that did not say.
pub(super) async fn rejections(
    app: &Services,
    kind: Option<Kind>,
) -> Result<(Vec<Rejection>, Vec<String>), Error> {
    if kind.is_some_and(|kind| !kind.has_status()) {
        return Ok(Default::default());
    }
    let scope = Scope(vec!["@".to_owned()]);
    let filter = Filter { state: Some(SyncState::Rejected), scope, ..Filter::default() };
    let listing = app.fleet.proxies(filter, None, MAX_REJECTIONS).await;
    let rejection = |it: crate::fleet::Proxy| {
        Some(Rejection {
            snapshot: it.status.snapshot?,
            proxy: it.status.id,
            error: it.status.error?,
        })
    };
    let mut found: Vec<_> = listing.proxies.into_iter().filter_map(rejection).collect();
    let errors = found.iter_mut().map(|it| (Some(it.snapshot.clone()), &mut it.error));
    app.catalog.scrub(errors.collect()).await?;
    Ok((found, listing.unreachable))
}

/// Read an object with its status
#[utoipa::path(get, path = "/v1/manifests/{kind}/{namespace}/{name}", tag = "manifests",
    params(
        ("kind" = String, Path, description = "In lower case: `httproute`, `gateway`, `istio-gateway` and so on"),
        ("namespace" = String, Path, description = "`-` for a kind that has none"),
        ("name" = String, Path),
        DocumentParams,
    ),
    responses(
        (status = 200, description = "The Kubernetes object; its ETag is its `metadata.resourceVersion`", body = Object),
        (status = 404, description = "No such object"),
    ),
)]
pub async fn get_manifest(
    app: App,
    caller: Caller,
    Path(path): Path<(String, String, String)>,
    Query(read, format): Query<DocumentParams>,
) -> Reply {
    let id = object_id(path)?;
    let reveal = access::reveal(&caller, read.reveal, &id.path())?;
    let (rejections, _) = rejections(&app, Some(id.kind)).await?;
    let Manifest { json, revision, .. } =
        app.catalog.manifest(id, &caller, rejections, reveal, consistency(read.stale)).await?;
    Ok(with_etag(format.render(&app.catalog, json).await?, revision))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ManifestListParams {
    /// Only objects of this kind, in lower case.
    kind: Option<String>,
    /// Only objects of this namespace.
    namespace: Option<String>,
    /// Only objects that have a fault.
    #[serde(default)]
    faulty: bool,
    /// Objects on a page: 500 by default, and at most 1000. A page also ends after 2 MiB.
    #[serde(default)]
    #[param(value_type = u32, minimum = 1)]
    limit: Limit,
    /// The `next` of the page before.
    after: Option<String>,
    /// Answer from this replica's copy, without a quorum.
    #[serde(default)]
    stale: bool,
    /// Show the values of Secrets. Needs an admin token.
    #[serde(default)]
    reveal: bool,
}

#[derive(Serialize, ToSchema)]
struct ListedManifest {
    /// `KIND/NAMESPACE/NAME`.
    id: String,
    /// A line for each distinct fault among its conditions.
    faults: Vec<String>,
    /// With its `status`.
    #[schema(value_type = Object)]
    object: Value,
}

#[derive(Serialize, ToSchema)]
struct ManifestList {
    manifests: Vec<ListedManifest>,
    /// Replicas that did not answer. Their proxies' rejections are missing.
    unreachable: Vec<String>,
    /// The `after` of the next page; null at the end.
    next: Option<String>,
}

/// List objects with their status, by kind, namespace and name
#[utoipa::path(get, path = "/v1/manifests", tag = "manifests", params(ManifestListParams), responses(
    (status = 200, description = "A page of the objects that the token reaches", body = ManifestList),
))]
pub async fn list_manifests(
    app: App,
    caller: Caller,
    Query(params, format): Query<ManifestListParams>,
) -> Reply {
    let ManifestListParams { kind, namespace, faulty, limit, after, stale, reveal } = params;
    let reveal = access::reveal(&caller, reveal, "manifests")?;
    let kind = kind.as_deref().map(kind_of).transpose()?;
    let id = |path: String| {
        ObjectId::from_path(&path).ok_or_else(|| Failure::bad("after", "must be an object's id"))
    };
    let after = after.filter(|it| !it.is_empty()).map(id).transpose()?;
    let namespace = namespace.map(|it| if it == "-" { String::new() } else { it });
    let (rejections, unreachable) = rejections(&app, kind).await?;
    let selection = Selection { kind, namespace, faulty, after };
    let Page { items, more } = (app.catalog)
        .manifests(selection, limit.0, caller, (rejections, reveal), consistency(stale))
        .await?;
    let next = items.last().filter(|_| more).map(|last| last.id.path());
    let listed =
        |it: Manifest| ListedManifest { id: it.id.path(), faults: it.faults, object: it.json };
    let manifests = items.into_iter().map(listed).collect();
    format.render(&app.catalog, ManifestList { manifests, unreachable, next }).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ManifestDeliveryParams {
    /// The `revision` that a write answered with.
    revision: u64,
    /// One of its `snapshots`. May be repeated; by default every compiled snapshot.
    #[serde(default)]
    snapshot: Vec<String>,
    /// One of those that it said were `staged`, whose rollout is then waited for. May be repeated.
    #[serde(default)]
    staged: Vec<String>,
    /// Wait this long (`500ms`, `30s`, `2m`; at most 10 minutes) for proxies to accept or reject it.
    #[param(value_type = Option<String>)]
    wait: Option<Wait>,
    /// How many proxies must accept it for it to be `live`; by default 1.
    min_proxies: Option<usize>,
}

/// Find out whether a write of manifests is live
#[utoipa::path(get, path = "/v1/manifests/delivery", tag = "manifests", params(ManifestDeliveryParams), responses(
    (status = 200, description = "Where the snapshots' proxies stand", body = Delivery),
))]
pub async fn get_manifests_delivery(
    app: App,
    Query(params, format): Query<ManifestDeliveryParams>,
) -> Reply {
    let ManifestDeliveryParams { revision, snapshot: mut names, staged, wait, min_proxies } =
        params;
    if names.iter().any(|name| Role::of_snapshot(name).is_none()) {
        return Err(Failure::bad("snapshot", "must be the name of a compiled snapshot"));
    }
    if names.is_empty() {
        names = app.catalog.compiled_snapshots().await?;
    }
    let terms = Terms::new(wait, min_proxies);
    let delivery = delivery::wait_for_each(&app, names, &staged, revision, terms).await;
    format.render_if(delivery.is_large(), &app.catalog, delivery).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExplainParams {
    /// The request's URL. Its port picks the listener. `tls://` and `tcp://` are connections that are passed on whole.
    url: String,
    /// By default GET.
    #[serde(default)]
    method: String,
    /// `NAME: VALUE`. May be repeated.
    #[serde(default)]
    header: Vec<String>,
    /// Answer from this replica's copy, without a quorum.
    #[serde(default)]
    stale: bool,
}

/// Find out where the objects send a request
///
/// The snapshot is a proxy role, such as `@gateway/infra/edge`. It need not have been compiled yet.
#[utoipa::path(get, path = "/v1/snapshots/{name}/explain", tag = "manifests", params(("name" = String, Path), ExplainParams), responses(
    (status = 200, description = "The listener, the route that wins with its object, and the `action` taken", body = Object),
    (status = 404, description = "No object gives that role anything to serve"),
))]
pub async fn explain_request(
    app: App,
    Path(name): Path<String>,
    Query(params, format): Query<ExplainParams>,
) -> Reply {
    let ExplainParams { url, method, header, stale } = params;
    let role = Role::of_snapshot(&name).ok_or_else(|| Error::Invalid {
        field: "name",
        message: "must be @gateway/NAMESPACE/NAME, @selector/KEY=VALUE,...[@NAMESPACE] with sorted keys, or @sidecar/NAMESPACE".to_owned(),
    })?;
    let split = |line: &String| {
        let (name, value) =
            line.split_once(':').ok_or_else(|| Failure::bad("header", "must be NAME: VALUE"))?;
        Ok((name.trim().to_owned(), value.trim().to_owned()))
    };
    let headers = header.iter().map(split).collect::<Result<_, Failure>>()?;
    let request = chancery_manifests::Request { url, method, headers };
    let explain = move |objects: &_| chancery_manifests::explain(objects, &role, &request);
    match app.catalog.with_objects(consistency(stale), explain).await? {
        Ok(explanation) => format.reply(&explanation),
        Err(ExplainError::Request(message)) => Err(Error::Invalid { field: "url", message }.into()),
        Err(ExplainError::NoSuchRole(_)) => {
            Err(Error::NotFound(Subject::Object(format!("the role {name}"))).into())
        }
    }
}
