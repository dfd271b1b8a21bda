//! The bodies of writes. Each extractor passes the write limiter before it reads.

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request};
use axum::response::Response;
use bytes::Bytes;
use chancery_catalog::manifests::SMALL_BODY_BYTES;
use chancery_catalog::{Conditions, Error};
use serde::de::DeserializeOwned;

use super::query::{Path, Query};
use crate::api::error::ApiError;
use crate::api::limits::writes::{WriteClass, WritePermit};
use crate::api::reply::Format;
use crate::api::state::App;

const MAX_SMALL_BODY_BYTES: usize = 4096;

/// An admitted write of anything but live endpoints and manifests, and its body.
pub struct ConfigurationWrite(pub WritePermit, pub Bytes);

impl FromRequest<App> for ConfigurationWrite {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Result<Self, ApiError> {
        let (permit, body) = app.write_limiter.admit(WriteClass::Configuration, request).await?;
        Ok(ConfigurationWrite(permit, body))
    }
}

/// A [`ConfigurationWrite`] to the thing that the path names, with the rest of its request.
pub struct NamedWrite<P> {
    pub name: String,
    pub params: P,
    pub format: Format,
    pub conditions: Conditions,
    /// A handler that does not take it out holds it until it returns.
    pub permit: WritePermit,
    pub body: Bytes,
}

impl<P: DeserializeOwned + Send> FromRequest<App> for NamedWrite<P> {
    type Rejection = Response;

    async fn from_request(request: Request, app: &App) -> Result<Self, Response> {
        type Extractors<P> = (Path<String>, Query<P>, Conditions, ConfigurationWrite);
        let (Path(name), Query(params, format), conditions, ConfigurationWrite(permit, body)) =
            Extractors::<P>::from_request(request, app).await?;
        Ok(NamedWrite { name, params, format, conditions, permit, body })
    }
}

/// An admitted write of live endpoints, and its body.
pub struct EndpointWrite(pub WritePermit, pub Bytes);

impl FromRequest<App> for EndpointWrite {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Result<Self, ApiError> {
        let (permit, body) = app.write_limiter.admit(WriteClass::Endpoints, request).await?;
        Ok(EndpointWrite(permit, body))
    }
}

/// An admitted write of manifests. A small one may hold only workloads, so it counts as an endpoint write until it is parsed.
pub struct ManifestWrite(pub WritePermit, pub Bytes);

impl FromRequest<App> for ManifestWrite {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Result<Self, ApiError> {
        let size = request.body().size_hint().upper();
        let is_small = size.is_some_and(|bytes| bytes <= SMALL_BODY_BYTES as u64);
        let class = if is_small { WriteClass::Endpoints } else { WriteClass::Configuration };
        let (permit, body) = app.write_limiter.admit(class, request).await?;
        Ok(ManifestWrite(permit, body))
    }
}

/// Parses a body of a few fields. An empty body is an empty object. `form` shows in errors what is expected.
pub async fn parse_small_body<T: DeserializeOwned>(
    app: &App,
    body: Bytes,
    form: &str,
) -> Result<T, ApiError> {
    if body.len() > MAX_SMALL_BODY_BYTES {
        return Err(ApiError::BodyTooLarge { limit: MAX_SMALL_BODY_BYTES });
    }
    let value = match body.trim_ascii() {
        [] => Ok(serde_json::json!({})),
        // Only a YAML alias can make so small a body slow to read.
        text if text.contains(&b'*') => {
            app.catalog.runner().blocking_read(move || chancery_proto::read_value(&body)).await?
        }
        _ => chancery_proto::read_value(&body),
    };
    let invalid = |why: String| Error::invalid("body", format!("must be {form}: {why}"));
    let value = value.map_err(Error::from)?;
    if !value.is_object() {
        return Err(invalid("it is not an object".to_owned()).into());
    }
    Ok(serde_path_to_error::deserialize(value).map_err(|error| invalid(error.to_string()))?)
}
