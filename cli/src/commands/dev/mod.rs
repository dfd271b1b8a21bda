//! `dev`: a whole local system from one executable.

mod ports;
mod process;
mod site;
mod tour;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::select_all;
use reqwest::Method;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::client::{Client, Connection, Request};
use crate::envoy;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{cell, items};
use crate::term;
use ports::local;
pub use process::{Group, Guard, StopSignals};
use site::{REPLICAS, SNAPSHOT, Site};

/// Generous, for a first start on a busy machine.
const START_WITHIN: Duration = Duration::from_secs(90);
const STOP_WITHIN: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Dev {
    /// Keep data and logs here, and go on from them next time [default: a temporary directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// First xDS port; admin ports start 80 higher and peer ports 100 higher. Taken ports are replaced; 0 picks all
    #[arg(long, value_name = "PORT", default_value_t = ports::DEFAULT_BASE, value_parser = clap::value_parser!(u16).range(..=65_433))]
    base_port: u16,
    /// The Envoy to run [default: the one on PATH, if any]
    #[arg(long, value_name = "PATH")]
    envoy: Option<PathBuf>,
    /// Do not run Envoy
    #[arg(long)]
    no_envoy: bool,
}

struct Child {
    /// The index of the replica; `None` for Envoy's guard.
    replica: Option<usize>,
    group: Group,
}

struct Session {
    /// Declared before `site`, so that no child is alive when a temporary directory is removed.
    children: Vec<Child>,
    site: Site,
    executable: PathBuf,
}

impl Dev {
    pub async fn run(self) -> Outcome {
        let mut signals = StopSignals::listen()?;
        let envoy = match &self.envoy {
            _ if self.no_envoy => None,
            Some(program) => Some(envoy::require(program)?),
            None => envoy::locate(Path::new("envoy")),
        };
        let executable = std::env::current_exe()
            .map_err(|error| Failure::io("cannot find this executable", error))?;
        let site = Site::prepare(self.data_dir.as_deref(), self.base_port)?;
        let mut session = Session { children: Vec::new(), site, executable };
        let outcome = tokio::select! {
            failure = session.run(envoy.as_deref()) => failure,
            () = signals.next() => Ok(Exit::Done),
        };
        session.stop(&mut signals).await;
        outcome
    }
}

impl Session {
    /// Returns only when there is nothing left to run.
    async fn run(&mut self, envoy: Option<&Path>) -> Outcome {
        term::note("Starting three replicas...");
        self.start_backend().await?;
        let mut pids = [0; 3];
        for (replica, pid) in pids.iter_mut().enumerate() {
            let arguments =
                [self.site.serve_arguments(replica), vec!["--exit-with-stdin".to_owned()]].concat();
            *pid = self.spawn(Some(replica), &arguments)?.pid().unwrap_or_default();
        }
        let client = Connection::to(&self.site.admin_addresses())?.client()?;
        let example = self.site.example();
        let leader = self.while_starting("the replicas", form_cluster(&client, example)).await?;
        let envoy_pid = match envoy {
            Some(program) => self.start_envoy(program, &client).await?,
            None => None,
        };
        tour::Running { site: &self.site, executable: &self.executable, pids, leader, envoy_pid }
            .tour()
            .print()?;

        loop {
            let (replica, ending) = self.next_ending().await;
            let (log, alive) = (
                self.log_file(replica),
                self.children.iter().filter(|child| child.replica.is_some()).count(),
            );
            let (news, restart) = match replica {
                None => (
                    format!("Envoy has stopped; see {}.", log.display()),
                    self.envoy_command(envoy),
                ),
                Some(_) if alive == 0 => {
                    return Err(Failure::negative("all three replicas have stopped")
                        .details(envoy::log_tail(&log)));
                }
                Some(replica) => {
                    let effect = match alive {
                        2 => "The other two are a majority, and carry on",
                        _ => "One replica alone keeps serving proxies, but takes no writes",
                    };
                    let restart = tour::command_line(
                        &tour::program(&self.executable),
                        &self.site.serve_arguments(replica),
                    );
                    (
                        format!("Replica {} has stopped ({ending}). {effect}.", REPLICAS[replica]),
                        restart,
                    )
                }
            };
            for line in ["", &format!("{news} To run it again yourself:"), &format!("  {restart}")]
            {
                term::note(line);
            }
        }
    }

    fn envoy_command(&self, envoy: Option<&Path>) -> String {
        tour::command_line(
            &envoy.map(tour::quoted_path).unwrap_or_default(),
            &self.site.envoy_arguments(),
        )
    }

    fn log_file(&self, replica: Option<usize>) -> PathBuf {
        self.site.log_file(replica.map_or("envoy", |replica| REPLICAS[replica]))
    }

    async fn start_backend(&self) -> Result<(), Failure> {
        let address = local(self.site.ports.backend);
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
    ) -> Result<&mut Group, Failure> {
        let path = self.log_file(replica);
        let open_log = || {
            let log = std::fs::File::options().create(true).append(true).open(&path);
            log.map_err(|error| Failure::io(format!("cannot write {}", path.display()), error))
        };
        let mut command = Command::new(&self.executable);
        command.args(arguments).stdin(Stdio::piped()).stderr(open_log()?);
        command.stdout(if replica.is_some() { open_log()?.into() } else { Stdio::piped() });
        // Settings that were exported for a real replica must not reach these.
        for (name, _) in std::env::vars_os() {
            if name.to_str().is_some_and(|name| {
                name.starts_with("CHANCERY_") && !name.starts_with("CHANCERY_LOG")
            }) {
                command.env_remove(name);
            }
        }
        let group = Group::spawn(&mut command)
            .map_err(|error| Failure::io("cannot start a child process", error))?;
        Ok(&mut self.children.push_mut(Child { replica, group }).group)
    }

