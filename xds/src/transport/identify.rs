//! Works out which process a stream belongs to, and whether that was in a wave before it reconnected.

use std::sync::atomic::Ordering::Relaxed;

use crate::hub::{Hub, StreamHandle};
use crate::process;
use crate::stream::Stream;
use crate::version::Version;
use crate::wire::{Node, Request};

/// Sets the stream's process key. Returns whether the stream has set its connection's `is_taken`, which it must clear
/// when it ends.
pub fn assign_process_key(handle: &StreamHandle, stream: &Stream, node: &Node) -> bool {
    // gRPC opens a stream for each target that a process dials.
    let is_grpc = node.is_grpc();
    let takes =
        stream.is_aggregated() && !is_grpc && !handle.connection.is_taken.swap(true, Relaxed);
    let key = match stream.is_aggregated() {
        true if takes || is_grpc => process::of_connection(&node.id, handle.connection.random_id),
        true => process::of_connection(&node.id, handle.random_id),
        false => process::of_host(&node.id, handle.connection.address.ip()),
    };
    handle.process.store(key, Relaxed);
    takes
}

/// Whether the request is the stream's first to report a version that only a wave was given. That keeps a process in
/// its wave although the new connection has given it a new key.
pub fn resumes_wave(hub: &Hub, handle: &StreamHandle, stream: &Stream, message: &[u8]) -> bool {
    let is_open = stream.resumed && handle.resumed_wave.load(Relaxed) == 0;
    let Some(node) = stream.node().filter(|_| is_open) else { return false };
    let world = hub.world();
    let waves = world.wave_revisions(node);
    if waves.is_empty() {
        return false;
    }
    let Ok(request) = Request::parse(stream.mode, message) else { return false };
    let each = request.initial_versions().flatten().map(|(_, version)| version);
    let versions = each.chain([request.version]).filter_map(Version::parse);
    let ours = versions.filter(|version| version.position.epoch == world.epoch);
    let wave = ours.map(|version| version.position.revision).find(|at| waves.contains(at));
    wave.inspect(|revision| handle.resumed_wave.store(*revision, Relaxed)).is_some()
}
