//! What a proxy is for, and the snapshot that serves it.

use std::collections::BTreeMap;
use std::fmt;

use crate::objects::{format_labels, is_label, is_name, is_namespace};

/// A role's text form is the name of its snapshot and the `node.cluster` of its proxies. It is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ProxyRole {
    /// Serves a Gateway API Gateway: `@gateway/NAMESPACE/NAME`.
    Gateway { namespace: String, name: String },
    /// Has these labels, and serves every Istio Gateway whose selector they satisfy: `@selector/KEY=VALUE,...`. A final
    /// `@NAMESPACE` says where the proxy runs; without it, that follows from its labels and Gateways.
    Selector { labels: BTreeMap<String, String>, namespace: Option<String> },
    /// Carries the outbound traffic of a workload in this namespace: `@sidecar/NAMESPACE`.
    Sidecar(String),
}

impl ProxyRole {
    /// Parses `NAMESPACE/NAME`.
    pub fn gateway(text: &str) -> Result<ProxyRole, String> {
        match text.split_once('/') {
            Some((namespace, name)) if is_namespace(namespace) && is_name(name) => {
                Ok(ProxyRole::Gateway { namespace: namespace.to_owned(), name: name.to_owned() })
            }
            _ => Err("expected NAMESPACE/NAME, in lower case".to_owned()),
        }
    }

    /// Parses comma-separated `KEY=VALUE` pairs, optionally followed by `@NAMESPACE`.
    pub fn selector(text: &str) -> Result<ProxyRole, String> {
        let (text, namespace) = match text.split_once('@') {
            Some((text, namespace)) => (text, Some(ProxyRole::namespace(namespace)?)),
            None => (text, None),
        };
        let mut labels = BTreeMap::new();
        for pair in text.split(',') {
            let Some((key, value)) = pair.split_once('=').filter(|(k, v)| is_label(k, v)) else {
                return Err("expected labels as KEY=VALUE, with commas between them".to_owned());
            };
            if labels.insert(key.to_owned(), value.to_owned()).is_some() {
                return Err(format!("the label {key} is given twice"));
            }
        }
        Ok(ProxyRole::Selector { labels, namespace })
    }

    pub fn sidecar(namespace: &str) -> Result<ProxyRole, String> {
        ProxyRole::namespace(namespace).map(ProxyRole::Sidecar)
    }

    pub fn namespace(text: &str) -> Result<String, String> {
        match is_namespace(text) {
            true => Ok(text.to_owned()),
            false => Err("expected a namespace: lower-case letters, digits and `-`".to_owned()),
        }
    }

    /// The role whose snapshot has exactly this name.
    pub fn of_snapshot(name: &str) -> Option<ProxyRole> {
        let role = match name.split_once('/')? {
            ("@gateway", rest) => ProxyRole::gateway(rest),
            ("@selector", rest) => ProxyRole::selector(rest),
            ("@sidecar", rest) => ProxyRole::sidecar(rest),
            _ => return None,
        };
        role.ok().filter(|role| role.to_string() == name)
    }
}

impl fmt::Display for ProxyRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ProxyRole::Gateway { namespace, name } => write!(f, "@gateway/{namespace}/{name}"),
            ProxyRole::Selector { labels, namespace } => {
                write!(f, "@selector/{}", format_labels(labels))?;
                namespace.iter().try_for_each(|namespace| write!(f, "@{namespace}"))
            }
            ProxyRole::Sidecar(namespace) => write!(f, "@sidecar/{namespace}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_role_has_one_snapshot_name() {
        let role = ProxyRole::selector("istio=ingress,app.kubernetes.io/name=edge").unwrap();
        assert_eq!(role.to_string(), "@selector/app.kubernetes.io/name=edge,istio=ingress");
        assert_eq!(ProxyRole::of_snapshot(&role.to_string()), Some(role));
        let parsed = ProxyRole::of_snapshot;
        assert_eq!(parsed("@gateway/infra/edge"), ProxyRole::gateway("infra/edge").ok());
        assert_eq!(parsed("@sidecar/shop"), Some(ProxyRole::Sidecar("shop".to_owned())));
        assert_eq!(parsed("@selector/a=1@infra").unwrap().to_string(), "@selector/a=1@infra");
        let selectors = ["@selector/a=1@", "@selector/b=1,a=2", "@selector/"];
        for name in selectors.into_iter().chain(["@gateway/edge", "@sidecar/A", "edge"]) {
            assert_eq!(ProxyRole::of_snapshot(name), None, "{name}");
        }
    }
}
