//! Runs a test again, as the first process of new network, mount and process namespaces.
//!
//! The kernel takes all three apart when that process ends, however it ends. So no interface, route, firewall rule,
//! mount, loop device or process outlives a test, and the host's own are never touched.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use chancery_chaos_tests::{Process, Scratch};

const FOLDER: &str = "CHANCERY_CHAOS_FOLDER";
const SEED: &str = "CHANCERY_CHAOS_SEED";
/// The file in which the sandboxed test leaves its report for the parent process.
const SUMMARY: &str = "summary";

pub fn is_inside() -> bool {
    std::process::id() == 1 && env::var_os(FOLDER).is_some()
}

/// Where logs, history and data go. Asking outside the sandbox panics, which guards every change to the network.
pub fn folder() -> PathBuf {
    assert!(is_inside(), "a lab can only be built inside the sandbox");
    env::var_os(FOLDER).expect("checked above").into()
}

pub fn seed() -> u64 {
    setting(SEED).unwrap_or(1)
}

pub fn setting(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} should be a number, not {text:?}")))
}

/// `path` is the calling test's, as `module_path!` spells it.
pub fn run(path: &str, body: impl Future<Output = ()>) {
    if is_inside() { run_inside(body) } else { start(path, seed()) }
}

pub fn run_inside(body: impl Future<Output = ()>) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.expect("a runtime").block_on(body);
    fs::write(folder().join("passed"), "").expect("the folder is writable");
}

/// Panics if the test fails, and then keeps its folder.
pub fn start(path: &str, seed: u64) {
    let (_, test) = path.split_once("::").expect("a test lies in a module");
    let scratch = Scratch::new();
    let mut command = Command::new("setpriv");
    command
        .args(["--pdeathsig", "KILL", "unshare", "--net", "--mount", "--pid", "--mount-proc"])
        .args(["--fork", "--kill-child"])
        .arg(env::current_exe().expect("the test executable has a path"))
        .args(["--exact", test, "--ignored", "--nocapture", "--format=terse"])
        .envs([(FOLDER, scratch.path()), ("TMPDIR", scratch.path())])
        .env(SEED, seed.to_string());
    for proxy in ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"] {
        command.env_remove(proxy);
    }
    scratch.write("seed", format!("{test} {seed}\n"));
    let mut process = Process::spawn(&mut command, &scratch.join("test.log"));
    while process.exit_status().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    print!("{}", scratch.read(SUMMARY));
    if !scratch.join("passed").exists() {
        // The faults and the first panic. What follows those is logs, which are shown anyway.
        let log = process.log();
        let ends =
            ["stack backtrace:", "---- end of"].map(|end| log.find(end).unwrap_or(log.len()));
        let (story, folder) = (&log[..ends[0].min(ends[1])], scratch.path().display());
        panic!("{story}\n{test} failed with seed {seed}; logs and history are in {folder}");
    }
}

/// Adds a line to what a passing test prints.
pub fn report(line: impl AsRef<str>) {
    let file = fs::File::options().create(true).append(true).open(folder().join(SUMMARY));
    writeln!(file.expect("the folder is writable"), "{}", line.as_ref()).expect("room for a line");
}

/// Runs a system program to its successful end, and gives what it printed.
pub fn run_tool(program: &str, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    run_with_input(Command::new(program).args(args), "")
}

pub fn run_with_input(command: &mut Command, input: &str) -> String {
    assert!(is_inside(), "{command:?} may only run inside the sandbox");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap_or_else(|error| {
        panic!("cannot start {command:?}: {error}; docs/testing.md lists what must be installed")
    });
    // If it ends without reading, its status says why.
    let _ = child.stdin.take().expect("stdin is piped").write_all(input.as_bytes());
    let output = child.wait_with_output().expect("a child can be waited for");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {errors}\n{input}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn path_str(path: &Path) -> &str {
    path.to_str().expect("the temporary folder's path is text")
}
