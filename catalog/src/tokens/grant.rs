//! What a new token is to allow, checked before it is written.

use std::time::Duration;

use chancery_api::tokens::Role;
use chancery_manifests::ProxyRole;
use serde::Serialize;

use crate::model::token::Scope;
use crate::model::{Error, ROOT, names};

const MAX_PREFIXES: usize = 64;

/// What a new token is to allow.
#[derive(Clone, Debug, Serialize)]
pub struct Grant {
    pub name: String,
    pub role: Role,
    pub prefixes: Scope,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    pub ttl: Option<Duration>,
}

impl Grant {
    pub(super) fn validate(&self) -> Result<(), Error> {
        let invalid = |field, message: &str| Err(Error::invalid(field, message));
        let fault = |namespace: &String| ProxyRole::sidecar(namespace).err();
        names::check_name("name", &self.name)?;
        self.prefixes.0.iter().try_for_each(|prefix| names::check_name("prefixes", prefix))?;
        if self.name == ROOT {
            invalid("name", "\"root\" is the identity of --root-token-file; choose another")
        } else if matches!(self.name.as_str(), "." | "..") {
            invalid("name", "could not be used in a path; choose another")
        } else if self.prefixes.0.len() > MAX_PREFIXES {
            invalid("prefixes", &format!("there can be at most {MAX_PREFIXES}"))
        } else if self.namespaces.len() > MAX_PREFIXES {
            invalid("namespaces", &format!("there can be at most {MAX_PREFIXES}"))
        } else if let Some(why) = self.namespaces.iter().find_map(fault) {
            invalid("namespaces", &why)
        } else if self.prefixes.0.iter().any(|prefix| prefix.ends_with('*')) {
            invalid("prefixes", "a prefix is no pattern; leave out the *")
        } else if self.ttl.is_some_and(|ttl| ttl.as_millis() == 0) {
            invalid("ttl", "must be more than none; leave it out for a token that does not expire")
        } else {
            Ok(())
        }
    }

    /// What the token allows, for the audit trail.
    pub(super) fn describe(&self) -> String {
        let mut text = self.role.to_string();
        if self.prefixes.is_limited() {
            text += &format!(" on {}", self.prefixes.0.join(", "));
        }
        if !self.namespaces.is_empty() {
            text += &format!(" in namespaces {}", self.namespaces.join(", "));
        }
        text.extend(self.ttl.map(|ttl| format!(" for {}", humantime::format_duration(ttl))));
        text
    }
}
