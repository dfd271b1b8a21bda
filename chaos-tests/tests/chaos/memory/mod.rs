//! The heaviest legal requests, alone and in seeded mixes, at replicas with default flags. None may pass 2 GiB.

mod requests;

use std::time::Instant;

use futures_util::future::join_all;

use self::requests::{KINDS, Kind, Target};
use crate::lab::{Layout, sandbox};
use crate::run::Run;

const CAP: u64 = 2 << 30;
const MIXES: usize = 3;

in_sandbox!(heavy_requests);

async fn heavy_requests() {
    let mut run =
        Run::start(Layout { checkpoint_bytes: None, large_state: true, ..Layout::THREE }).await;
    requests::prepare(&Target::new(&run.lab[0], run.rng.fork(), true)).await;
    for kind in KINDS {
        round(&mut run, &[kind]).await;
    }
    for _ in 0..MIXES {
        let kinds = run.rng.choose_multiple(KINDS, 4);
        round(&mut run, &kinds).await;
    }
    round(&mut run, &KINDS).await;
    run.finish().await;
}

/// Sends these at once, all to one member.
async fn round(run: &mut Run, kinds: &[Kind]) {
    run.note(format!("{kinds:?}"));
    let (member, began) = (run.pick(&run.lab.all()), Instant::now());
    let target = Target::new(&run.lab[member], run.rng.fork(), kinds.len() == 1);
    join_all(kinds.iter().map(|kind| kind.send(&target))).await;
    run.writes_pass(&run.lab.all()).await;
    let peaks: Vec<_> =
        run.lab.members.iter().map(|member| member.take_peak_memory() >> 20).collect();
    let (seconds, statuses) = (began.elapsed().as_secs(), target.statuses());
    sandbox::report(format!(
        "{kinds:?}: {seconds} s, peaks of {peaks:?} MiB, statuses {statuses:?}"
    ));
    assert!(peaks.iter().all(|peak| *peak < CAP >> 20), "{kinds:?} took {peaks:?} MiB");
}
