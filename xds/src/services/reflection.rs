//! gRPC reflection. Its index of Envoy's schema is large, so it is built only once someone asks.

use std::sync::LazyLock;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use chancery_proto::Schema;
use tokio::sync::OnceCell;
use tonic::Status;
use tonic_reflection::server::{Builder, Error};
use tower::ServiceExt;

use crate::wire::methods::{CSDS_SERVICE, LRS_SERVICE, service_names};

type Built = OnceCell<Option<Router>>;

fn builder() -> Builder<'static> {
    static DESCRIPTORS: LazyLock<Bytes> = LazyLock::new(|| Schema::builtin().descriptor_set());
    let builder = Builder::configure()
        .register_encoded_file_descriptor_set(&DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    service_names()
        .chain([CSDS_SERVICE, LRS_SERVICE, "grpc.health.v1.Health"])
        .fold(builder, Builder::with_service_name)
}

async fn serve(built: &Built, build: fn() -> Result<Router, Error>, request: Request) -> Response {
    let router =
        built.get_or_init(async || tokio::task::spawn_blocking(build).await.ok()?.ok()).await;
    let Some(router) = router else {
        return Status::internal("the schema cannot be indexed").into_http::<Body>();
    };
    let Ok(response) = router.clone().oneshot(request).await;
    response
}

pub async fn v1(request: Request) -> Response {
    static BUILT: Built = OnceCell::const_new();
    serve(&BUILT, || Ok(Router::new().fallback_service(builder().build_v1()?)), request).await
}

pub async fn v1alpha(request: Request) -> Response {
    static BUILT: Built = OnceCell::const_new();
    serve(&BUILT, || Ok(Router::new().fallback_service(builder().build_v1alpha()?)), request).await
}
