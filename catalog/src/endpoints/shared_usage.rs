//! The one [`Usage`] index of endpoint writes. It takes long to follow a huge snapshot, and only the writes that may
//! empty a service wait for that.

use std::sync::Arc;

use chancery_store::{Condition, View};
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use super::Endpoints;
use super::guard::{self, Effect};
use super::usage::Usage;
use crate::model::hosts::Stored;
use crate::model::layout::SHARED;
use crate::model::{Error, Service};
use crate::transaction::Lane;

/// Following more changed clusters and assignments than this takes over about 20 ms.
const FAR: usize = 10_000;

#[derive(Default)]
pub struct SharedUsage {
    usage: Arc<Mutex<Usage>>,
    is_far_behind: watch::Sender<bool>,
}

impl Endpoints {
    /// The index, and the view that it has advanced to.
    pub(crate) async fn indexed_usage(&self) -> Result<(OwnedMutexGuard<Usage>, Arc<View>), Error> {
        let mut usage = self.usage.usage.clone().lock_owned().await;
        // Taken under the lock, so that the index only moves forward.
        let view = self.runner.store.view();
        if usage.is_behind(&view) {
            let (view, shared) = (view.clone(), self.usage.clone());
            let advance = move || {
                shared.is_far_behind.send_replace(usage.is_behind_by(FAR, &view));
                usage.advance(&view);
                shared.is_far_behind.send_replace(false);
                usage
            };
            usage = self.runner.workers.run(Lane::Endpoints, advance).await?;
        } else {
            usage.advance(&view);
        }
        Ok((usage, view))
    }

    /// See [`guard::check`].
    pub(crate) async fn guard(
        &self,
        view: &View,
        service: &Service,
        after: &Effect,
    ) -> Result<Vec<Condition>, Error> {
        match guard::while_it_has_hosts(view, service).filter(|_| after.has_hosts) {
            Some(conditions) => Ok(conditions),
            None => guard::check(view, &self.indexed_usage().await?.0, service, after),
        }
    }

    /// Why these services' hosts would not reach the proxies that their writer expects. There are no such warnings while
    /// the index is far behind.
    pub(crate) async fn unused<'a>(
        &self,
        services: impl IntoIterator<Item = &'a Service>,
    ) -> Result<Vec<String>, Error> {
        let mut is_far_behind = self.usage.is_far_behind.subscribe();
        let (usage, view) = tokio::select! {
            biased;
            indexed = self.indexed_usage() => indexed?,
            _ = is_far_behind.wait_for(|it| *it) => return Ok(Vec::new()),
        };
        let unused = |service: &Service| {
            let warning = usage.warning(&view, service.scope(), service.name())?;
            let mut includers = Stored::new(&view, service.scope(), service.name()).includers();
            (!includers.any(|compiled| usage.is_used(SHARED, compiled.name))).then_some(warning)
        };
        Ok(services.into_iter().filter_map(unused).collect())
    }
}
