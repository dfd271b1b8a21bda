//! Leases: hosts that stay in a service for as long as they are renewed.
//!
//! Registering one is a write. Renewing it is a call to the leader, which holds the deadlines in memory.

mod deadlines;
mod keeper;
mod metrics;
mod register;
mod sweep;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use chancery_store::{Txn, View};

use self::keeper::{Keeper, Renewals};
use self::metrics::Metrics;
pub use self::register::Lease;
use crate::endpoints::{Endpoints, HostOptions};
use crate::model::event::{Action, Event};
use crate::model::hosts::{HostEdits, Origin, Stored};
use crate::model::{Caller, Error, Outcome, Service, Subject};
use crate::transaction::{Lane, Plan, Write};

/// The most leases in one request.
pub const MAX_BATCH: usize = 10_000;

/// The outcome of a request for leases.
pub struct Granted {
    pub outcome: Outcome,
    /// How many of them took a write. The others were renewed.
    pub registered: usize,
}

pub struct Leases {
    pub(crate) endpoints: Endpoints,
}

/// A limited token's prefixes cover the names of its snapshots, and for single hosts those of shared services.
pub fn check_access(caller: &Caller, service: &Service) -> Result<(), Error> {
    let name = service.snapshot().unwrap_or(service.name());
    if caller.scope().covers(name) {
        return Ok(());
    }
    let (token, limits) = (caller.name().unwrap_or_default(), caller.limits());
    Err(Error::Forbidden(format!("the token {token:?} {limits}, which does not cover {name:?}")))
}

impl Leases {
    /// Does the leader's part whenever this replica leads. It never ends.
    pub fn keep(&self, registry: &prometheus::Registry) -> impl Future<Output = ()> + use<> {
        let metrics =
            Metrics::register(registry).expect("the names are constants, and are registered once");
        Keeper::run(self.endpoints.runner.clone(), metrics)
    }

    /// Renews the leases that are stored as they are asked for, and registers the others in one transaction. `request`
    /// is the body that they came in. A lapsed lease is preferred again a moment later, or with `at_once` by this write.
    pub async fn grant(
        &self,
        mut leases: Vec<Lease>,
        request: &Bytes,
        options: &HostOptions,
        at_once: bool,
    ) -> Result<Granted, Error> {
        let (runner, conditions) = (&*self.endpoints.runner, &options.conditions);
        check_request(&leases, options)?;
        let mut outcome = Outcome::default();
        if conditions.is_unconditional() && !options.dry_run {
            let view = runner.store.view();
            let (mut renewed, mut renewals) = (Vec::new(), Vec::new());
            for lease in std::mem::take(&mut leases) {
                match lease.unchanged(&view).filter(|meta| !(at_once && meta.is_lapsed)) {
                    Some(meta) => {
                        renewals.push((lease.service.clone(), lease.address, meta.registration));
                        renewed.push(lease);
                    }
                    None => leases.push(lease),
                }
            }
            if let [lease] = &renewed[..] {
                outcome.revision = lease.stored(&view).revision();
                outcome.warnings.extend(lease.drain_warning(&view));
            } else {
                outcome.revision = view.revision;
            }
            drop(view);
            if !renewed.is_empty() {
                let refused = keeper::renew(runner, &Renewals(renewals)).await?;
                leases.extend(refused.into_iter().filter_map(|at| renewed.get(at).cloned()));
            }
        }
        let registered = leases.len();
        if registered > 0 {
            outcome = self.register(leases.into(), request, options).await?;
        }
        Ok(Granted { outcome, registered })
    }

