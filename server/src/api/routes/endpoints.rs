//! Live endpoints. Each operation has two routes: one for a snapshot's own services, and one for shared ones.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use chancery_api::common::{DocumentParams, ListParams};
use chancery_api::endpoints::{
    EndpointsList, EndpointsSummary, EndpointsWriteParams, EndpointsWritten,
};
use chancery_catalog::endpoints::{Service, ServiceSummary};
use chancery_catalog::{Caller, Conditions, Page};
use serde::Deserialize;

use crate::api::auth::permissions::check_reveal;
use crate::api::error::ApiError;
use crate::api::extract::{EndpointWrite, Path, Query, consistency};
use crate::api::operations::delivery::{self, WaitOptions};
use crate::api::reply::{Reply, mark_write, with_etag};
use crate::api::state::App;

impl FromRequestParts<App> for Service {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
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
        app.catalog.endpoints().list(snapshot, after, list.limit.0, consistency).await?;
    let next = items.last().filter(|_| more).map(|last| last.name.clone());
    let summary = |ServiceSummary { name, revision, hosts, healthy }| EndpointsSummary {
        service: name,
        revision,
        hosts,
        healthy,
    };
    let endpoints = items.into_iter().map(summary).collect();
    format.reply_large(&app.catalog, EndpointsList { endpoints, next }).await
}

async fn read(
    app: App,
    caller: Caller,
    service: Service,
    Query(read, format): Query<DocumentParams>,
) -> Reply {
    let reveal = check_reveal(&caller, read.reveal, service.name())?;
    let work = async {
        let (assignment, revision) =
            app.catalog.endpoints().get(&service, reveal, consistency(read.stale)).await?;
        Ok(with_etag(format.reply_large(&app.catalog, assignment).await?, revision))
    };
    app.catalog.runner().with_read_memory(app.catalog.endpoints().read_cost(&service), work).await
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
    Query(params, format): Query<EndpointsWriteParams>,
    conditions: Conditions,
    EndpointWrite(permit, body): EndpointWrite,
) -> Reply {
    let outcome = match edit {
        Edit::Put => app.catalog.endpoints().put(&service, body, conditions, params.force).await?,
        Edit::Patch => {
            app.catalog.endpoints().patch(&service, body, conditions, params.force).await?
        }
        Edit::Delete => {
            drop(body);
            app.catalog.endpoints().delete(&service, conditions, params.force).await?
        }
    };
    drop(permit);
    let delivery = match params.wait {
        Some(_) => {
            let (options, name) =
                (WaitOptions::new(params.wait, params.min_proxies), service.name());
            Some(
                delivery::wait(&app, service.snapshot(), Some(name), outcome.revision, options)
                    .await,
            )
        }
        None => None,
    };
    let is_large = delivery.as_ref().is_some_and(delivery::is_large);
    let body = EndpointsWritten {
        service: service.name().to_owned(),
        revision: outcome.revision,
        changed: outcome.changed,
        warnings: outcome.warnings.clone(),
        deleted: (edit == Edit::Delete).then_some(true),
        delivery,
    };
    let response = format.reply_sized(is_large, &app.catalog, body).await?;
    let response =
        if edit == Edit::Delete { response } else { with_etag(response, outcome.revision) };
    Ok(mark_write(response, &outcome, None))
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
    params(("name" = String, Path), ("service" = String, Path), EndpointsWriteParams),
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
    query: Query<EndpointsWriteParams>,
    conditions: Conditions,
    body: EndpointWrite,
) -> Reply {
    write(Edit::Put, app, service, query, conditions, body).await
}

/// Add or remove hosts of one of a snapshot's own live assignments
#[utoipa::path(patch, path = "/v1/snapshots/{name}/endpoints/{service}", tag = "endpoints",
    params(("name" = String, Path), ("service" = String, Path), EndpointsWriteParams),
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
    query: Query<EndpointsWriteParams>,
    conditions: Conditions,
    body: EndpointWrite,
) -> Reply {
    write(Edit::Patch, app, service, query, conditions, body).await
}

/// Delete one of a snapshot's own live assignments
#[utoipa::path(delete, path = "/v1/snapshots/{name}/endpoints/{service}", tag = "endpoints",
    params(("name" = String, Path), ("service" = String, Path), EndpointsWriteParams),
    responses(
        (status = 200, description = "Deleted", body = EndpointsWritten),
        (status = 404, description = "No such assignment"),
        (status = 409, description = "Stopped by a guard, which `force` passes"),
    ),
)]
pub async fn delete_endpoints(
    app: App,
    service: Service,
    query: Query<EndpointsWriteParams>,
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
    params(("service" = String, Path), EndpointsWriteParams),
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
    query: Query<EndpointsWriteParams>,
    conditions: Conditions,
    body: EndpointWrite,
) -> Reply {
    write(Edit::Put, app, service, query, conditions, body).await
}

/// Add or remove hosts of a shared live assignment
#[utoipa::path(patch, path = "/v1/endpoints/{service}", tag = "endpoints",
    params(("service" = String, Path), EndpointsWriteParams),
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
    query: Query<EndpointsWriteParams>,
    conditions: Conditions,
    body: EndpointWrite,
) -> Reply {
    write(Edit::Patch, app, service, query, conditions, body).await
}

/// Delete a shared live assignment
#[utoipa::path(delete, path = "/v1/endpoints/{service}", tag = "endpoints",
    params(("service" = String, Path), EndpointsWriteParams),
    responses(
        (status = 200, description = "Deleted", body = EndpointsWritten),
        (status = 404, description = "No such assignment"),
        (status = 409, description = "Stopped by a guard, which `force` passes"),
    ),
)]
pub async fn delete_shared_endpoints(
    app: App,
    service: Service,
    query: Query<EndpointsWriteParams>,
    conditions: Conditions,
    body: EndpointWrite,
) -> Reply {
    write(Edit::Delete, app, service, query, conditions, body).await
}
