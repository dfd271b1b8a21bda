//! The client status discovery service (CSDS): what this replica has sent to each of its proxies, resource by resource.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::IntoResponse;
use bytes::Bytes;
use chancery_net::Identity;
use chancery_proto::{Kind, Resource, Schema, Secrets};
use futures_util::{TryFutureExt, TryStreamExt};
use prost::Message;
use regex::{Regex, RegexBuilder};
use tonic::server::Grpc;
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::hub::{Hub, may_get};
use crate::status::SyncState;
use crate::stream::report::{self, ResourceReport};
use crate::wire::Node;
use crate::wire::csds::{
    ClientConfig, ClientStatus, ConfigStatus, FailureState, NodeMatcher, ResourceStatus,
    StatusRequest, StatusResponse,
};
use crate::wire::response::Any;

const MAX_RESPONSE_BYTES: usize = 64 << 20;
const MAX_MATCHERS: usize = 100;
const MAX_PATTERN_BYTES: usize = 1 << 20;

pub async fn fetch(State(hub): State<Arc<Hub>>, request: Request) -> impl IntoResponse {
    let answer = service_fn(move |request: tonic::Request<StatusRequest>| {
        let identity = request.extensions().get().cloned();
        answer(hub.clone(), identity, request.into_inner()).map_ok(tonic::Response::new)
    });
    Grpc::new(ProstCodec::default()).unary(answer, request).await
}

pub async fn stream(State(hub): State<Arc<Hub>>, request: Request) -> impl IntoResponse {
    let answers = service_fn(move |requests: tonic::Request<Streaming<StatusRequest>>| {
        let hub = hub.clone();
        let identity: Option<Arc<Identity>> = requests.extensions().get().cloned();
        let answers = requests
            .into_inner()
            .and_then(move |request| answer(hub.clone(), identity.clone(), request));
        std::future::ready(Ok::<_, Status>(tonic::Response::new(answers)))
    });
    Grpc::new(ProstCodec::default()).streaming(answers, request).await
}

async fn answer(
    hub: Arc<Hub>,
    identity: Option<Arc<Identity>>,
    request: StatusRequest,
) -> Result<StatusResponse, Status> {
    let task =
        tokio::task::spawn_blocking(move || client_configs(&hub, identity.as_deref(), &request));
    task.await.map_err(|error| Status::internal(error.to_string()))?
}

/// A client with a certificate sees only the proxies whose snapshots that certificate covers.
fn client_configs(
    hub: &Hub,
    identity: Option<&Identity>,
    request: &StatusRequest,
) -> Result<StatusResponse, Status> {
    if request.node_matchers.len() > MAX_MATCHERS {
        return Err(Status::invalid_argument(format!(
            "at most {MAX_MATCHERS} node matchers are allowed"
        )));
    }
    let patterns = request.node_matchers.iter().map(pattern).collect::<Result<Vec<_>, _>>()?;
    let (world, mut config, mut bytes) = (hub.world(), Vec::new(), 0);
    let schema = (!request.exclude_resource_contents)
        .then(|| world.schema.clone().unwrap_or_else(Schema::builtin));
    // Contents go without their sensitive fields. Each is redacted once per response.
    let mut redacted = HashMap::<_, Bytes>::new();
    let mut contents = |report: &ResourceReport| {
        let (schema, (entry, _)) = (schema.as_ref()?, report.sent.as_ref()?);
        let mut any = entry.to_any(report.kind).filter(|_| report.kind != Kind::Secret)?;
        let redact = || schema.redact_body(report.kind, &report.name, &any.value).into();
        any.value = redacted.entry((report.kind, entry.hash())).or_insert_with(redact).clone();
        Some(any)
    };
    for handle in hub.streams.all() {
        let stream = handle.stream.lock();
        let selected = |node: &&Arc<Node>| {
            patterns.is_empty() || patterns.iter().any(|pattern| pattern.is_match(&node.id))
        };
        let Some(node) = stream.node().filter(selected) else { continue };
        // The proxy may be moving between two snapshots, and the certificate must cover both.
        let target = handle.target(&world, node);
        let targets = [target.as_ref(), stream.goal.as_ref().or(target.as_ref())];
        if !targets.into_iter().all(|target| may_get(identity, node, target)) {
            continue;
        }
        let (node, reports) = (Node::clone(node), report::resources(&stream));
        // Redacting takes time, and the stream's own thread may be waiting.
        drop(stream);
        let secrets = match reports.iter().any(|report| report.error.is_some()) {
            true => sent_secrets(&world.schema.clone().unwrap_or_else(Schema::builtin), &reports),
            false => Secrets::default(),
        };
        let resources = reports.iter().map(|report| describe(report, contents(report), &secrets));
        let client = ClientConfig { node: Some(node), generic_xds_configs: resources.collect() };
        bytes += client.encoded_len();
        if bytes > MAX_RESPONSE_BYTES {
            let advice =
                "the answer would exceed 64 MiB; set node_matchers or exclude_resource_contents";
            return Err(Status::resource_exhausted(advice));
        }
        config.push(client);
    }
    Ok(StatusResponse { config })
}

