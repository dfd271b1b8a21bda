//! Live endpoints. Each operation has two routes: one for a snapshot's own services, and one for shared ones.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::delivery::{self, Delivery, Terms};
use super::extract::{DocumentParams, ListParams, Path, Query, Wait, consistency};
use super::gate::EndpointWrite;
use super::problem::Failure;
use super::reply::{Reply, with_etag, written};
use super::{App, Services, access};
use crate::catalog::{Caller, Conditions, Page, Service, ServiceSummary};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EditParams {
    /// Allow hiding shared hosts from a snapshot, or leaving a service that is in use without hosts.
    #[serde(default)]
    force: bool,
    /// Wait this long (`500ms`, `30s`, `2m`; at most 10 minutes) for proxies to accept or reject the change.
    #[param(value_type = Option<String>)]
    wait: Option<Wait>,
    /// How many proxies must accept it for it to be `live`; by default 1.
    min_proxies: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct EndpointsWritten {
    service: String,
    /// The revision of the change, or of the assignment that stands if there was none.
    revision: u64,
    changed: bool,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deleted: Option<bool>,
    /// With `wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery: Option<Delivery>,
}

#[derive(Serialize, ToSchema)]
struct EndpointsSummary {
    service: String,
    revision: u64,
    hosts: usize,
    /// Those that are not marked as unhealthy, draining or timed out.
    healthy: usize,
}

#[derive(Serialize, ToSchema)]
struct EndpointsList {
    endpoints: Vec<EndpointsSummary>,
    /// The `after` of the next page; null at the end.
    next: Option<String>,
}

impl FromRequestParts<Arc<Services>> for Service {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<Services>) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Names {
            name: Option<String>,
            service: String,
        }
        let Path(Names { name, service }) = Path::from_request_parts(parts, app).await?;
        Ok(Service::new(name.as_deref(), &service)?)
    }
}

async fn list(app: App, snapshot: Option<&str>, Query(list, format): Query<ListParams>) -> Reply {
    let (after, consistency) = (list.after.as_deref(), consistency(list.stale));
    let Page { items, more } =
        app.catalog.services(snapshot, after, list.limit.0, consistency).await?;
    let next = items.last().filter(|_| more).map(|last| last.name.clone());
    let summary = |ServiceSummary { name, revision, hosts, healthy }| EndpointsSummary {
        service: name,
        revision,
        hosts,
        healthy,
    };
    format
        .render(
            &app.catalog,
            EndpointsList { endpoints: items.into_iter().map(summary).collect(), next },
        )
        .await
}

async fn read(
    app: App,
    caller: Caller,
    service: Service,
    Query(read, format): Query<DocumentParams>,
) -> Reply {
    let reveal = access::reveal(&caller, read.reveal, service.name())?;
    let work = async {
        let (assignment, revision) =
            app.catalog.endpoints(&service, reveal, consistency(read.stale)).await?;
        Ok(with_etag(format.render(&app.catalog, assignment).await?, revision))
    };
    app.catalog.reading(app.catalog.assignment_cost(&service), work).await
}

#[derive(Clone, Copy, PartialEq)]
enum Edit {
    Put,
    Patch,
    Delete,
}

async fn write(
    edit: Edit,
    app: App,
    service: Service,
    Query(params, format): Query<EditParams>,
    conditions: Conditions,
    EndpointWrite(slot, body): EndpointWrite,
) -> Reply {
    let outcome = match edit {
        Edit::Put => app.catalog.put_endpoints(&service, body, conditions, params.force).await?,
        Edit::Patch => {
            app.catalog.patch_endpoints(&service, body, conditions, params.force).await?
        }
        Edit::Delete => {
            drop(body);
            app.catalog.delete_endpoints(&service, conditions, params.force).await?
        }
    };
    drop(slot);
    let delivery = match params.wait {
        Some(_) => {
            let (terms, name) = (Terms::new(params.wait, params.min_proxies), service.name());
            Some(
                delivery::wait(&app, service.snapshot(), Some(name), outcome.revision, terms).await,
            )
        }
        None => None,
    };
    let large = delivery.as_ref().is_some_and(Delivery::is_large);
    let body = EndpointsWritten {
        service: service.name().to_owned(),
        revision: outcome.revision,
        changed: outcome.changed,
        warnings: outcome.warnings.clone(),
        deleted: (edit == Edit::Delete).then_some(true),
        delivery,
    };
    let response = format.render_if(large, &app.catalog, body).await?;
    let response =
        if edit == Edit::Delete { response } else { with_etag(response, outcome.revision) };
    Ok(written(response, &outcome, None))
}

/// List a snapshot's own live assignments
#[utoipa::path(get, path = "/v1/snapshots/{name}/endpoints", tag = "endpoints",
    params(("name" = String, Path), ListParams),
    responses((status = 200, description = "A page of services", body = EndpointsList)),
)]
pub async fn list_endpoints(app: App, Path(name): Path<String>, query: Query<ListParams>) -> Reply {
    list(app, Some(&name), query).await
}

/// Read one of a snapshot's own live assignments
#[utoipa::path(get, path = "/v1/snapshots/{name}/endpoints/{service}", tag = "endpoints",
    params(("name" = String, Path), ("service" = String, Path), DocumentParams),
    responses(
        (status = 200, description = "A ClusterLoadAssignment; its ETag is its revision", body = Object),
        (status = 404, description = "No such assignment"),
        (status = 409, description = "A descriptor set that it needs is missing"),
    ),
)]
pub async fn get_endpoints(
    app: App,
    caller: Caller,
    service: Service,
    query: Query<DocumentParams>,
) -> Reply {
    read(app, caller, service, query).await
}

