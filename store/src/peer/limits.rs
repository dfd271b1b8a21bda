//! The limits that both ends of a connection use.

use std::time::Duration;

use crate::MAX_TXN_BYTES;

pub const MAX_MESSAGE_BYTES: usize = MAX_TXN_BYTES + (1 << 20);
/// Large enough to fill a long link: at a round trip of 150 ms it allows about 100 MB/s.
pub const WINDOW_BYTES: u32 = 16 << 20;
pub const PING_INTERVAL: Duration = Duration::from_secs(2);
pub const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// The extra time that moving and storing so many bytes may take: a second for every MiB.
pub fn transfer_time(bytes: u64) -> Duration {
    Duration::from_millis(bytes / 1024)
}
