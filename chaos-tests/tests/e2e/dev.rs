//! `chancery dev`, driven only by what it prints.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chancery_chaos_tests::{Cli, Process, Release, Scratch, eventually, programs};

struct Dev {
    process: Process,
    tour: String,
}

impl Dev {
    /// Its PATH is `scratch/bin`, and its temporary directory lies in `scratch/it's here`.
    async fn start(scratch: &Scratch, flags: &[&str]) -> Dev {
        let (log, temporary) = (scratch.write("dev.log", ""), scratch.join("it's here"));
        std::fs::create_dir_all(&temporary).unwrap();
        let mut command = programs::chancery_command();
        command.args(["dev", "--base-port", "0"]).args(flags).current_dir(scratch.path());
        command.env("PATH", scratch.join("bin")).env("TMPDIR", temporary);
        // A real replica's settings, which the children must not see.
        command
            .env("CHANCERY_CONFIG", scratch.join("absent.yaml"))
            .env("CHANCERY_DATA_DIR", scratch.join("real"));
        let mut process = Process::spawn(&mut command, &log);
        let tour = eventually("dev has started", async || {
            process.assert_running();
            Some(process.log()).filter(|log| log.contains("Ctrl-C"))
        })
        .await;
        Dev { process, tour }
    }

    fn replicas(&self) -> Vec<Vec<&str>> {
        let table =
            self.tour.lines().skip_while(|line| !line.starts_with("REPLICA")).skip(1).take(3);
        table.map(|line| line.split_whitespace().collect()).collect()
    }

    fn commands(&self) -> Vec<&str> {
        self.tour
            .lines()
            .skip_while(|line| !line.starts_with("REPLICA"))
            .filter_map(|line| line.strip_prefix("  "))
            .collect()
    }

    fn directory(&self) -> PathBuf {
        self.tour
            .lines()
            .find(|line| line.starts_with("Data and logs"))
            .unwrap()
            .split_once(": ")
            .unwrap()
            .1
            .into()
    }

    fn cli(&self, args: &[&str]) -> Cli {
        Cli::new(args).args(["--server", self.replicas()[0][2]])
    }

    async fn end(mut self, signal: &str, children: usize) {
        let family = descendants(self.process.id());
        assert_eq!(family.len(), children, "{family:?}");
        self.process.signal(signal);
        assert_eq!(self.process.wait().await.success(), signal != "KILL");
        let alive = || family.iter().filter(|pid| is_alive(**pid)).collect::<Vec<_>>();
        if signal == "KILL" {
            eventually("its children are gone", async || alive().is_empty()).await;
        }
        assert!(alive().is_empty(), "left behind: {:?}", alive());
    }
}

/// The state and the parent of a process.
fn stat(pid: u32) -> Option<(String, u32)> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = text.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?))
}

fn is_alive(pid: u32) -> bool {
    stat(pid).is_some_and(|(state, _)| state != "Z")
}

fn descendants(parent: u32) -> Vec<u32> {
    let all = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let children = all.filter(|&pid| stat(pid).is_some_and(|(_, its_parent)| its_parent == parent));
    children.flat_map(|child| std::iter::once(child).chain(descendants(child))).collect()
}

/// A wrapper that does not `exec`, as package managers install them.
fn put_envoy_on_path(scratch: &Scratch, envoy: &Path) {
    let wrapper =
        scratch.write("bin/envoy", format!("#!/bin/sh\n'{}' \"$@\"\nexit $?\n", envoy.display()));
    std::fs::set_permissions(wrapper, std::fs::Permissions::from_mode(0o755)).unwrap();
}

fn shell(command: &str) -> tokio::process::Command {
    let mut shell = tokio::process::Command::new("sh");
    shell
        .arg("-c")
        .arg(command)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .kill_on_drop(true);
    shell
}

#[tokio::test]
async fn the_tour_works_as_printed_and_kill_9_leaves_no_child() {
    let scratch = Scratch::new();
    put_envoy_on_path(&scratch, &programs::envoy(Release::Newest));
    let dev = Dev::start(&scratch, &[]).await;
    let mut greetings = ["hello", "bonjour", "hello"].into_iter();
    for command in dev.commands() {
        if command.starts_with("curl") {
            let header = format!("x-greeting: {}", greetings.next().unwrap());
            eventually(&header, async || {
                let text =
                    String::from_utf8(shell(command).output().await.unwrap().stdout).unwrap();
                assert!(text.contains("Hello from the backend"), "{text}");
                text.contains(&header)
            })
            .await;
        } else {
            let output = shell(command).output().await.unwrap();
            assert_eq!(
                output.status.code(),
                Some(command.contains(" diff ").into()),
                "{command}: {output:?}"
            );
        }
    }
    assert_eq!(greetings.next(), None);

    let restart = eventually("dev reports the killed replica", async || {
        let log = dev.process.log();
        Some(
            log.split_once("The other two are a majority")?
                .1
                .split_once("\n  ")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    })
    .await;
    let _restarted = shell(&format!("exec {restart} 2> /dev/null")).spawn().unwrap();
    for replica in dev.replicas() {
        Cli::new(["get", "example", "--retry-for", "60s", "--server", replica[2]])
            .run()
            .await
            .success();
    }
    // Two replicas, the guard, the wrapper and Envoy.
    dev.end("KILL", 5).await;
}

#[tokio::test]
async fn dev_needs_no_other_program_and_cleans_up() {
    let scratch = Scratch::new();
    let dev = Dev::start(&scratch, &[]).await;
    assert!(dev.tour.contains("No Envoy is running"), "{}", dev.tour);
    assert!(dev.tour.contains(&format!("The console is at {}/\n", dev.replicas()[0][2])));
    assert!(dev.cli(&["get"]).run().await.success().stdout.contains("example"));
    let directory = dev.directory();
    assert!(directory.is_dir());
    dev.end("INT", 3).await;
    assert!(!directory.exists() && !scratch.join("real").exists());
}

#[tokio::test]
async fn a_data_directory_keeps_the_users_versions() {
    let scratch = Scratch::new();
    put_envoy_on_path(&scratch, &programs::envoy(Release::Newest));
    let dev = Dev::start(&scratch, &["--data-dir", "kept", "--no-envoy"]).await;
    let edited = scratch.read("kept/example.yaml").replace("value: hello", "value: again");
    dev.cli(&["apply", "-f", "-"]).stdin(edited).run().await.success();
    let second = Cli::new(["dev", "--data-dir", "kept"])
        .current_dir(scratch.path())
        .run()
        .await
        .expect_code(1);
    assert!(second.stderr.contains("still be running"), "{second:?}");
    dev.end("TERM", 3).await;

    let dev = Dev::start(&scratch, &["--data-dir", "kept"]).await;
    let answer = shell(dev.commands()[0]).output().await.unwrap();
    assert!(String::from_utf8_lossy(&answer.stdout).contains("x-greeting: again"), "{answer:?}");
    dev.end("HUP", 6).await;
}

#[tokio::test]
async fn a_broken_envoy_costs_only_the_traffic() {
    let scratch = Scratch::new();
    put_envoy_on_path(&scratch, &scratch.join("not-envoy"));
    let dev = Dev::start(&scratch, &[]).await;
    assert!(
        dev.tour.contains("going on without Envoy") && dev.tour.contains("not-envoy"),
        "{}",
        dev.tour
    );
    dev.end("TERM", 3).await;
}
