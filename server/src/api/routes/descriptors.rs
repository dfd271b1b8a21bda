//! Descriptor sets for extensions beyond the built-in ones.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use chancery_api::common::{Deleted, ListParams, NoParams, ReadParams};
use chancery_api::descriptors::{DescriptorsList, DescriptorsSummary, DescriptorsWritten};
use chancery_catalog::Page;
use utoipa::ToSchema;

use crate::api::extract::{NamedWrite, Path, Query, consistency};
use crate::api::reply::{Reply, mark_write, with_etag};
use crate::api::state::App;

/// An encoded `google.protobuf.FileDescriptorSet`.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code)]
struct FileDescriptorSet(Vec<u8>);

/// List descriptor sets by name
#[utoipa::path(get, path = "/v1/descriptors", tag = "descriptors", params(ListParams), responses(
    (status = 200, description = "A page of descriptor sets", body = DescriptorsList),
))]
pub async fn list_descriptors(app: App, Query(list, format): Query<ListParams>) -> Reply {
    let sets = app.catalog.descriptors().list(consistency(list.stale)).await?;
    let rest = sets.into_iter().filter(|set| Some(&set.name) > list.after.as_ref());
    let (descriptors, next) =
        Page::first(list.limit.0, rest).into_reply(|set| set, |set| set.name.clone());
    format.reply(&DescriptorsList { descriptors, next })
}

/// Read a descriptor set
#[utoipa::path(get, path = "/v1/descriptors/{name}", tag = "descriptors", params(ReadParams), responses(
    (status = 200, description = "The set as it was written", body = FileDescriptorSet, content_type = "application/octet-stream"),
    (status = 404, description = "No such set"),
))]
pub async fn get_descriptors(
    app: App,
    Path(name): Path<String>,
    Query(read, _): Query<ReadParams>,
) -> Reply {
    let (set, revision) = app.catalog.descriptors().get(&name, consistency(read.stale)).await?;
    let response = ([(CONTENT_TYPE, "application/octet-stream")], set).into_response();
    Ok(with_etag(response, revision))
}

/// Add or replace a descriptor set
#[utoipa::path(put, path = "/v1/descriptors/{name}", tag = "descriptors",
    request_body(content = FileDescriptorSet, content_type = "application/octet-stream"),
    responses(
        (status = 200, description = "Written, or unchanged", body = DescriptorsWritten),
        (status = 409, description = "Stored resources could no longer be decoded"),
    ),
)]
pub async fn put_descriptors(app: App, write: NamedWrite<NoParams>) -> Reply {
    let NamedWrite { name, format, conditions, body, .. } = write;
    let bytes = body.len();
    let outcome = app.catalog.descriptors().put(&name, body, conditions).await?;
    let set = DescriptorsSummary { name, bytes, revision: outcome.revision };
    let response = format.reply(&DescriptorsWritten { set, changed: outcome.changed })?;
    Ok(mark_write(with_etag(response, outcome.revision), &outcome, None))
}

/// Remove a descriptor set
#[utoipa::path(delete, path = "/v1/descriptors/{name}", tag = "descriptors", responses(
    (status = 200, description = "Removed", body = Deleted),
    (status = 404, description = "No such set"),
    (status = 409, description = "Stored resources could no longer be decoded"),
))]
pub async fn delete_descriptors(app: App, write: NamedWrite<NoParams>) -> Reply {
    let outcome = app.catalog.descriptors().delete(&write.name, write.conditions).await?;
    let deleted = Deleted { name: write.name, revision: outcome.revision, deleted: true };
    Ok(mark_write(write.format.reply(&deleted)?, &outcome, None))
}
