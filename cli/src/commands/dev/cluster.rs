//! Starts, watches and stops the child processes of `dev`.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use chancery_api::client::{Client, Config, parse_server};
use futures_util::future::select_all;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::ports::loopback;
use super::workspace::{REPLICAS, Workspace};
use super::{ready, tour};
use crate::failure::{Failure, Outcome, cannot};
use crate::process::{self, ProcessGroup, StopSignals};
use crate::term;

/// Long enough for a first start on a busy machine.
const START_TIMEOUT: Duration = Duration::from_secs(90);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

struct Process {
    /// The index of the replica; `None` for Envoy's guard.
    replica: Option<usize>,
    group: ProcessGroup,
}

pub struct LocalCluster {
    /// Declared before `workspace`, so that no child is alive when a temporary directory is removed.
    children: Vec<Process>,
    workspace: Workspace,
    executable: PathBuf,
}

impl LocalCluster {
    pub fn new(workspace: Workspace, executable: PathBuf) -> LocalCluster {
        LocalCluster { children: Vec::new(), workspace, executable }
    }

    /// Returns only when there is nothing left to run.
    pub async fn run(&mut self, envoy: Option<&Path>) -> Outcome {
        term::note("Starting three replicas...");
        self.start_backend().await?;
        let mut pids = [0; 3];
        for (replica, pid) in pids.iter_mut().enumerate() {
            let mut arguments = self.workspace.serve_arguments(replica);
            arguments.push("--exit-with-stdin".to_owned());
            *pid = self.spawn(Some(replica), &arguments)?.id().unwrap_or_default();
        }
        let client = self.client()?;
        let example = self.workspace.example();
        let leader = self.while_starting("the replicas", ready::replicas(&client, example)).await?;
        let envoy_pid = match envoy {
            Some(program) => self.start_envoy(program, &client).await?,
            None => None,
        };
        let (workspace, executable) = (&self.workspace, &self.executable);
        tour::Running { workspace, executable, pids, leader, envoy_pid }.tour().print()?;

        loop {
            let (replica, status) = self.next_exit().await;
            let log = self.log_file(replica);
            let (message, program, arguments) = match replica {
                None => (
                    format!("Envoy has stopped; see {}.", log.display()),
                    envoy.map(tour::quoted_path).unwrap_or_default(),
                    self.workspace.envoy_arguments(),
                ),
                Some(replica) => {
                    let effect = match self.replicas().count() {
                        0 => {
                            return Err(Failure::negative("all three replicas have stopped")
                                .details(process::log_tail(&log)));
                        }
                        2 => "The other two are a majority, and carry on",
                        _ => "One replica alone keeps serving proxies, but takes no writes",
                    };
                    (
                        format!("Replica {} has stopped ({status}). {effect}.", REPLICAS[replica]),
                        tour::program(&self.executable),
                        self.workspace.serve_arguments(replica),
                    )
                }
            };
            term::note("");
            term::note(&format!("{message} To run it again yourself:"));
            term::note(&format!("  {}", tour::command_line(&program, &arguments)));
        }
    }

    fn client(&self) -> Result<Client, Failure> {
        let servers = self.workspace.admin_addresses().map(|address| parse_server(&address));
        let servers = servers.into_iter().collect::<Result<_, _>>().map_err(Failure::usage)?;
        Client::new(Config::new(servers)).map_err(Failure::negative)
    }

    fn replicas(&self) -> impl Iterator<Item = &Process> {
        self.children.iter().filter(|process| process.replica.is_some())
    }

    fn log_file(&self, replica: Option<usize>) -> PathBuf {
        self.workspace.log_file(replica.map_or("envoy", |replica| REPLICAS[replica]))
    }

    async fn start_backend(&self) -> Result<(), Failure> {
        let address = loopback(self.workspace.ports.backend);
        let listener = tokio::net::TcpListener::bind(address).await;
        let listener =
            listener.map_err(|error| Failure::io(format!("cannot listen on {address}"), error))?;
        let backend =
            axum::Router::new().fallback(async || "Hello from the backend of `chancery dev`.\n");
        tokio::spawn(axum::serve(listener, backend).into_future());
        Ok(())
    }