    async fn register(
        &self,
        leases: Arc<[Lease]>,
        request: &Bytes,
        options: &HostOptions,
    ) -> Result<Outcome, Error> {
        let (runner, conditions, first) =
            (&*self.endpoints.runner, &options.conditions, &leases[0]);
        let event = match leases.iter().all(|lease| lease.service == first.service) {
            true => first.service.event(Action::EndpointsRegister),
            false => Event::named(Action::EndpointsRegister, None),
        };
        // Hosts that register one by one do not conflict, so they share no queue.
        let subject = if leases.len() == 1 {
            Subject::host(first.service.subject(), first.address)
        } else {
            Subject::Leases
        };
        let operation = ("register", leases.iter().map(|lease| lease.ttl).collect::<Vec<_>>());
        let write = Write::begin(runner, subject, event, conditions, operation, request).await?;
        let plan = |view: Arc<View>| {
            let (schemas, at, leases) = (runner.schemas.clone(), view.clone(), leases.clone());
            async move {
                let stored = first.stored(&view);
                let preconditions = stored.check(conditions)?;
                let read = move || register::plan(&at, &schemas.get(&at), &leases);
                let (mut plan, effects) = runner.workers.run(Lane::Endpoints, read).await??;
                register::check(&mut plan, &effects, &view, &self.endpoints, options).await?;
                plan.txn.conditions.extend(preconditions);
                plan.txn.time_ms = runner.now_ms();
                Ok(plan)
            }
        };
        write.commit_unless(options.dry_run, plan).await
    }

    /// Ends a host's lease. If it has none, it is removed as by a patch, unless that is `only_lease`.
    pub async fn withdraw(
        &self,
        service: &Service,
        address: SocketAddr,
        options: &HostOptions,
        only_lease: bool,
    ) -> Result<Outcome, Error> {
        let (runner, conditions) = (&*self.endpoints.runner, &options.conditions);
        service.check_writable()?;
        check_access(&conditions.caller, service)?;
        let may_patch = service.snapshot().is_some() || !conditions.caller.scope().is_limited();
        let (subject, event) =
            (Subject::host(service.subject(), address), service.event(Action::EndpointsWithdraw));
        let write = Write::begin(
            runner,
            subject,
            event,
            conditions,
            ("withdraw", only_lease),
            &Bytes::new(),
        )
        .await?;
        let plan = |view: Arc<View>| async move {
            let stored = Stored::new(&view, service.scope(), service.name());
            let changed = stored.host(address, Origin::Lease).is_some();
            let mut others = stored.hosts_at(address).filter(|host| host.origin != Origin::Lease);
            let stays = others.next().is_some()
                || stored.written_hosts().any(|host| host.address() == Some(address));
            if stays && !changed && !only_lease {
                if !may_patch {
                    return Err(Error::Forbidden(format!(
                        "{address} has no lease, and a limited token ends only those"
                    )));
                }
                let patch = serde_json::json!({"remove": [address]}).to_string();
                return self
                    .endpoints
                    .plan_patch(view.clone(), service, patch.into(), options)
                    .await;
            }
            let preconditions = stored.check(conditions)?;
            let mut txn = Txn { time_ms: runner.now_ms(), ..Txn::default() };
            txn.conditions.push(stored.if_host_unchanged(address, Origin::Lease));
            txn.conditions.extend(preconditions);
            if changed {
                let mut edits = HostEdits::default();
                edits.set_host(service, address, Origin::Lease, None);
                txn.ops = edits.into_ops();
            }
            let warnings = Vec::from_iter(stays.then(|| {
                format!("{address} stays in the service, because another origin has it too")
            }));
            let (revision, summary) = (stored.revision(), Some(format!("Removed {address}")));
            Ok(Plan {
                txn,
                outcome: Outcome { revision, changed, warnings, summary, ..Outcome::default() },
            })
        };
        write.commit_unless(options.dry_run, plan).await
    }
}

fn check_request(leases: &[Lease], options: &HostOptions) -> Result<(), Error> {
    if !(1..=MAX_BATCH).contains(&leases.len()) {
        return Err(Error::invalid(
            "leases",
            format!("must have 1 to {MAX_BATCH} hosts, and has {}", leases.len()),
        ));
    }
    if leases.len() > 1 && options.conditions.names_a_tag() {
        return Err(Error::invalid("If-Match", "cannot be used for several leases"));
    }
    let mut seen = HashSet::with_capacity(leases.len());
    for Lease { service, address, .. } in leases {
        service.check_writable()?;
        check_access(&options.conditions.caller, service)?;
        if !seen.insert((service, address)) {
            return Err(Error::invalid(
                "leases",
                format!("names {address} of {:?} twice", service.name()),
            ));
        }
    }
    Ok(())
}
