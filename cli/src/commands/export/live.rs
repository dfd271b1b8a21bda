//! Fetches what a version asks for and does not hold, from where a replica would serve it.

use std::collections::BTreeSet;

use chancery_api::client::{Client, routes};
use chancery_api::common::{DocumentParams, ListParams};
use chancery_catalog::Scope;
use chancery_proto::{Kind, Reference};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::failure::Failure;

const CONCURRENT_READS: usize = 8;

pub struct Live<'a> {
    pub client: &'a Client,
    pub snapshot: &'a str,
    pub stale: bool,
    pub reveal: bool,
}

impl Live<'_> {
    /// Leaves out the services that have no assignment.
    pub async fn fetch(
        &self,
        lacking: BTreeSet<Reference>,
    ) -> Result<Vec<(Reference, Value)>, Failure> {
        let of_kind = |kind| lacking.iter().filter(move |lacking| lacking.kind == kind);
        let mut found = Vec::new();
        for secret in of_kind(Kind::Secret) {
            found.push((secret.clone(), self.secret(&secret.name).await?));
        }
        let mut services: BTreeSet<&str> =
            of_kind(Kind::Endpoints).map(|service| service.name.as_str()).collect();
        // A snapshot's own assignment hides a shared one.
        for scope in [Some(self.snapshot), None] {
            if !services.is_empty() {
                found.extend(self.assignments(scope, &mut services).await?);
            }
        }
        Ok(found)
    }

    /// The `Secret` that the snapshot's proxies get for an SDS name which its version lacks.
    async fn secret(&self, name: &str) -> Result<Value, Failure> {
        let params = &DocumentParams { stale: self.stale, reveal: self.reveal };
        for scope in [Some(self.snapshot), None] {
            match self.client.send(&routes::get_secret(scope, name, params)).await {
                Err(error) if error.code() == Some("not-found") => {}
                Ok(reply)
                    if scope.is_none()
                        && !Scope(reply.summary.prefixes.clone()).covers(self.snapshot) => {}
                reply => return Ok(reply?.body.secret),
            }
        }
        Err(Failure::negative(format!(
            "secret {name:?} is neither in this version of {} nor live for it",
            self.snapshot
        )))
    }

    /// Reads those of `services` that the scope has, and takes them out of the set.
    async fn assignments(
        &self,
        scope: Option<&str>,
        services: &mut BTreeSet<&str>,
    ) -> Result<Vec<(Reference, Value)>, Failure> {
        let list = routes::list_endpoints(
            scope,
            &ListParams { stale: self.stale, ..ListParams::default() },
        );
        let listed = self.client.list(&list, None).await?.body.endpoints;
        let names = listed
            .into_iter()
            .map(|listed| listed.service)
            .filter(|name| services.remove(name.as_str()));
        let params = &DocumentParams { stale: self.stale, reveal: self.reveal };
        let read = async |name: String| -> Result<_, Failure> {
            let assignment = self.client.send(&routes::get_endpoints(scope, &name, params)).await?;
            Ok((Reference { kind: Kind::Endpoints, name }, assignment.body))
        };
        stream::iter(names).map(read).buffered(CONCURRENT_READS).try_collect().await
    }
}
