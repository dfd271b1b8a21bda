//! Who is asking, and what that allows.

use std::sync::{Arc, LazyLock};

use chancery_api::tokens::Role;
use chancery_store::{Condition, View};

use super::error::Error;
use super::layout::{self, TOKENS_GROUP};
use super::token::{Scope, Token};

/// The identity of the token in `--root-token-file`.
pub const ROOT: &str = "root";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Caller {
    /// Anyone, while the API is open.
    #[default]
    Anonymous,
    Root,
    /// A replica that acts by itself.
    Replica,
    Holder(Arc<Token>),
}

impl Caller {
    pub fn name(&self) -> Option<&str> {
        match self {
            Caller::Anonymous | Caller::Replica => None,
            Caller::Root => Some(ROOT),
            Caller::Holder(token) => Some(&token.name),
        }
    }

    pub fn role(&self) -> Role {
        if let Caller::Holder(token) = self { token.role } else { Role::Admin }
    }

    pub fn scope(&self) -> &Scope {
        static ALL: Scope = Scope(Vec::new());
        // No snapshot's name holds a control character.
        static NONE: LazyLock<Scope> = LazyLock::new(|| Scope(vec!["\0".to_owned()]));
        match self {
            Caller::Holder(token) if token.prefixes.is_limited() => &token.prefixes,
            Caller::Holder(token) if !token.namespaces.is_empty() => &NONE,
            _ => &ALL,
        }
    }

    /// The namespaces whose manifests a limited token may access.
    pub fn namespaces(&self) -> &[String] {
        if let Caller::Holder(token) = self { &token.namespaces } else { &[] }
    }

    /// What a limited token is limited to, as the end of a sentence about it.
    pub fn limits(&self) -> String {
        let Caller::Holder(token) = self else { return String::new() };
        let limits =
            [("snapshots named", &token.prefixes.0), ("the manifests in", &token.namespaces)];
        let limits = limits.iter().filter(|(_, names)| !names.is_empty());
        let limits: Vec<_> =
            limits.map(|(what, names)| format!("{what} {}", names.join(", "))).collect();
        format!("is limited to {}", limits.join(" and "))
    }

    /// Fails if the caller has lost access. It was admitted on a view that may have been out of date.
    pub fn check(&self, view: &View, now_ms: u64) -> Result<(), Error> {
        match self {
            Caller::Anonymous if is_protected(view) => Err(Error::no_token()),
            Caller::Holder(token) if Token::find(view, &token.sha256).as_ref() != Some(token) => {
                Err(Error::Unauthenticated(format!("the token {:?} was revoked", token.name)))
            }
            Caller::Holder(token) if token.is_expired(now_ms) => {
                Err(Error::Unauthenticated(format!("the token {:?} has expired", token.name)))
            }
            _ => Ok(()),
        }
    }

    /// Keeps a write from being applied after its caller has lost access, however far behind this replica is.
    pub(crate) fn condition(&self) -> Option<Condition> {
        let key = layout::tokens_key();
        match self {
            Caller::Anonymous => Some(Condition::Record { key, revision: None }),
            Caller::Root | Caller::Replica => None,
            Caller::Holder(token) => Some(Condition::Item {
                key,
                group: TOKENS_GROUP.to_owned(),
                name: token.sha256.clone(),
                revision: Some(token.revision),
            }),
        }
    }

    /// Prefixes an idempotency key with the caller, so that nobody else can replay it or use it up. Keys hold no line
    /// break.
    pub(crate) fn scoped_key(&self, key: &str) -> String {
        match self {
            Caller::Anonymous | Caller::Replica => key.to_owned(),
            Caller::Root => format!("{ROOT}\n{key}"),
            Caller::Holder(token) => format!("{}\n{key}", token.revision),
        }
    }
}

/// The record of tokens is never deleted, so revoking the last one does not open the API again.
pub fn is_protected(view: &View) -> bool {
    view.records.contains_key(&layout::tokens_key())
}
