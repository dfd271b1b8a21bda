//! Joins the pages of a list into one reply.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::Error;
use super::request::{Reply, Request};
use crate::{audit, descriptors, endpoints, manifests, proxies, rollouts, snapshots, tokens};

const PAGE_SIZE: usize = 500;
const MAX_PAGES: usize = 10_000;

/// A reply that comes in pages.
pub trait Paged: DeserializeOwned {
    /// The field that holds the items.
    const ITEMS: &'static str;
}

macro_rules! paged {
    ($($list:ty => $items:literal,)+) => {$(
        impl Paged for $list {
            const ITEMS: &'static str = $items;
        }
    )+};
}

paged! {
    audit::AuditList => "entries",
    descriptors::DescriptorsList => "descriptors",
    endpoints::EndpointsList => "endpoints",
    manifests::ManifestList => "manifests",
    proxies::ProxyList => "proxies",
    rollouts::RolloutList => "rollouts",
    snapshots::DeletedSnapshotList => "snapshots",
    snapshots::SnapshotList => "snapshots",
    snapshots::VersionList => "versions",
    tokens::TokenList => "tokens",
}

/// What a page holds beside its items.
#[derive(Deserialize)]
pub(super) struct PageInfo {
    next: Option<String>,
    unreachable: Option<Vec<String>>,
}

/// The pages so far. Items stay JSON until the end, so that [`Reply::json`] keeps unknown fields.
#[derive(Default)]
pub(super) struct Pages {
    limit: usize,
    count: usize,
    items: Vec<Value>,
    unreachable: BTreeSet<String>,
    after: Option<String>,
}

impl Pages {
    pub fn new(limit: Option<usize>) -> Pages {
        Pages { limit: limit.unwrap_or(usize::MAX), ..Pages::default() }
    }

    fn page_size(&self) -> usize {
        PAGE_SIZE.min(self.limit - self.items.len())
    }

    pub fn next_request<T>(&self, list: &Request<T>) -> Request<PageInfo> {
        list.page(self.page_size(), self.after.as_deref())
    }

    /// Returns the whole list once it is complete.
    pub fn add<T: Paged>(&mut self, page: Reply<PageInfo>) -> Result<Option<Reply<T>>, Error> {
        let Reply { body: PageInfo { next, unreachable }, mut json } = page;
        if let Value::Array(items) = json[T::ITEMS].take() {
            self.items.extend(items.into_iter().take(self.page_size()));
        }
        let lists_unreachable = unreachable.is_some();
        self.unreachable.extend(unreachable.into_iter().flatten());
        self.count += 1;

        let next = next.filter(|next| !next.is_empty());
        if next.is_some() && self.items.len() < self.limit {
            if next == self.after || self.count == MAX_PAGES {
                return Err(Error::EndlessList(T::ITEMS));
            }
            self.after = next;
            return Ok(None);
        }
        json[T::ITEMS] = std::mem::take(&mut self.items).into();
        if lists_unreachable {
            json["unreachable"] = self.unreachable.iter().cloned().collect();
        }
        json.as_object_mut().and_then(|fields| fields.shift_remove("next"));
        Reply::from_json(json).map(Some).map_err(|error| Error::MalformedList(T::ITEMS, error))
    }
}
