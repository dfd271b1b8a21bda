//! Faults at random, in rounds. A round has a fresh cluster, and a seed of its own that decides its layout and faults.

use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;

use crate::faults::{clocks, crashes, disks, members, partitions, processes, replies};
use crate::lab::{Layout, sandbox};
use crate::run::Run;

const FAULTS_IN_A_ROUND: usize = 12;

#[test]
#[ignore = "needs root, network tools and half an hour: run scripts/chaos soak"]
fn run() {
    if sandbox::is_inside() {
        return sandbox::run_inside(round());
    }
    let clock = || SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
    let first = sandbox::setting("CHANCERY_CHAOS_SEED").unwrap_or_else(clock);
    let minutes = sandbox::setting("CHANCERY_CHAOS_MINUTES").unwrap_or(30);
    let (began, mut failed) = (Instant::now(), Vec::new());
    for seed in (0..).map(|round| first.wrapping_add(round)) {
        println!("round with seed {seed}, at {} s", began.elapsed().as_secs());
        if std::panic::catch_unwind(|| sandbox::start(concat!(module_path!(), "::run"), seed))
            .is_err()
        {
            failed.push(seed);
        }
        if began.elapsed() >= Duration::from_secs(minutes.saturating_mul(60)) {
            break;
        }
    }
    assert!(
        failed.is_empty(),
        "repeat each of {failed:?} with scripts/chaos soak --minutes 0 --seed N"
    );
}

async fn round() {
    let mut rng = Rng::with_seed(!sandbox::seed());
    let layout = if rng.bool() { Layout::THREE } else { Layout::FIVE }.with_disks().with_clocks();
    let layout = if rng.u8(..3) == 0 { layout.with_tls() } else { layout };
    let layout = if rng.u8(..3) == 0 { layout.far_apart(rng.u32(..=10)) } else { layout };
    sandbox::report(format!("{layout:?}"));
    let (mut run, mut drawn) = (Run::start(layout).await, Vec::new());
    for _ in 0..FAULTS_IN_A_ROUND {
        // However many choices one fault makes, the next is the same.
        run.rng = rng.fork();
        drawn.push(inject_random_fault(&mut run).await);
        run.writes_pass(&run.lab.all()).await;
        run.pause(0..2000).await;
    }
    sandbox::report(drawn.join(" "));
    run.finish().await;
}

async fn inject_random_fault(run: &mut Run) -> &'static str {
    macro_rules! one_of {
        ($($fault:path),+ $(,)?) => {{
            let names = [$(stringify!($fault)),+];
            let name = names[run.rng.usize(..names.len())];
            $(if name == stringify!($fault) {
                Box::pin($fault(run)).await;
                return name.rsplit(':').next().unwrap_or(name);
            })+
            unreachable!("every name is a fault's")
        }};
    }
    one_of![
        processes::kill_leader,
        processes::kill_majority,
        processes::kill_all,
        processes::freeze_leader,
        processes::rolling_restart,
        partitions::isolate_leader,
        partitions::isolate_follower,
        partitions::deafen_leader,
        partitions::mute_leader,
        partitions::cut_one_link,
        partitions::strand_leader,
        partitions::strand_leader_one_way,
        partitions::flap,
        partitions::lose_region,
        partitions::change_address,
        replies::lose_reply_to_client,
        replies::lose_reply_to_follower,
        crashes::interrupt_transfer,
        disks::cut_all_power,
        disks::leader_forgets_an_entry,
        disks::tear_log,
        disks::tear_append,
        disks::fail_sync,
        clocks::jump,
        processes::hang_up,
        disks::corrupt_files,
        disks::fill_one_disk,
        disks::fill_all_disks,
        members::replace_member,
        members::transfer_leadership,
        crash_somewhere,
        crash_somewhere,
        overlapping_faults,
        overlapping_faults,
        overlapping_faults,
        overlapping_faults,
    ]
}

async fn crash_somewhere(run: &mut Run) {
    let point = crashes::CRASH_POINTS[run.rng.usize(..crashes::CRASH_POINTS.len())];
    crashes::crash_at(run, point).await;
}

/// Faults on top of each other, with no wait for recovery: also during a start, an election or a transfer.
async fn overlapping_faults(run: &mut Run) {
    let all = run.lab.all();
    for _ in 0..run.rng.usize(8..20) {
        let (one, action) = (run.pick(&all), run.rng.u8(..7));
        let other = run.pick(&run.lab.except(&[one]));
        let lab = &mut run.lab;
        let done = match action {
            _ if lab[one].is_down() => {
                lab[one].spawn();
                "start"
            }
            _ if lab[one].is_frozen() && action > 1 => {
                lab[one].thaw();
                "thaw"
            }
            0 => {
                lab[one].kill();
                "kill -9"
            }
            1 => {
                lab[one].kill();
                lab[one].disk().lose_power();
                "cut the power of"
            }
            2 => {
                lab[one].freeze();
                "freeze"
            }
            3 => {
                lab.isolate(&[one]);
                "cut off"
            }
            4 => {
                lab.network.cut(&lab.hosts(&[one]), &lab.hosts(&[other]));
                "cut one link from"
            }
            _ => {
                lab.network.heal();
                "heal all links, and spare"
            }
        };
        run.note(format!("overlapping: {done} {}", run.lab[one].name));
        run.pause(0..2000).await;
    }
    run.lab.network.heal();
    for member in all {
        if run.lab[member].is_frozen() {
            run.lab[member].thaw();
        } else if run.lab[member].is_down() {
            run.lab[member].spawn();
        }
        run.lab[member].ready().await;
    }
}
