//! Works out which process a stream belongs to, and whether that was in a wave before it reconnected.

use std::sync::atomic::Ordering::Relaxed;

use crate::hub::{Hub, Link};
use crate::process;
use crate::stream::Stream;
use crate::version::Version;
use crate::wire::{Node, Request};

/// Gives the link its key. Returns whether the stream has taken its connection, which it must give back when it ends.
pub fn assign(link: &Link, stream: &Stream, node: &Node) -> bool {
    // gRPC opens a stream for each target that a process dials.
    let is_grpc = node.user_agent_name.to_ascii_lowercase().contains("grpc");
    let takes = stream.is_aggregated() && !is_grpc && !link.line.is_taken.swap(true, Relaxed);
    let key = match stream.is_aggregated() {
        true if takes || is_grpc => process::of_connection(&node.id, link.line.mark),
        true => process::of_connection(&node.id, link.mark),
        false => process::of_host(&node.id, link.address.ip()),
    };
    link.process.store(key, Relaxed);
    takes
}

/// Whether the request is the stream's first to claim a version that only a wave was given. That keeps a process in
/// its wave although a new connection has given it a new key.
pub fn shows_wave(hub: &Hub, link: &Link, stream: &Stream, message: &[u8]) -> bool {
    let is_open = stream.is_resumed() && link.claimed.load(Relaxed) == 0;
    let Some(node) = stream.node().filter(|_| is_open) else { return false };
    let world = hub.world();
    let waves = world.wave_revisions(node);
    let request = (!waves.is_empty()).then(|| Request::parse(stream.mode(), message).ok());
    let Some(request) = request.flatten() else { return false };
    let each = request.claims().flatten().map(|(_, version)| version);
    let claims = each.chain([request.version]).filter_map(Version::parse).map(|it| it.position);
    let mut revisions = claims.filter(|it| it.epoch == world.epoch).map(|it| it.revision);
    revisions.find(|it| waves.contains(it)).inspect(|it| link.claimed.store(*it, Relaxed)).is_some()
}
