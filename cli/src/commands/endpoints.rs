//! `endpoints`: assignments that live outside versions.

use std::net::SocketAddr;
use std::path::PathBuf;

use chancery_proto::Schema;
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Connection, Request};
use crate::commands::snapshots::apply;
use crate::failure::{Exit, Failure, Outcome};
use crate::flags::values;
use crate::input;
use crate::output::{Output, cell, items, table};
use crate::term::{self, Page};
use crate::wait::delivery::{self, Wait};

#[derive(clap::Args)]
pub struct Endpoints {
    #[command(subcommand)]
    action: Action,
    /// The snapshot whose endpoints these are [default: the ones that all snapshots share]
    #[arg(long, value_name = "NAME", value_parser = values::name, global = true)]
    snapshot: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the services that have live endpoints
    List {
        /// Read what the replica has, which works without a quorum but may be out of date
        #[arg(long)]
        stale: bool,
    },
    /// Show a service's hosts; `-o yaml` prints what `set -f` takes back
    Get {
        /// An EDS cluster's `service_name`, else its name
        #[arg(value_parser = values::name)]
        service: String,
        /// Read what the replica has, which works without a quorum but may be out of date
        #[arg(long)]
        stale: bool,
        /// Show sensitive values, such as private keys; needs an admin token
        #[arg(long)]
        reveal: bool,
    },
    /// Replace all of a service's hosts
    Set {
        #[command(flatten)]
        change: Change,
        /// The hosts that the service is to have
        #[arg(value_name = "IP:PORT", value_delimiter = ',', required_unless_present = "file")]
        hosts: Vec<SocketAddr>,
        /// A ClusterLoadAssignment in YAML or JSON, or - for stdin, in place of the hosts
        #[arg(short, long, value_name = "FILE|-", conflicts_with_all = ["hosts", "Traits"])]
        file: Option<PathBuf>,
        #[command(flatten)]
        traits: Traits,
    },
    /// Add hosts, or change what the flags name of ones that are there, and leave the others
    Add {
        #[command(flatten)]
        change: Change,
        /// The hosts to add
        #[arg(value_name = "IP:PORT", value_delimiter = ',', required = true)]
        hosts: Vec<SocketAddr>,
        #[command(flatten)]
        traits: Traits,
    },
    /// Remove hosts, and leave the others
    Remove {
        #[command(flatten)]
        change: Change,
        /// The hosts to remove
        #[arg(value_name = "IP:PORT", value_delimiter = ',', required = true)]
        hosts: Vec<SocketAddr>,
    },
    /// Delete a service's live endpoints
    Delete {
        #[command(flatten)]
        change: Change,
    },
}

#[derive(clap::Args)]
struct Change {
    /// An EDS cluster's `service_name`, else its name
    #[arg(value_parser = values::name)]
    service: String,
    /// Write only if the service's endpoints are still at this revision
    #[arg(long, value_name = "REVISION")]
    if_revision: Option<u64>,
    /// Write even if that hides shared hosts from the snapshot, or leaves a service that is in use without hosts
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    wait: Wait,
}

/// What holds for each of the hosts on the command line.
#[derive(clap::Args)]
struct Traits {
    /// The hosts' load-balancing weight
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    weight: Option<u32>,
    /// The hosts' region
    #[arg(long)]
    region: Option<String>,
    /// The hosts' zone
    #[arg(long)]
    zone: Option<String>,
    /// The hosts' priority; 0 is the highest
    #[arg(long)]
    priority: Option<u32>,
    /// The hosts' health status
    #[arg(long, value_name = "STATUS", ignore_case = true, value_parser = ["healthy", "unhealthy", "draining", "degraded"])]
    health: Option<String>,
}

impl Traits {
    fn addition(&self, hosts: &[SocketAddr]) -> String {
        let host = |host: &SocketAddr| {
            let fields = [
                ("address", json!(host.ip())),
                ("port", json!(host.port())),
                ("weight", json!(self.weight)),
                ("region", json!(self.region)),
                ("zone", json!(self.zone)),
                ("priority", json!(self.priority)),
                ("health_status", json!(self.health.as_deref().map(str::to_uppercase))),
            ];
            fields.into_iter().filter(|(_, value)| !value.is_null()).collect::<Value>()
        };
        json!({"add": hosts.iter().map(host).collect::<Value>()}).to_string()
    }
}

