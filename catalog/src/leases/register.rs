//! Plans the registration of leases: the write that a first request, or one with other settings, makes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use chancery_api::endpoints::Ttl;
use chancery_proto::Schema;
use chancery_store::{BodyHash, Txn, View};

use crate::endpoints::guard::{self, Effect};
use crate::endpoints::{Endpoints, HostOptions, summary};
use crate::model::feature::Feature;
use crate::model::hosts::{HostEdits, HostMeta, Origin, Stored};
use crate::model::{Error, Outcome, Service};
use crate::transaction::schemas::SchemaId;
use crate::transaction::{Plan, require_feature};
use crate::versions::bounded;

/// What a host asks for. What it leaves out stays as its lease has it.
#[derive(Clone, Debug)]
pub struct Lease {
    pub service: Service,
    pub address: SocketAddr,
    pub ttl: Option<Duration>,
    /// `{weight, zone, ...}` as YAML or JSON.
    pub settings: Option<Bytes>,
}

/// Tells the text of a host's settings from another, without reading it.
pub fn settings_hash(text: &[u8]) -> u64 {
    BodyHash::of(text).0[..8].iter().fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

impl Lease {
    pub(super) fn stored<'a>(&'a self, view: &'a View) -> Stored<'a> {
        Stored::new(view, self.service.scope(), self.service.name())
    }

    /// The stored lease, if the request changes nothing in it.
    pub(super) fn unchanged(&self, view: &View) -> Option<HostMeta> {
        let meta = self.stored(view).host(self.address, Origin::Lease)?.meta();
        let is_same = self.ttl.is_none_or(|ttl| ttl == meta.ttl())
            && self.settings.as_ref().is_none_or(|text| settings_hash(text) == meta.settings);
        is_same.then_some(meta)
    }

    /// The TTL that the lease has once it is granted.
    pub fn granted_ttl(&self, view: &View) -> Duration {
        let stored = || Some(self.stored(view).host(self.address, Origin::Lease)?.meta().ttl());
        self.ttl.or_else(stored).unwrap_or(Ttl::DEFAULT)
    }

    pub(super) fn drain_warning(&self, view: &View) -> Option<String> {
        let Lease { service, address, .. } = self;
        let is_drained = self.stored(view).is_drained(*address);
        is_drained.then(|| {
            format!(
                "{address} of {:?} is drained, and gets no requests until it is undrained",
                service.name()
            )
        })
    }
}

/// The part of the plan that reads settings, and so runs on a worker thread. It returns the services that change too.
pub fn plan(
    view: &View,
    schema: &Schema,
    leases: &[Lease],
) -> Result<(Plan, BTreeMap<Service, Effect>), Error> {
    require_feature(view, Feature::Discovery)?;
    let (mut edits, mut conditions) = (HostEdits::default(), vec![SchemaId::of(view).condition()]);
    let (mut effects, mut outcome) = (BTreeMap::<Service, Effect>::new(), Outcome::default());
    let (mut added, mut changed) = (BTreeSet::new(), BTreeSet::new());
    let is_mixed = leases.iter().any(|lease| lease.service != leases[0].service);
    for lease @ Lease { service, address, settings, .. } in leases {
        let stored = lease.stored(view);
        let known = stored.host(*address, Origin::Lease);
        let (body, settings) = match (settings, known) {
            (None, Some(known)) => (known.item.body.clone(), known.meta().settings),
            _ => {
                let text = settings.as_deref().unwrap_or(b"{}");
                let body = schema.read_host(*address, text).map_err(|problems| match leases {
                    [_] => Error::from(problems),
                    _ => Error::invalid(
                        "leases",
                        format!(
                            "{address} of {:?}: {}",
                            service.name(),
                            problems.errors[0].message
                        ),
                    ),
                });
                (body?, settings_hash(text))
            }
        };
        let ttl_ms = lease.granted_ttl(view).as_millis() as u64;
        let meta = HostMeta { ttl_ms, registration: fastrand::u64(..), is_lapsed: false, settings };
        let is_same = |known: HostMeta| (known.ttl_ms, known.is_lapsed) == (ttl_ms, false);
        if !known.is_some_and(|known| known.item.body == body && is_same(known.meta())) {
            edits.mark_changed(service);
            let new =
                || Effect { exists: true, has_hosts: true, is_patch: true, ..Effect::default() };
            effects.entry(service.clone()).or_insert_with(new).names.insert(address.to_string());
            let name = if is_mixed {
                format!("{}/{address}", service.name())
            } else {
                address.to_string()
            };
            if known.is_some() { &mut changed } else { &mut added }.insert(name);
        }
        edits.set_host_quietly(service, *address, Origin::Lease, Some((body, meta)));
        conditions.push(stored.if_host_unchanged(*address, Origin::Lease));
        outcome.revision = outcome.revision.max(stored.revision());
        outcome.warnings.extend(lease.drain_warning(view));
    }
    outcome.changed = !effects.is_empty();
    outcome.summary = Some(match outcome.changed {
        true => summary::of_parts([("Registered", added), ("Changed", changed)]),
        false => "Registered again".to_owned(),
    });
    Ok((
        Plan { txn: Txn { conditions, ops: edits.into_ops(), ..Txn::default() }, outcome },
        effects,
    ))
}

/// Completes the plan.
pub async fn check(
    plan: &mut Plan,
    effects: &BTreeMap<Service, Effect>,
    view: &View,
    endpoints: &Endpoints,
    options: &HostOptions,
) -> Result<(), Error> {
    for (service, effect) in effects {
        guard::check_scope(view, service)?;
        if !options.force {
            plan.txn.conditions.extend(endpoints.guard(view, service, effect).await?);
        }
    }
    plan.outcome.warnings.extend(endpoints.unused(effects.keys()).await?);
    plan.outcome.warnings = bounded(std::mem::take(&mut plan.outcome.warnings));
    Ok(())
}
