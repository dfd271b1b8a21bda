//! The task that gives streams their turns. Partial pushes go to all streams at once, as soon as the previous fan-out
//! is over. Full pushes go as `FullLane` decides.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::admission::{FullLane, Lane};
use crate::hub::Hub;
use crate::time::{Micros, SECOND};

/// A fan-out that takes longer than this marks the replica as overloaded, and the next one no longer waits for it.
const SLOW_FAN_OUT: Micros = 2 * SECOND;

pub async fn run(hub: Arc<Hub>) {
    let mut full = FullLane::new(&hub.options);
    let mut fan_out_started = 0;
    loop {
        let now = hub.clock.now();
        // A fan-out waits for the previous one, so that no stream gets two turns before another has had one.
        let busy = hub.backlog.of(Lane::Partial) > 0;
        let slow = busy && now >= fan_out_started + SLOW_FAN_OUT;
        hub.overloaded.store(slow || (busy && hub.overloaded.load(Relaxed)), Relaxed);
        let changes = hub.take_changes(!busy || slow);
        if changes.everyone.is_some() || !changes.partial.is_empty() {
            fan_out_started = now;
            hub.streams.fan_out(&changes, &hub.backlog);
        }

        changes
            .full
            .into_iter()
            .for_each(|(snapshot, (at, commits))| full.note(snapshot, at, commits));
        let busy = hub.backlog.of(Lane::Partial) > 0;
        let is_crowded = busy || hub.backlog.deferred.load(Relaxed) > hub.options.push_concurrency;
        let capacity = if is_crowded {
            0
        } else {
            hub.options.push_concurrency.saturating_sub(hub.backlog.of(Lane::Full))
        };
        let grants = full.poll(now, capacity, |snapshot| hub.streams.named(snapshot));
        grants.merged.iter().for_each(|commits| hub.metrics.batch_size.observe(*commits as f64));
        hub.full_queued.store(grants.queued, Relaxed);
        grants
            .granted
            .into_iter()
            .for_each(|(handle, committed)| handle.turns.give(Lane::Full, committed, &hub.backlog));

        let next = grants
            .next_poll
            .into_iter()
            .chain(busy.then_some(fan_out_started + SLOW_FAN_OUT))
            .min();
        match next {
            Some(at) => drop(
                tokio::time::timeout_at(hub.clock.instant(at), hub.backlog.work.notified()).await,
            ),
            None => hub.backlog.work.notified().await,
        }
    }
}
