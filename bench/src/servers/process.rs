//! A server process that the benchmark owns, and what `/proc` says of it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

/// The unit of `/proc/PID/stat`, on every architecture that Linux's common distributions run on.
const TICK: Duration = Duration::from_millis(10);
const START_LIMIT: Duration = Duration::from_secs(60);
const LOG: &str = "log";

/// Killed when dropped. It runs in a temporary directory of its own, which holds its data and its log.
pub struct Process {
    child: Child,
    command: Command,
    directory: TempDir,
}

impl Process {
    /// The process gets an empty environment, so that it runs with its default settings.
    pub fn spawn(template: &Command) -> Result<Process> {
        let directory = TempDir::with_prefix("chancery-bench-")?;
        let log = File::create(directory.path().join(LOG))?;
        let mut command = Command::new(template.get_program());
        command.args(template.get_args()).env_clear().current_dir(&directory);
        let child = command.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn();
        let child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        Ok(Process { child, command, directory })
    }

    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        self.child = self.command.spawn()?;
        Ok(())
    }

    /// The size of each file of a replica's Raft log.
    pub fn log_files(&self) -> Result<HashMap<OsString, u64>> {
        let files = fs::read_dir(self.directory.path().join("data/log"))?.flatten();
        // A file may be purged at any moment.
        Ok(files.filter_map(|file| Some((file.file_name(), file.metadata().ok()?.len()))).collect())
    }

    /// Polls until `is_ready`, and fails with the end of the log if the process exits or takes too long.
    pub async fn started(&mut self, is_ready: impl AsyncFn() -> bool) -> Result<()> {
        let deadline = Instant::now() + START_LIMIT;
        while !is_ready().await {
            if self.child.try_wait()?.is_some() || Instant::now() > deadline {
                let log = fs::read_to_string(self.directory.path().join(LOG))?;
                let lines: Vec<_> = log.lines().collect();
                let end = lines[lines.len().saturating_sub(10)..].join("\n");
                bail!("a server did not become ready; its log ends:\n{end}");
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn rss_kib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        Ok(line.context("the server has exited")?.trim_end_matches("kB").trim().parse()?)
    }

    pub fn cpu(&self) -> Result<CpuMeter> {
        CpuMeter::start(self.child.id())
    }

    /// Waits until the process uses under a fifth of a core, so that what a push caused (ACKs, garbage) is counted.
    pub async fn settle(&self) -> Result<()> {
        const WINDOW: Duration = Duration::from_millis(30);
        const MAX_WINDOWS: u32 = 500;
        for _ in 0..MAX_WINDOWS {
            let meter = self.cpu()?;
            tokio::time::sleep(WINDOW).await;
            if meter.used()? < WINDOW / 5 {
                break;
            }
        }
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A process's user and system time since the meter was started.
pub struct CpuMeter {
    pid: u32,
    ticks: u32,
    nanos_by_thread: HashMap<OsString, u64>,
}

impl CpuMeter {
    pub fn start(pid: u32) -> Result<CpuMeter> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let (_, after_name) = stat.rsplit_once(')').context("unexpected /proc/PID/stat")?;
        let times = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
        let mut nanos_by_thread = HashMap::new();
        for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
            let thread = thread?;
            // A thread may exit at any moment.
            let schedstat = fs::read_to_string(thread.path().join("schedstat")).unwrap_or_default();
            if let Some(nanos) = schedstat.split_whitespace().next() {
                nanos_by_thread.insert(thread.file_name(), nanos.parse()?);
            }
        }
        Ok(CpuMeter { pid, ticks: times.sum::<Result<_, _>>()?, nanos_by_thread })
    }

    pub fn used(&self) -> Result<Duration> {
        let now = CpuMeter::start(self.pid)?;
        let by_thread = now.nanos_by_thread.iter().map(|(thread, nanos)| {
            nanos.saturating_sub(self.nanos_by_thread.get(thread).copied().unwrap_or(0))
        });
        // The scheduler's figures are exact but vanish with their thread. The process's ticks, less their
        // rounding, are a floor that includes such threads.
        let floor = TICK * now.ticks.saturating_sub(self.ticks + 2);
        Ok(Duration::from_nanos(by_thread.sum()).max(floor))
    }
}

/// A free loopback address, below the ports that the kernel gives to outgoing connections.
pub fn free_address() -> Result<SocketAddr> {
    const PORTS: u16 = 10_000;
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let offset = std::process::id().wrapping_mul(251) as u16;
    for _ in 0..PORTS {
        let port = 20_000 + NEXT.fetch_add(1, Ordering::Relaxed).wrapping_add(offset) % PORTS;
        if let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
            return Ok(listener.local_addr()?);
        }
    }
    bail!("no free port")
}
