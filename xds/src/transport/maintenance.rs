//! Periodic work: updates gRPC health, ages the caches, and ends streams while the replica is out of touch with the
//! leader.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::admission::Dismissal;
use crate::gate::Barrier;
use crate::hub::Hub;
use crate::time::{Micros, SECOND, micros};
use crate::wire::methods::service_names;

const TICK: Duration = Duration::from_millis(250);
const TICKS_PER_GENERATION: u64 = 4;
/// Longer than an election, so that an election moves no proxy.
const OUT_OF_TOUCH_GRACE: Micros = 3 * SECOND;
/// After the grace period each stream is ended this often, so that its proxy finds a current replica if there is one.
const OUT_OF_TOUCH_PERIOD: Micros = 5 * SECOND;
/// That is 1,000 a second. It stretches the period when there are many streams, because without a quorum they all come
/// straight back.
const DISMISSALS_PER_TICK: usize = 250;
/// Bounds on how long a shutdown takes to end all streams.
const MIN_DRAIN: Duration = Duration::from_secs(2);
const MAX_DRAIN: Duration = Duration::from_secs(10);

pub async fn run(hub: Arc<Hub>, barrier: Arc<dyn Barrier>, health: HealthReporter) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let (mut last_in_touch, mut reported) = (hub.clock.now(), None);
    for tick in 0_u64.. {
        ticks.tick().await;
        let now = hub.clock.now();
        if tick % TICKS_PER_GENERATION == 0 {
            hub.caches.age();
        }

        if hub.backlog.deferred.load(Relaxed) > 0 {
            hub.streams.all().iter().for_each(|handle| handle.turns.wake_if_deferred());
        }

        let in_touch = barrier.in_touch();
        if in_touch {
            last_in_touch = now;
        } else if now > last_in_touch + OUT_OF_TOUCH_GRACE {
            let opened_by = now.saturating_sub(OUT_OF_TOUCH_PERIOD);
            let oldest = hub.streams.all().into_iter().filter(|handle| handle.opened <= opened_by);
            let due = oldest.take(DISMISSALS_PER_TICK);
            due.for_each(|handle| handle.dismiss(Dismissal::OutOfTouch));
            hub.reports.lock().dismiss(opened_by, DISMISSALS_PER_TICK);
        }

        let last_shed = hub.last_shed.load(Relaxed);
        let shedding = hub.overloaded.load(Relaxed) || (last_shed > 0 && now < last_shed + SECOND);
        let serving = in_touch && !shedding && !hub.stopping.is_cancelled();
        hub.serving.store(serving, Relaxed);
        if reported.replace(serving) != Some(serving) {
            let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
            for service in service_names().chain([""]) {
                health.set_service_status(service, status).await;
            }
        }
    }
}

/// Ends every stream, slowly enough for the other replicas to admit the proxies.
pub async fn dismiss_all(hub: &Hub) {
    let handles = hub.streams.all();
    let within = |time| handles.len().div_ceil((micros(time) / micros(TICK)) as usize);
    let at_once = DISMISSALS_PER_TICK.clamp(within(MAX_DRAIN), within(MIN_DRAIN));
    for (tick, handles) in handles.chunks(at_once.max(1)).enumerate() {
        if tick > 0 {
            tokio::time::sleep(TICK).await;
        }
        handles.iter().for_each(|handle| handle.dismiss(Dismissal::Stopping));
    }
}