impl Endpoints {
    pub async fn run(self) -> Outcome {
        match &self.action {
            Action::List { stale } => self.list(*stale).await,
            Action::Get { service, stale, reveal } => {
                let request = Request::get(&self.path(Some(service)))
                    .switch("stale", *stale)
                    .switch("reveal", *reveal);
                let assignment = self.connection.client()?.send(&request).await?;
                self.output.report(&assignment, |page| host_table(page, &assignment))?;
                Ok(Exit::Done)
            }
            Action::Set { change, file: Some(file), .. } => {
                let outcome = self.write(Method::PUT, change, input::read_file(file)?).await;
                outcome.map_err(|failure| {
                    let is_about_input = failure.is("invalid") || failure.is("unreadable");
                    if is_about_input {
                        failure.in_file(&input::display_name(file))
                    } else {
                        failure
                    }
                })
            }
            Action::Set { change, hosts, traits, .. } => {
                // Built as the server builds one for `add`, so that both group and weigh hosts alike.
                let schema = Schema::builtin();
                let assignment = schema.patch_assignment(
                    &change.service,
                    None,
                    traits.addition(hosts).as_bytes(),
                )?;
                self.write(Method::PUT, change, schema.to_json(&assignment)?.to_string().into())
                    .await
            }
            Action::Add { change, hosts, traits } => {
                self.write(Method::PATCH, change, traits.addition(hosts).into()).await
            }
            Action::Remove { change, hosts } => {
                self.write(Method::PATCH, change, json!({"remove": hosts}).to_string().into()).await
            }
            Action::Delete { change } => self.write(Method::DELETE, change, Vec::new()).await,
        }
    }

    fn path<'a>(&'a self, service: Option<&'a str>) -> Vec<&'a str> {
        let owner = self.snapshot.iter().flat_map(|name| ["snapshots", name]);
        owner.chain(["endpoints"]).chain(service).collect()
    }

    async fn list(&self, stale: bool) -> Outcome {
        let request = Request::get(&self.path(None)).switch("stale", stale);
        let list = self.connection.client()?.list(request, "endpoints", None).await?;
        self.output.report(&list, |page| match (items(&list["endpoints"]), &self.snapshot) {
            ([], None) => {
                term::note("No shared live endpoints; --snapshot NAME lists a snapshot's own")
            }
            ([], Some(name)) => {
                term::note(&format!("Snapshot {name} has no live endpoints of its own"))
            }
            (services, _) => {
                let rows = services
                    .iter()
                    .map(|row| ["service", "hosts", "revision"].map(|field| cell(&row[field])));
                table(page, ["SERVICE", "HOSTS", "REVISION"], rows);
            }
        })?;
        Ok(Exit::Done)
    }

    async fn write(&self, method: Method, change: &Change, body: Vec<u8>) -> Result<Exit, Failure> {
        let deletes = method == Method::DELETE;
        let mut request = Request::write(method, &self.path(Some(&change.service)), body)
            .switch("force", change.force)
            .if_match(change.if_revision);
        if let Some(terms) = change.wait.terms() {
            request = terms.ask(request, terms.timeout());
        }
        let reply = self.connection.client()?.send(&request).await?;
        apply::warnings(&reply);
        let subject = match &self.snapshot {
            Some(name) => format!("Endpoints of {} in snapshot {name}", change.service),
            None => format!("Shared endpoints of {}", change.service),
        };
        self.output.report(&reply, |page| match reply["changed"].as_bool() {
            _ if deletes => page.line(&format!("{subject} are deleted")),
            Some(false) => page.line(&format!("{subject} are unchanged")),
            _ => page.line(&format!("{subject} are now at revision {}", reply["revision"])),
        })?;
        match change.wait.terms() {
            Some(terms) => delivery::conclude(&reply["delivery"], terms, self.output.is_table()),
            None => Ok(Exit::Done),
        }
    }
}

fn host_table(page: &mut Page, assignment: &Value) {
    let mut rows = Vec::new();
    for group in items(&assignment["endpoints"]) {
        for host in items(&group["lb_endpoints"]) {
            let address = &host["endpoint"]["address"];
            let (ip, port) = (
                cell(&address["socket_address"]["address"]),
                cell(&address["socket_address"]["port_value"]),
            );
            let name = match ip.as_str() {
                "" => cell(address.pointer("/pipe/path").unwrap_or(address)),
                _ if ip.contains(':') => format!("[{ip}]:{port}"),
                _ => format!("{ip}:{port}"),
            };
            let or = |value: &Value, default: &str| {
                if value.is_null() { default.to_owned() } else { cell(value) }
            };
            rows.push([
                name,
                or(&host["load_balancing_weight"], "1"),
                or(&group["priority"], "0"),
                cell(&group["locality"]["region"]),
                cell(&group["locality"]["zone"]),
                cell(&host["health_status"]).to_lowercase(),
            ]);
        }
    }
    rows.sort_by_cached_key(|row| (row[0].parse::<SocketAddr>().ok(), row[0].clone()));
    table(page, ["HOST", "WEIGHT", "PRIORITY", "REGION", "ZONE", "HEALTH"], rows);
}