    /// An Envoy that does not work costs the demonstration of traffic, and no more.
    async fn start_envoy(
        &mut self,
        program: &Path,
        client: &Client,
    ) -> Result<Option<u32>, Failure> {
        let arguments = [
            vec!["dev-guard".to_owned(), program.display().to_string()],
            self.site.envoy_arguments(),
        ]
        .concat();
        let stdout = self.spawn(None, &arguments)?.take_stdout();
        let admin = local(self.site.ports.envoy_admin);
        let started = async {
            let mut pid = String::new();
            if let Some(stdout) = stdout {
                BufReader::new(stdout)
                    .read_line(&mut pid)
                    .await
                    .map_err(|error| Failure::io("cannot start Envoy", error))?;
            }
            envoy_configured(client, &format!("http://{admin}/ready")).await?;
            Ok(pid.trim().parse().ok())
        };
        match self.while_starting("Envoy", started).await {
            Err(failure)
                if self.children.iter().filter(|child| child.replica.is_some()).count()
                    == REPLICAS.len() =>
            {
                term::warn(&format!("going on without Envoy: {}", failure.message));
                failure.findings.iter().for_each(|finding| term::note(&format!("  {finding}")));
                if let Some(mut guard) = self.children.pop_if(|child| child.replica.is_none()) {
                    guard.group.release();
                    let _ = timeout(STOP_WITHIN, guard.group.wait()).await;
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
            (replica, ending) = self.next_ending() => match replica {
                Some(index) => (format!("replica {} stopped while starting ({ending})", REPLICAS[index]), replica),
                None => ("Envoy stopped while starting".to_owned(), None),
            },
            done = timeout(START_WITHIN, work) => match done {
                Ok(result) => return result,
                Err(_) => {
                    let newest = self.children.last().and_then(|child| child.replica);
                    (format!("{what} did not start within {}s", START_WITHIN.as_secs()), newest)
                }
            },
        };
        Err(Failure::negative(message).details(envoy::log_tail(&self.log_file(replica))))
    }

    /// Waits for any child to end, and forgets it. There is at least one.
    async fn next_ending(&mut self) -> (Option<usize>, String) {
        let (status, index, _) =
            select_all(self.children.iter_mut().map(|child| Box::pin(child.group.wait()))).await;
        (
            self.children.remove(index).replica,
            status.map_or_else(|error| error.to_string(), |status| status.to_string()),
        )
    }

    /// Data that is kept deserves a clean stop, unless a second signal says to hurry.
    async fn stop(&mut self, signals: &mut StopSignals) {
        term::note("Stopping...");
        for child in &mut self.children {
            child.group.release();
            // The guard is never killed first: it is what stops Envoy.
            if child.replica.is_some() && self.site.temporary.is_some() {
                child.group.kill();
            }
        }
        let all_ended = async |children: &mut Vec<Child>| {
            for child in children.iter_mut().rev() {
                let _ = child.group.wait().await;
            }
        };
        tokio::select! {
            () = all_ended(&mut self.children) => return,
            () = sleep(STOP_WITHIN) => {}
            () = signals.next() => {}
        }
        self.children
            .iter()
            .filter(|child| child.replica.is_some())
            .for_each(|child| child.group.kill());
        let _ = timeout(STOP_WITHIN, all_ended(&mut self.children)).await;
    }
}

/// Waits until all replicas have a leader and the example, and returns the leader's index.
async fn form_cluster(client: &Client, example: String) -> Result<usize, Failure> {
    let write = Request::write(Method::PUT, &["snapshots", SNAPSHOT], example)
        .query("author", Some("chancery dev"))
        .query("message", Some("The built-in example"))
        .if_match(Some(0));
    let once = async || {
        // Data that was kept has the user's own versions.
        match client.send(&write).await {
            Err(failure) if !failure.is("precondition") => return Err(failure),
            _ => {}
        }
        let cluster = client.send(&Request::get(&["cluster"])).await?;
        let all_there =
            items(&cluster["members"]).iter().filter(|member| member["reachable"] == true).count()
                == REPLICAS.len();
        Ok::<_, Failure>(
            REPLICAS.iter().position(|name| cluster["leader"] == *name).filter(|_| all_there),
        )
    };
    loop {
        match once().await {
            Ok(Some(leader)) => return Ok(leader),
            Err(failure) if failure.exit == Exit::Negative => return Err(failure),
            _ => sleep(POLL).await,
        }
    }
}

/// Waits until Envoy's workers listen, which is later than its acceptance of the listener.
async fn envoy_configured(client: &Client, ready_url: &str) -> Result<(), Failure> {
    let http = reqwest::Client::builder()
        .no_proxy()
        .build()
        .map_err(|error| Failure::io("cannot set up HTTP", error))?;
    loop {
        let is_ready =
            http.get(ready_url).send().await.is_ok_and(|response| response.status().is_success());
        let list = client
            .send(&Request::get(&["proxies"]).query("id", Some(site::NODE_ID)))
            .await
            .unwrap_or_default();
        let proxy = &list["proxies"][0];
        match proxy["state"].as_str() {
            Some("synced") if is_ready => return Ok(()),
            // Kept data may hold such a version, and the user can mend that while Envoy runs.
            Some("rejected") => {
                term::warn(&format!("Envoy rejects the snapshot: {}", cell(&proxy["error"])));
                return Ok(());
            }
            _ => sleep(POLL).await,
        }
    }
}
