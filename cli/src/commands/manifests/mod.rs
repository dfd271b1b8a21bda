//! The manifests' side of `apply`, `get`, `delete`, `diff`, `validate` and `render`, and `explain`.

pub mod explain;
pub mod get;
pub mod offline;
pub mod write;

use std::path::PathBuf;

use chancery_manifests::{Kind, ObjectId, ReadOptions, Role};

use crate::failure::Failure;
use crate::flags::values;
use crate::input::Input;

/// A proxy's role, which is the name of its snapshot.
#[derive(Default, clap::Args)]
#[group(id = "role", multiple = false)]
pub struct RoleFlags {
    /// The role of a proxy that serves this Gateway API Gateway
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = Role::gateway)]
    gateway: Option<Role>,
    /// The role of a proxy with these labels, which serves the Istio Gateways that select them
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = Role::selector)]
    selector: Option<Role>,
    /// The role of a sidecar in this namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = Role::sidecar)]
    sidecar: Option<Role>,
}

impl RoleFlags {
    pub fn get(&self) -> Option<&Role> {
        self.gateway.as_ref().or(self.selector.as_ref()).or(self.sidecar.as_ref())
    }
}

/// The settings that a proxy's bootstrap needs for compiled routes.
pub fn runtime() -> serde_json::Value {
    chancery_manifests::RUNTIME.into_iter().collect()
}

#[derive(clap::Args)]
pub struct Namespace {
    /// The namespace of manifests that name none [default: default]
    #[arg(short, long, value_name = "NAMESPACE", value_parser = values::name)]
    namespace: Option<String>,
}

impl Namespace {
    pub fn given(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    fn or_default(&self) -> &str {
        self.given().unwrap_or("default")
    }

    /// From `NAME` or `NAMESPACE/NAME`.
    fn id(&self, kind: Kind, name: &str) -> Result<ObjectId, Failure> {
        let (namespace, name) = name.split_once('/').unwrap_or((self.or_default(), name));
        for part in [namespace, name] {
            values::name(part).map_err(Failure::usage)?;
        }
        Ok(ObjectId::new(kind, if kind.is_namespaced() { namespace } else { "" }, name))
    }
}

/// How a command reads what `-f` names.
#[derive(clap::Args)]
pub struct Reading {
    /// Read the subfolders of a directory too
    #[arg(short = 'R', long)]
    recursive: bool,
    #[command(flatten)]
    pub namespace: Namespace,
    /// Leave out the manifests of this kind, even if they are policies that nothing then enforces
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = values::name)]
    skip_kind: Vec<String>,
}

impl Reading {
    pub fn input(&self, files: &[PathBuf]) -> Result<Input, Failure> {
        Input::read(files, self.recursive)
    }

    /// Whether each of those that only manifests have a use for is given.
    pub fn flags(&self) -> [(&'static str, bool); 2] {
        [
            ("--namespace", self.namespace.given().is_some()),
            ("--skip-kind", !self.skip_kind.is_empty()),
        ]
    }

    fn options(&self) -> ReadOptions<'_> {
        let namespace = self.namespace.or_default();
        ReadOptions { namespace, skip_kinds: &self.skip_kind, for_deletion: false }
    }
}

/// Refuses the flags that were given although they are for the other kind of input.
pub fn refuse_flags<const N: usize>(flags: [(&str, bool); N], why: &str) -> Result<(), Failure> {
    match flags.into_iter().find(|(_, is_given)| *is_given) {
        Some((flag, _)) => Err(Failure::usage(format!("{flag} {why}"))),
        None => Ok(()),
    }
}

pub const NOT_FOR_MANIFESTS: &str =
    "is for Envoy's own configuration, and the input holds manifests";
pub const ONLY_FOR_MANIFESTS: &str = "is only for manifests";

/// A kind in any case, in the plural, or by kubectl's short name.
fn find_kind(word: &str) -> Option<Kind> {
    let word = word.to_ascii_lowercase();
    let label = match word.as_str() {
        "gc" => "gatewayclass",
        "gtw" => "gateway",
        "gw" => "istio-gateway",
        "refgrant" => "referencegrant",
        "btlspolicy" => "backendtlspolicy",
        "vs" => "virtualservice",
        "dr" => "destinationrule",
        "se" => "serviceentry",
        "we" => "workloadentry",
        "ns" => "namespace",
        "svc" => "service",
        "ep" => "endpoints",
        "cm" => "configmap",
        "po" => "pod",
        word => word,
    };
    let singular = |(plural, singular)| {
        Kind::from_label(&format!("{}{singular}", label.strip_suffix(plural)?))
    };
    [("", ""), ("s", ""), ("es", ""), ("ies", "y")].into_iter().find_map(singular)
}

fn kind(word: &str) -> Result<Kind, Failure> {
    find_kind(word).ok_or_else(|| {
        Failure::usage(format!("{word:?} is not a kind of object"))
            .hint(format!("the kinds are {}", Kind::ALL.map(Kind::label).join(", ")))
    })
}

/// The request's path for one object.
fn path_of(id: &ObjectId) -> [&str; 4] {
    let namespace = if id.namespace.is_empty() { "-" } else { &id.namespace };
    ["manifests", id.kind.label(), namespace, &id.name]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_go_by_the_words_that_kubectl_takes() {
        for (word, kind) in [
            ("HTTPRoute", Kind::HttpRoute),
            ("httproutes", Kind::HttpRoute),
            ("gatewayclasses", Kind::GatewayClass),
            ("serviceentries", Kind::ServiceEntry),
            ("services", Kind::Service),
            ("istio-gateways", Kind::IstioGateway),
            ("vs", Kind::VirtualService),
        ] {
            assert_eq!(find_kind(word), Some(kind), "{word}");
        }
        assert_eq!([find_kind("edge"), find_kind("s"), find_kind("")], [None; 3]);
    }
}
