//! A token of the admin API as it is stored, and what it allows.

use std::sync::Arc;

use chancery_api::tokens::Role;
use chancery_store::{Item, View};
use serde::{Deserialize, Serialize};

use super::layout::{self, TOKENS_GROUP};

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

/// Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
// A field that a later release adds may narrow what the token allows.
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub prefixes: Scope,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    pub created_ms: u64,
    pub created_by: Option<String>,
    pub expires_ms: Option<u64>,
    #[serde(skip)]
    pub sha256: String,
    /// The revision that created it, which no other token shares.
    #[serde(skip)]
    pub revision: u64,
}

impl Token {
    pub fn find(view: &View, sha256: &str) -> Option<Arc<Token>> {
        let item = view.records.get(&layout::tokens_key())?.item(TOKENS_GROUP, sha256)?;
        Token::stored(sha256, item).map(Arc::new)
    }

    pub fn is_expired(&self, now_ms: u64) -> bool {
        self.expires_ms.is_some_and(|expires_ms| expires_ms <= now_ms)
    }

    fn stored(sha256: &str, item: Item<'_>) -> Option<Token> {
        let token = serde_json::from_slice(&item.meta).ok()?;
        Some(Token { sha256: sha256.to_owned(), revision: item.revision, ..token })
    }

    pub(crate) fn all(view: &View) -> Vec<Token> {
        let record = view.records.get(&layout::tokens_key());
        let items = record.into_iter().flat_map(|record| layout::items(record, TOKENS_GROUP));
        items.filter_map(|(sha256, item)| Token::stored(sha256, item)).collect()
    }

    pub(crate) fn manages_tokens(&self, now_ms: u64) -> bool {
        let is_limited = self.prefixes.is_limited() || !self.namespaces.is_empty();
        self.role == Role::Admin && !is_limited && !self.is_expired(now_ms)
    }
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
