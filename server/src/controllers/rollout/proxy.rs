//! What the leader remembers of one proxy, and when that amounts to a fault.
//!
//! Only what a replica has witnessed is held against a proxy. One that went with its replica is unknown.

use chancery_api::policy::Span;
use chancery_catalog::rollouts::Cause;
use chancery_xds::{LoadReport, ProxyObservation};

use super::traffic::Tally;

/// How long a proxy that closed its stream has to appear again.
const RETURN_MS: u64 = 5_000;
/// The same while a replica does not answer, since the proxy may have gone there first.
const RETURN_DURING_OUTAGE_MS: u64 = 15_000;
/// How long one whose leaving nobody saw may be on none of the replicas, all of them answering. It outlasts Envoy's
/// longest default backoff.
const LOST_MS: u64 = 60_000;
/// A departure and the last observation come from different surveys, whose times differ by up to this.
const SKEW_MS: u64 = 2_000;

/// What one round of surveys says about all proxies alike.
#[derive(Clone, Copy)]
pub struct Round {
    pub now: u64,
    pub all_answered: bool,
    pub patience: Span,
    pub report_every_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub cause: Cause,
    /// Continues "proxy so-and-so".
    pub what: String,
    pub error: Option<String>,
}

#[derive(Debug, Default)]
pub struct Proxy {
    /// A new leader knows the members of a wave by their keys alone, until it sees them.
    pub id: Option<String>,
    /// The process, when it was last seen.
    pub process: u64,
    pub region: String,
    /// Where it was last seen.
    pub replica: String,
    /// From 1; `None` on the last good version.
    pub wave: Option<usize>,
    /// It was connected when its wave opened, so the wave waits for it.
    pub listed: bool,

    pub seen_at: Option<u64>,
    /// When last seen, it had accepted the version that it gets.
    pub is_synced: bool,
    /// When it was first seen to have accepted the new version.
    pub accepted_at: Option<u64>,
    pending_since: Option<u64>,
    /// Since when it has been absent after closing its stream.
    pub gone_since: Option<u64>,
    has_departed: bool,
    lost_since: Option<u64>,

    /// It has been seen to have a stream for load reports.
    pub reports: bool,
    /// Since when it has had that stream and not used it.
    no_reports_since: Option<u64>,
    pub reported_at: Option<u64>,
    /// Since the latest wave opened; in a wave, only on the new version.
    pub tally: Tally,

    /// The proxy's first fault, which nothing later clears.
    pub fault: Option<Fault>,
}

impl Proxy {
    fn fail(&mut self, cause: Cause, what: impl Into<String>) {
        self.fault.get_or_insert_with(|| Fault { cause, what: what.into(), error: None });
    }

    pub fn seen(
        &mut self,
        observation: ProxyObservation,
        replica: &str,
        departed: bool,
        round: Round,
    ) {
        self.process = observation.process;
        let ProxyObservation { id, region, wave, accepted, rejected, started_afresh, .. } =
            observation;
        (self.id, self.region, self.wave, self.is_synced) = (Some(id), region, wave, accepted);
        replica.clone_into(&mut self.replica);
        self.seen_at = Some(round.now);
        (self.gone_since, self.lost_since) = (None, None);
        if wave.is_none() {
            return;
        }
        self.has_departed |= departed;
        if let Some(error) = rejected {
            let (what, error) =
                ("rejected it".to_owned(), Some(error).filter(|error| !error.is_empty()));
            self.fault.get_or_insert(Fault { cause: Cause::Rejected, what, error });
        }
        // A newcomer starts afresh by nature.
        if started_afresh && (self.listed || self.has_departed) {
            self.fail(Cause::Restarted, "restarted after it was given the version");
        }
        if accepted {
            self.accepted_at.get_or_insert(round.now);
            self.pending_since = None;
        } else if round.now >= *self.pending_since.get_or_insert(round.now) + round.patience.0 {
            self.fail(Cause::Silent, format!("did not answer within {}", round.patience));
        }
    }

    /// `departed` is how long ago a replica last saw it leave. A wave waits for it if `is_awaited`.
    pub fn missed(&mut self, departed: Option<u64>, is_awaited: bool, round: Round) {
        let now = round.now;
        self.is_synced = false;
        let is_recent = |age: u64| self.seen_at.is_none_or(|seen| age <= now - seen + SKEW_MS);
        if self.wave.is_some() && departed.is_some_and(is_recent) {
            self.has_departed = true;
            self.gone_since.get_or_insert(now);
        }
        let has_vanished = match self.gone_since {
            Some(since) => {
                now >= since + if round.all_answered { RETURN_MS } else { RETURN_DURING_OUTAGE_MS }
            }
            None => {
                self.pending_since = None;
                self.lost_since = self.lost_since.or(Some(now)).filter(|_| round.all_answered);
                is_awaited && self.lost_since.is_some_and(|since| now >= since + LOST_MS)
            }
        };
        if has_vanished {
            self.fail(Cause::Vanished, "vanished after it was given the version");
        }
    }

    /// `asked` is the earliest time at which the survey can have been made. Traffic before `from` is left out.
    pub fn reported(&mut self, report: &LoadReport, asked: u64, from: u64) {
        let ended = asked.saturating_sub(report.age_ms);
        let began = ended.saturating_sub(report.traffic.millis);
        (self.reported_at, self.no_reports_since) = (self.reported_at.max(Some(ended)), None);
        // Envoy leaves a new cluster out of the report during which it came, which would look like a collapse.
        let is_settled = self.wave.is_none() || self.accepted_at.is_some_and(|at| at <= began);
        if is_settled && began >= from {
            self.tally.add(&report.traffic);
        }
    }

    /// A proxy that hangs keeps its connections, and only its reports stop.
    pub fn has_report_stream(&mut self, is_open: bool, round: Round) {
        self.reports |= is_open;
        let is_due = is_open && self.accepted_at.is_some();
        self.no_reports_since = self.no_reports_since.or(Some(round.now)).filter(|_| is_due);
        let limit = Span(round.patience.0 + 2 * round.report_every_ms);
        if self.no_reports_since.is_some_and(|since| round.now >= since + limit.0) {
            let what = format!("took the version and then sent no load report for {limit}");
            self.fail(Cause::Silent, what);
        }
    }

    pub fn describe(&self) -> String {
        self.id.as_ref().map_or("a proxy".to_owned(), |id| format!("proxy {id:?}"))
    }
}
