//! Joining a cluster that exists.
//!
//! A joining member's id follows from its folder's random id. So a wiped folder can never have an old id, and asking
//! again after a crash or a lost reply finds the seat that the first request made.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};

use super::{Member, reconfigure::denied, refusal};
use crate::{
    ChangeError,
    disk::folder::id_of,
    format::{self as pb, Call, Order, Reason, Refusal, Reply, Standing},
    peer::{CallError, Lane},
};

const ROUND_PAUSE: Duration = Duration::from_millis(250);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

impl Member {
    /// Asks until it is admitted or denied.
    pub(super) async fn join(&self) -> Result<pb::Charter, String> {
        let (through, within) = (self.join_seats(), 2 * self.config.write_deadline);
        let own = pb::Seat { instance: self.folder.identity.instance.clone(), ..self.own_seat() };
        let mut reported: Option<Instant> = None;
        loop {
            let mut replies = FuturesUnordered::new();
            for seat in &through {
                replies.push(self.peers.call(seat, Lane::Control, Call::Join(own.clone()), within));
            }
            let mut errors = Vec::new();
            while let Some(reply) = replies.next().await {
                match reply {
                    Ok(Reply::Greeting(pb::Greeting { charter: Some(it), .. })) => return Ok(it),
                    Ok(_) => errors.push(CallError::unexpected().to_string()),
                    Err(CallError::Refused(Reason::Denied | Reason::NewerFormat, why)) => {
                        return Err(format!(
                            "cannot join with the data folder {:?}: {why}",
                            self.folder.path
                        ));
                    }
                    Err(error) => errors.push(error.to_string()),
                }
            }
            if reported.is_none_or(|when| when.elapsed() >= REPORT_INTERVAL) {
                reported = Some(Instant::now());
                tracing::warn!(
                    ?errors,
                    "cannot join yet: --join must name a member that reaches a majority"
                );
            }
            tokio::time::sleep(ROUND_PAUSE).await;
        }
    }

    pub(super) async fn answer_join(
        self: &Arc<Member>,
        seat: pb::Seat,
    ) -> Result<pb::Greeting, Refusal> {
        let not_yet = || refusal(Reason::NoCluster, "it has not joined a cluster itself");
        let charter = Some(self.peers.charter.get().ok_or_else(not_yet)?.clone());
        if seat.instance.is_empty() || seat.id != id_of(&seat.instance) {
            return Err(denied("the id that it asks for is not its folder's"));
        }
        match self.order(Order::Seat(seat)).await {
            Ok(_) => Ok(pb::Greeting {
                standing: Standing::Admitted.into(),
                charter,
                ..Default::default()
            }),
            Err(ChangeError::Refused(why)) => Err(denied(why)),
            Err(error) => Err(refusal(Reason::NotLeader, error)),
        }
    }

    /// A used folder restarts, whatever `--join` says. But if that names another cluster, the operator expects this
    /// member to serve that one's data. The addresses through which it did join may have passed to anyone since.
    pub(super) async fn check_join_addresses(self: Arc<Member>) -> Result<(), String> {
        let (identity, seats) = (&self.folder.identity, self.join_seats());
        if identity.charter.is_none() || identity.joined_through == self.config.join {
            return Ok(());
        }
        while !seats.is_empty() {
            let mut strangers = Vec::new();
            for answer in join_all(seats.iter().map(|seat| self.probe(seat))).await {
                match answer {
                    Err(CallError::Refused(Reason::OtherCluster, why)) => strangers.push(why),
                    Err(CallError::Refused(Reason::OtherMember | Reason::Removed, _)) => {
                        return Ok(());
                    }
                    _ => {}
                }
            }
            if !strangers.is_empty() {
                return Err(format!(
                    "the data folder {:?} belongs to cluster {}, but --join names another ({}): to join that one, \
                     remove this member there if it is listed, then start it with --join and another, empty \
                     --data-dir. Keep this folder while its cluster may need it",
                    self.folder.path,
                    self.peers.cluster(),
                    strangers.join("; ")
                ));
            }
            tokio::time::sleep(4 * ROUND_PAUSE).await;
        }
        Ok(())
    }
}
