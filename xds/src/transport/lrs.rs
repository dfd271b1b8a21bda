//! Drives one stream of the load reporting service (LRS).
//!
//! It may share its connection with the proxy's discovery stream, so ending it never closes the connection.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use tokio::time::sleep_until;
use tonic::Status;

use super::context::Server;
use super::framing::Framer;
use super::grpc::{accept, refuse, trailers};
use crate::admission::{Dismissal, Refusal};
use crate::hub::{Connection, Hub, LoadReport, Reporter, Source};
use crate::process;
use crate::stream::{StreamError, parse_node};
use crate::time::{MILLISECOND, Micros};
use crate::wire::load::{LoadStatsResponse, read_load};
use crate::wire::response::{self, ProtoDuration};

/// LRS cannot say "do not report", so a proxy is asked for no clusters at this interval.
const QUIET_SECONDS: u64 = 24 * 3600;

pub async fn serve(
    server: &Server,
    client: &Connection,
    body: RecvStream,
    mut respond: SendResponse<Bytes>,
) {
    let hub = &*server.hub;
    let open_before = hub.load_streams.fetch_add(1, Relaxed);
    let mut call = Call { hub, client, framer: Framer::default(), reporter: None, period_began: 0 };
    let admitted = tokio::select! {
        admitted = admit(hub, open_before) => admitted,
        _ = poll_fn(|task| respond.poll_reset(task)) => return,
    };
    if let Err(refusal) = admitted {
        return refuse(&mut respond, refusal);
    }
    let Some(mut send) = accept(&mut respond) else { return };
    if let Err(status) = call.run(server, body, &mut send).await {
        let _ = send.send_trailers(trailers(&status));
    }
}

/// Applies the limits of discovery streams with separate counts, so that LRS streams never crowd those out.
async fn admit(hub: &Hub, open_before: usize) -> Result<(), Refusal> {
    if open_before >= hub.options.max_streams {
        return Err(Refusal::Full);
    }
    let start = hub.load_limiter.lock().reserve(hub.clock.now(), hub.overloaded.load(Relaxed));
    sleep_until(hub.clock.instant(start.ok_or(Refusal::Queue)?)).await;
    Ok(())
}

/// Dropping it takes the stream off `load_streams`.
struct Call<'a> {
    hub: &'a Hub,
    client: &'a Connection,
    framer: Framer,
    reporter: Option<(u64, Arc<Reporter>)>,
    /// When the period of the next report began.
    period_began: Micros,
}

impl Call<'_> {
    /// Returns `Ok` if the client is gone.
    async fn run(
        &mut self,
        server: &Server,
        mut body: RecvStream,
        send: &mut SendStream<Bytes>,
    ) -> Result<(), Status> {
        let (hub, mut told) = (self.hub, None);
        loop {
            let now = hub.clock.now();
            let reporter = self.reporter.clone().map(|(_, reporter)| reporter);
            let schedule = reporter.as_ref().and_then(|reporter| reporter.schedule(now));
            if let Some(reporter) = &reporter {
                if reporter.dismissed.load(Relaxed) {
                    return Err(Status::unavailable("these reports belong on another replica"));
                }
                let seconds = schedule.map_or(QUIET_SECONDS, |schedule| schedule.every_seconds);
                if told.replace(seconds) != Some(seconds) {
                    let interval = Some(ProtoDuration { seconds, nanos: 0 });
                    let message =
                        LoadStatsResponse { interval, send_all_clusters: schedule.is_some() };
                    self.period_began = now;
                    if send.send_data(response::frame(&message), false).is_err() {
                        return Ok(());
                    }
                }
            }
            let overdue = self.framer.deadline(&server.port, reporter.is_none(), now, "report")?;
            let wake_at = overdue.into_iter().chain(schedule.map(|schedule| schedule.until)).min();
            let alarm =
                async { Box::pin(sleep_until(hub.clock.instant(wake_at?))).map(Some).await };
            let rescheduled = async { reporter.as_ref()?.changed.notified().map(Some).await };
            let chunk = tokio::select! {
                chunk = body.data() => chunk,
                Some(()) = alarm => continue,
                Some(()) = rescheduled => continue,
                () = hub.stopping.cancelled() => {
                    return Err(Status::unavailable(Dismissal::Stopping.to_string()));
                }
            };
            let Ok(chunk) = chunk.ok_or(Status::ok(""))? else { return Ok(()) };
            let _ = body.flow_control().release_capacity(chunk.len());
            let mut framer = std::mem::take(&mut self.framer);
            let fed = framer.feed(&chunk, &hub.buffered, |message| self.take(message));
            self.framer = framer;
            fed?;
            tokio::task::consume_budget().await;
        }
    }

    fn take(&mut self, message: &[u8]) -> Result<(), Status> {
        let (hub, now) = (self.hub, self.hub.clock.now());
        let (node, mut traffic) = read_load(message).map_err(StreamError::from)?;
        let reporter = match &self.reporter {
            Some((_, reporter)) => reporter.clone(),
            None => {
                let node = parse_node(node)?;
                let source = Source {
                    process: process::of_connection(&node.id, self.client.random_id),
                    host: process::of_host(&node.id, self.client.address.ip()),
                };
                Arc::new(Reporter::new(node, source, now))
            }
        };
        let target = hub.world().target(&reporter.node);
        hub.check_access(self.client.identity.as_deref(), &reporter.node, target.as_ref())?;
        if self.reporter.is_none() {
            self.reporter = Some((hub.reports.lock().add(&reporter), reporter));
            return Ok(());
        }
        let waited = now - std::mem::replace(&mut self.period_began, now);
        if traffic.millis == 0 {
            traffic.millis = waited / MILLISECOND;
        }
        if let Some(target) = target.filter(|_| reporter.schedule(now).is_some()) {
            hub.metrics.load_reports.inc();
            let (id, process) = (reporter.node.id.clone(), reporter.source.process);
            let report = LoadReport { id, process, age_ms: 0, traffic };
            hub.reports.lock().record(target.snapshot.name.clone(), report, now);
        }
        Ok(())
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let Some((id, reporter)) = &self.reporter {
            self.hub.reports.lock().remove(*id, &reporter.node);
        }
        self.framer.release(&self.hub.buffered);
        self.hub.load_streams.fetch_sub(1, Relaxed);
    }
}
