//! Who is asking, and what that allows.

use std::sync::{Arc, LazyLock};

use chancery_store::{Condition, View};
use serde::{Deserialize, Serialize};

use super::Error;
use super::layout::{self, TOKENS_GROUP};
use super::tokens::Token;

/// The identity of the token in `--root-token-file`.
pub const ROOT: &str = "root";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Read,
    /// Reads and writes live endpoints, and sees no configuration.
    Endpoints,
    Write,
    Admin,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Role::Read => "read",
            Role::Endpoints => "endpoints",
            Role::Write => "write",
            Role::Admin => "admin",
        }
    }
}

/// The snapshots that a token reaches: those that one of its prefixes covers, or without prefixes all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope(pub Vec<String>);

impl Scope {
    pub fn is_limited(&self) -> bool {
        !self.0.is_empty()
    }

    /// A prefix ends where a word does: `shop` covers `shop` and `shop-eu`, and not `shopping`.
    pub fn covers(&self, name: &str) -> bool {
        let separates = |c: char| c.is_ascii_punctuation();
        let covers = |prefix: &String| {
            name.strip_prefix(prefix).is_some_and(|rest| {
                rest.is_empty() || rest.starts_with(separates) || prefix.ends_with(separates)
            })
        };
        !self.is_limited() || self.0.iter().any(covers)
    }
}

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

    /// Those whose manifests a limited token reaches.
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

    /// Whether the caller is still let in. It was admitted on a view that may have been out of date.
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

    /// Keeps a write from being applied after its caller was shut out, however far behind this replica is.
    pub(super) fn condition(&self) -> Option<Condition> {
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

    /// The caller's own idempotency key, which nobody else can replay or use up. Keys hold no line break.
    pub(super) fn own_key(&self, key: &str) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_covers_whole_words() {
        let covers = |prefix: &str, name| Scope(vec!["other".into(), prefix.into()]).covers(name);
        for name in ["shop", "shop-eu", "shop/x", "shop.eu", "shop_2", "shop~1"] {
            assert!(covers("shop", name), "{name}");
        }
        for name in ["shopping", "shop2", "shopé", "shop x", "Shop", "sho", "my-shop", ""] {
            assert!(!covers("shop", name), "{name}");
        }
        assert!(covers("shop-", "shop-eu") && !covers("shop-", "shop"));
        assert!(Scope::default().covers("anything"));
    }
}
