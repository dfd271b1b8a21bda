//! Selects proxies. Each replica applies the filter to its own, so its JSON is a wire format.

use chancery_catalog::Scope;
use chancery_xds::{ProxyStatus, SyncState};
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 512;
const MAX_WORDS: usize = 8;

/// Words that must each occur in some field of a proxy, whatever their ASCII case.
///
/// Errors are not searched. They may quote a secret, which a reader who is shown them scrubbed could otherwise guess
/// letter by letter.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Search(String);

impl TryFrom<String> for Search {
    type Error = String;

    fn try_from(text: String) -> Result<Search, String> {
        if text.len() > MAX_BYTES || text.split_whitespace().count() > MAX_WORDS {
            return Err(format!("takes at most {MAX_WORDS} words and {MAX_BYTES} bytes"));
        }
        Ok(Search(text.trim().to_ascii_lowercase()))
    }
}

impl Search {
    pub fn finds(&self, proxy: &ProxyStatus) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let ProxyStatus { id, cluster, region, address, envoy_version, .. } = proxy;
        let snapshot = proxy.snapshot.as_deref().unwrap_or_default();
        // No word holds a space, so none matches across two fields.
        let mut text = [id, cluster, snapshot, region, address, envoy_version].join(" ");
        text.make_ascii_lowercase();
        self.0.split_whitespace().all(|word| text.contains(word))
    }
}

/// A proxy passes if it matches every field that is set.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    /// Applied where the proxies are looked up, since a layer stands for the snapshots that use it.
    pub snapshot: Option<String>,
    pub state: Option<SyncState>,
    pub region: Option<String>,
    pub id_prefix: Option<String>,
    #[serde(default)]
    pub search: Search,
    /// Covers the proxy's snapshot, or a name under which it waits for one.
    #[serde(default)]
    pub scope: Scope,
    /// Applied by the replica that asks.
    #[serde(skip)]
    pub replica: Option<String>,
}

impl Filter {
    pub(crate) fn passes(&self, proxy: &ProxyStatus) -> bool {
        self.state.is_none_or(|state| state == proxy.state)
            && self.region.as_ref().is_none_or(|region| *region == proxy.region)
            && self.id_prefix.as_ref().is_none_or(|prefix| proxy.id.starts_with(prefix))
            && self.search.finds(proxy)
            && match &proxy.snapshot {
                Some(snapshot) => self.scope.covers(snapshot),
                None => self.scope.covers(&proxy.id) || self.scope.covers(&proxy.cluster),
            }
    }
}