/// Replace or create one of a snapshot's own live assignments
#[utoipa::path(put, path = "/v1/snapshots/{name}/endpoints/{service}", tag = "endpoints",
    params(("name" = String, Path), ("service" = String, Path), EditParams),
    request_body(
        description = "A ClusterLoadAssignment",
        content((Object = "application/yaml"), (Object = "application/json")),
    ),
    responses(
        (status = 200, description = "Written, or unchanged", body = EndpointsWritten),
        (status = 409, description = "Stopped by a guard, which `force` passes"),
    ),
)]
pub async fn put_endpoints(
    app: App,
    service: Service,
    query: Query<EditParams>,
    conditions: Conditions,
    body: EndpointWrite,
) -> Reply {
    write(Edit::Put, app, service, query, conditions, body).await
}

/// Add or remove hosts of one of a snapshot's own live assignments
#[utoipa::path(patch, path = "/v1/snapshots/{name}/endpoints/{service}", tag = "endpoints",
    params(("name" = String, Path), ("service" = String, Path), EditParams),
    request_body(
        description = "`{add: [HOST], remove: [HOST]}`, where a host is `ip:port` or an object",
        content((Object = "application/yaml"), (Object = "application/json")),
    ),
    responses(
        (status = 200, description = "Written, or unchanged", body = EndpointsWritten),
        (status = 409, description = "Stopped by a guard, which `force` passes"),
    ),
)]
pub async fn patch_endpoints(
    app: App,
    service: Service,
    query: Query<EditParams>,
    conditions: Conditions,
    body: EndpointWrite,
) -> Reply {
    write(Edit::Patch, app, service, query, conditions, body).await
}

/// Delete one of a snapshot's own live assignments
#[utoipa::path(delete, path = "/v1/snapshots/{name}/endpoints/{service}", tag = "endpoints",
    params(("name" = String, Path), ("service" = String, Path), EditParams),
    responses(
        (status = 200, description = "Deleted", body = EndpointsWritten),
        (status = 404, description = "No such assignment"),
        (status = 409, description = "Stopped by a guard, which `force` passes"),
    ),
)]
pub async fn delete_endpoints(
    app: App,
    service: Service,
    query: Query<EditParams>,
    conditions: Conditions,
    body: EndpointWrite,
) -> Reply {
    write(Edit::Delete, app, service, query, conditions, body).await
}

/// List the shared live assignments
#[utoipa::path(get, path = "/v1/endpoints", tag = "endpoints",
    params(ListParams),
    responses((status = 200, description = "A page of services", body = EndpointsList)),
)]
pub async fn list_shared_endpoints(app: App, query: Query<ListParams>) -> Reply {
    list(app, None, query).await
}

/// Read a shared live assignment
#[utoipa::path(get, path = "/v1/endpoints/{service}", tag = "endpoints",
    params(("service" = String, Path), DocumentParams),
    responses(
        (status = 200, description = "A ClusterLoadAssignment; its ETag is its revision", body = Object),
        (status = 404, description = "No such assignment"),
        (status = 409, description = "A descriptor set that it needs is missing"),
    ),
)]
pub async fn get_shared_endpoints(
    app: App,
    caller: Caller,
    service: Service,
    query: Query<DocumentParams>,
) -> Reply {
    read(app, caller, service, query).await
}

/// Replace or create a shared live assignment
#[utoipa::path(put, path = "/v1/endpoints/{service}", tag = "endpoints",
    params(("service" = String, Path), EditParams),
    request_body(
        description = "A ClusterLoadAssignment",
        content((Object = "application/yaml"), (Object = "application/json")),
    ),
    responses(
        (status = 200, description = "Written, or unchanged", body = EndpointsWritten),
        (status = 409, description = "Stopped by a guard, which `force` passes"),
    ),
)]
pub async fn put_shared_endpoints(
    app: App,
    service: Service,
    query: Query<EditParams>,
    conditions: Conditions,
    body: EndpointWrite,
) -> Reply {
    write(Edit::Put, app, service, query, conditions, body).await
}

/// Add or remove hosts of a shared live assignment
#[utoipa::path(patch, path = "/v1/endpoints/{service}", tag = "endpoints",
    params(("service" = String, Path), EditParams),
    request_body(
        description = "`{add: [HOST], remove: [HOST]}`, where a host is `ip:port` or an object",
        content((Object = "application/yaml"), (Object = "application/json")),
    ),
    responses(
        (status = 200, description = "Written, or unchanged", body = EndpointsWritten),
        (status = 409, description = "Stopped by a guard, which `force` passes"),
    ),
)]
pub async fn patch_shared_endpoints(
    app: App,
    service: Service,
    query: Query<EditParams>,
    conditions: Conditions,
    body: EndpointWrite,
) -> Reply {
    write(Edit::Patch, app, service, query, conditions, body).await
}

/// Delete a shared live assignment
#[utoipa::path(delete, path = "/v1/endpoints/{service}", tag = "endpoints",
    params(("service" = String, Path), EditParams),
    responses(
        (status = 200, description = "Deleted", body = EndpointsWritten),
        (status = 404, description = "No such assignment"),
        (status = 409, description = "Stopped by a guard, which `force` passes"),
    ),
)]
pub async fn delete_shared_endpoints(
    app: App,
    service: Service,
    query: Query<EditParams>,
    conditions: Conditions,
    body: EndpointWrite,
) -> Reply {
    write(Edit::Delete, app, service, query, conditions, body).await
}