fn pattern(matcher: &NodeMatcher) -> Result<Regex, Status> {
    if !matcher.node_metadatas.is_empty() {
        return Err(Status::unimplemented(
            "nodes can be matched by id only: their metadata is not kept",
        ));
    }
    let id = matcher.node_id.clone().unwrap_or_default();
    let literal = |before, text: &Option<String>, after| {
        text.as_ref().map(|text| format!("{before}{}{after}", regex::escape(text)))
    };
    let pattern = literal("^", &id.exact, "$")
        .or(literal("^", &id.prefix, ""))
        .or(literal("", &id.suffix, "$"))
        .or(literal("", &id.contains, ""))
        .or(id.safe_regex.map(|matcher| format!("^(?:{})$", matcher.regex)));
    RegexBuilder::new(&pattern.unwrap_or_default())
        .case_insensitive(id.ignore_case)
        .size_limit(MAX_PATTERN_BYTES)
        .build()
        .map_err(|error| Status::invalid_argument(format!("node_id: {error}")))
}

/// What a proxy's error could quote of the secrets that it was sent.
fn sent_secrets(schema: &Schema, reports: &[ResourceReport]) -> Secrets {
    let secret = |report: &ResourceReport| {
        let body = report.sent.as_ref()?.0.to_any(report.kind)?.value;
        let (name, references, aliases) = (report.name.to_string(), Vec::new(), Vec::new());
        Some(Resource { kind: Kind::Secret, name, body, ttl: None, references, aliases })
    };
    let secrets = reports.iter().filter(|report| report.kind == Kind::Secret).filter_map(secret);
    schema.secrets(&secrets.collect::<Vec<_>>())
}

fn describe(report: &ResourceReport, xds_config: Option<Any>, secrets: &Secrets) -> ResourceStatus {
    let (config_status, client_status) = match report.state {
        SyncState::Waiting => (ConfigStatus::NotSent, ClientStatus::Requested),
        _ if report.sent.is_none() => (ConfigStatus::NotSent, ClientStatus::DoesNotExist),
        SyncState::Pending => (ConfigStatus::Stale, ClientStatus::Requested),
        SyncState::Rejected => (ConfigStatus::Error, ClientStatus::Nacked),
        SyncState::Synced => (ConfigStatus::Synced, ClientStatus::Acked),
    };
    let version = report.sent.as_ref().map(|(_, version)| version.to_string());
    let details = report.error.as_ref().map(|error| secrets.scrub(error));
    ResourceStatus {
        type_url: report.kind.type_url().to_owned(),
        name: report.name.to_string(),
        version_info: version.unwrap_or_default(),
        xds_config,
        config_status: config_status as i32,
        client_status: client_status as i32,
        error_state: details.map(|details| FailureState { details }),
    }
}
