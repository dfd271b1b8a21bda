//! Downloading a backup.

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use chancery_api::common::ReadParams;
use chancery_catalog::{Caller, Error};
use chancery_store::backup::Backup;
use futures_util::StreamExt;
use utoipa::ToSchema;

use crate::api::error::ApiError;
use crate::api::extract::Query;
use crate::api::reply::Reply;
use crate::api::state::App;

/// A file for `chancery restore`.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code)]
struct BackupFile(Vec<u8>);

/// Download the whole store as it is at one revision
///
/// Writes go on meanwhile. The file holds every secret.
#[utoipa::path(get, path = "/v1/backup", tag = "cluster", params(ReadParams), responses(
    (status = 200, description = "The backup", body = BackupFile, content_type = "application/octet-stream"),
    (status = 429, description = "This replica is sending too many backups"),
))]
pub async fn get_backup(app: App, caller: Caller, Query(read, _): Query<ReadParams>) -> Reply {
    let permit =
        app.backups.clone().try_acquire_owned().map_err(|_| ApiError::Overloaded("backups"))?;
    let Backup { info, chunks } = app.store.backup(read.stale).await.map_err(Error::from)?;
    let (identity, revision, bytes) = (caller.name(), info.revision, info.bytes);
    tracing::info!(identity, revision, bytes, "a backup was asked for");
    let attachment = format!("attachment; filename=\"chancery-{}-{revision}.backup\"", info.epoch);
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".to_owned()),
        (CONTENT_LENGTH, bytes.to_string()),
        (CONTENT_DISPOSITION, attachment),
    ];
    let body = Body::from_stream(chunks.inspect(move |_| {
        let _held = &permit;
    }));
    Ok((headers, body).into_response())
}
