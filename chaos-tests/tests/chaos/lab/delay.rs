//! A delay line: IP packets that are routed into a tun device come out of it again later, in order.
//!
//! It stands in for netem, which not every kernel has.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

pub const DEVICE: &str = "wan";
/// Beyond this many on their way, the device's own queue fills and drops, as a router's would.
const IN_FLIGHT: usize = 20_000;

pub struct Delay(Arc<AtomicU64>);

impl Delay {
    /// Its threads end with the sandbox.
    pub fn start(one_way: Duration) -> Delay {
        let device = tun_rs::DeviceBuilder::new().name(DEVICE).build_sync();
        let device = Arc::new(device.expect("a tun device can be made"));
        let (line, due) = mpsc::sync_channel(IN_FLIGHT);
        let (entrance, packets) = (device.clone(), Arc::<AtomicU64>::default());
        thread::spawn(move || {
            let mut buffer = [0; 2048];
            while let Ok(length) = entrance.recv(&mut buffer)
                && line.send((Instant::now() + one_way, buffer[..length].to_vec())).is_ok()
            {
            }
        });
        let counter = packets.clone();
        thread::spawn(move || {
            for (at, packet) in due {
                thread::sleep(at.saturating_duration_since(Instant::now()));
                counter.fetch_add(device.send(&packet).is_ok().into(), Ordering::Relaxed);
            }
        });
        Delay(packets)
    }

    pub fn packets(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
