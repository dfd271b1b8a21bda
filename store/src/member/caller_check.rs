//! Keeping a process that runs from a copy of a member's data folder from taking the member's place.

use std::{sync::Arc, time::Duration};

use super::{Member, failure, refusal};
use crate::{
    format::{self as pb, Call, Reason, Refusal, Reply},
    peer::Lane,
};

const DEADLINE: Duration = Duration::from_millis(750);

impl Member {
    /// A new process is taken for the member unless an older one still answers at the member's address.
    pub(super) async fn check_process(
        self: &Arc<Member>,
        id: u64,
        addr: &str,
        caller: pb::Process,
    ) -> Result<(), Refusal> {
        let state = self.machine.state();
        let Some(seat) = state.membership.seat(id) else { return Ok(()) };
        if !self.peers.book.lock().is_in_doubt(seat, caller.id, addr) {
            self.peers.book.lock().note_process(id, caller.id);
            return Ok(());
        }
        let (member, seat) = (self.clone(), seat.clone());
        // In a task of its own, so that the answer counts even if the caller does not wait for it.
        let check = tokio::spawn(async move {
            let answer =
                member.peers.call(&seat, Lane::Control, Call::Identify(pb::Empty {}), DEADLINE);
            match answer.await {
                Ok(Reply::Process(it)) if it.id != caller.id && it.uptime_ms > caller.uptime_ms => {
                    let detail =
                        format!("member {:?} is running already, at {}", seat.name, seat.addr);
                    Err(refusal(Reason::Duplicate, detail))
                }
                _ => {
                    member.peers.book.lock().note_process(id, caller.id);
                    Ok(())
                }
            }
        });
        check.await.map_err(failure)?
    }
}