    /// Every child stops when its stdin closes, which covers `kill -9` of this process too.
    fn spawn(
        &mut self,
        replica: Option<usize>,
        arguments: &[String],
    ) -> Result<&mut Child, Failure> {
        let path = self.log_file(replica);
        let open_log = || {
            let log = std::fs::File::options().create(true).append(true).open(&path);
            log.map_err(cannot("write", &path))
        };
        let mut command = Command::new(&self.executable);
        command.args(arguments).stdin(Stdio::piped()).stderr(open_log()?);
        command.stdout(if replica.is_some() { open_log()?.into() } else { Stdio::piped() });
        // Settings that were exported for a real replica must not reach these.
        for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            if name.starts_with("CHANCERY_") && !name.starts_with("CHANCERY_LOG") {
                command.env_remove(name);
            }
        }
        let group = ProcessGroup::spawn(&mut command)
            .map_err(|error| Failure::io("cannot start a child process", error))?;
        Ok(&mut self.children.push_mut(Process { replica, group }).group.child)
    }

    /// Returns its pid. If Envoy fails to start, `dev` warns and goes on without it.
    async fn start_envoy(
        &mut self,
        program: &Path,
        client: &Client,
    ) -> Result<Option<u32>, Failure> {
        let mut arguments = vec!["dev-guard".to_owned(), program.display().to_string()];
        arguments.extend(self.workspace.envoy_arguments());
        let stdout = self.spawn(None, &arguments)?.stdout.take();
        let admin = loopback(self.workspace.ports.envoy_admin);
        let started = async {
            let mut pid = String::new();
            if let Some(stdout) = stdout {
                let read = BufReader::new(stdout).read_line(&mut pid).await;
                read.map_err(|error| Failure::io("cannot start Envoy", error))?;
            }
            ready::envoy(client, &format!("http://{admin}/ready")).await?;
            Ok(pid.trim().parse().ok())
        };
        match self.while_starting("Envoy", started).await {
            Err(failure) if self.replicas().count() == REPLICAS.len() => {
                term::warn(&format!("going on without Envoy: {}", failure.message));
                failure.print_findings();
                if let Some(mut guard) = self.children.pop_if(|process| process.replica.is_none()) {
                    guard.group.close_stdin();
                    let _ = timeout(STOP_TIMEOUT, guard.group.child.wait()).await;
                }
                Ok(None)
            }
            other => other,
        }
    }

    async fn while_starting<T>(
        &mut self,
        what: &str,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let (message, replica) = tokio::select! {
            (replica, status) = self.next_exit() => match replica {
                Some(index) => (format!("replica {} stopped while starting ({status})", REPLICAS[index]), replica),
                None => ("Envoy stopped while starting".to_owned(), None),
            },
            done = timeout(START_TIMEOUT, work) => match done {
                Ok(result) => return result,
                Err(_) => {
                    let newest = self.children.last().and_then(|process| process.replica);
                    (format!("{what} did not start within {}s", START_TIMEOUT.as_secs()), newest)
                }
            },
        };
        Err(Failure::negative(message).details(process::log_tail(&self.log_file(replica))))
    }

    /// Waits for any child to exit, and removes it from the list, which must not be empty.
    async fn next_exit(&mut self) -> (Option<usize>, String) {
        let exits = self.children.iter_mut().map(|process| Box::pin(process.group.child.wait()));
        let (status, index, _) = select_all(exits).await;
        let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        (self.children.remove(index).replica, status)
    }

    /// Replicas whose data is kept get time to stop cleanly, unless a second signal arrives.
    pub async fn stop(&mut self, signals: &mut StopSignals) {
        term::note("Stopping...");
        for process in &mut self.children {
            process.group.close_stdin();
            // The guard is never killed, because it has to stop Envoy.
            if process.replica.is_some() && self.workspace.temporary.is_some() {
                process.group.kill();
            }
        }
        let wait_for_all = async |children: &mut Vec<Process>| {
            for process in children.iter_mut().rev() {
                let _ = process.group.child.wait().await;
            }
        };
        tokio::select! {
            () = wait_for_all(&mut self.children) => return,
            () = sleep(STOP_TIMEOUT) => {}
            () = signals.next() => {}
        }
        self.replicas().for_each(|process| process.group.kill());
        let _ = timeout(STOP_TIMEOUT, wait_for_all(&mut self.children)).await;
    }
}
