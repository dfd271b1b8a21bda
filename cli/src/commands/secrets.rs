//! `secrets`: secrets that live outside versions, and the expiry of every certificate that is served.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use chancery_api::client::{Request, routes};
use chancery_api::common::{DocumentParams, ListParams};
use chancery_api::delivery::Wait;
use chancery_api::secrets::{SecretSource, SecretSummary, SecretWriteParams, SecretWritten};
use clap::ArgGroup;
use serde_json::{Value, json};

use crate::failure::{Exit, Failure, Outcome};
use crate::flags::api::{ApiFlags, StaleFlag};
use crate::flags::wait::WaitFlags;
use crate::output::table::{optional, table, time};
use crate::wait::delivery;
use crate::{input, term, values};

const HEADER: [&str; 8] =
    ["NAME", "SOURCE", "TYPE", "FOR", "EXPIRES", "STATE", "USED-BY", "SUBJECT"];
/// As in the alert.
const SOON: Duration = Duration::from_secs(14 * 24 * 3600);
const MAX_USERS_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Secrets {
    #[command(subcommand)]
    action: Action,
    /// The snapshot whose own secrets these are [default: the shared ones; `list` shows all]
    #[arg(long, value_name = "NAME", value_parser = values::name, global = true)]
    snapshot: Option<String>,
    #[command(flatten)]
    api: ApiFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the live secrets and the certificates within versions, with their expiry and who gets them
    List(StaleFlag),
    /// Show a live secret; `-o yaml` prints what `set -f` takes back
    Get {
        /// The name by which proxies ask for it
        #[arg(value_parser = values::name)]
        name: String,
        #[command(flatten)]
        stale: StaleFlag,
        /// Show sensitive values, such as private keys; needs an admin token
        #[arg(long)]
        reveal: bool,
    },
    /// Write or rotate a live secret
    #[command(group(ArgGroup::new("content").required(true).args(["cert", "ca", "file"])))]
    Set {
        #[command(flatten)]
        change: ChangeFlags,
        /// A certificate and the rest of its chain, in PEM
        #[arg(long, value_name = "FILE", requires = "key")]
        cert: Option<PathBuf>,
        /// The certificate's private key, in PEM
        #[arg(long, value_name = "FILE", requires = "cert", conflicts_with_all = ["ca", "file"])]
        key: Option<PathBuf>,
        /// The CA certificates that peers are checked against, in PEM
        #[arg(long, value_name = "FILE")]
        ca: Option<PathBuf>,
        /// An Envoy Secret in YAML or JSON, or - for stdin
        #[arg(short, long, value_name = "FILE|-")]
        file: Option<PathBuf>,
        /// The snapshots and teams' layers that may name it [default: as before; a new one needs an unlimited token to name it]
        #[arg(long = "for", value_name = "PREFIX", value_parser = values::name, value_delimiter = ',', num_args = 1..)]
        prefixes: Vec<String>,
    },
    /// Delete a live secret that no snapshot needs
    Delete {
        #[command(flatten)]
        change: ChangeFlags,
    },
}

#[derive(clap::Args)]
struct ChangeFlags {
    /// The name by which proxies ask for it
    #[arg(value_parser = values::name)]
    name: String,
    /// Write only if the secret is still at this revision; 0 means only if it does not exist
    #[arg(long, value_name = "REVISION")]
    if_revision: Option<u64>,
    /// Check it, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    wait: WaitFlags,
}

impl ChangeFlags {
    fn params(&self, prefixes: &[String]) -> SecretWriteParams {
        let options = self.wait.if_waiting();
        SecretWriteParams {
            prefixes: prefixes.to_vec(),
            dry_run: self.dry_run,
            wait: options.map(|options| Wait(options.delivery_timeout())),
            min_proxies: options.and_then(|options| options.min_proxies),
        }
    }
}

impl Secrets {
    pub async fn run(self) -> Outcome {
        let (snapshot, output) = (self.snapshot.as_deref(), self.api.output);
        match &self.action {
            Action::List(StaleFlag { stale }) => {
                let params = ListParams { stale: *stale, ..ListParams::default() };
                let list =
                    self.api.client()?.list(&routes::list_secrets(snapshot, &params), None).await?;
                let if_empty = "No live secrets, and no certificate within a version";
                output.list(&list.json, HEADER, list.secrets.iter().map(row), if_empty)
            }
            Action::Get { name, stale: StaleFlag { stale }, reveal } => {
                let params = DocumentParams { stale: *stale, reveal: *reveal };
                let reply =
                    self.api.client()?.send(&routes::get_secret(snapshot, name, &params)).await?;
                output.document(&reply.json, |page| table(page, HEADER, [row(&reply.summary)]))
            }
            Action::Set { prefixes, .. } if snapshot.is_some() && !prefixes.is_empty() => {
                Err(Failure::usage(
                    "--for is for a shared secret, and --snapshot names a snapshot's own",
                ))
            }
            Action::Set { change, cert, key, ca, file, prefixes } => {
                let body = match (file, ca) {
                    (Some(file), _) => input::read_file(file)?,
                    (_, Some(ca)) => {
                        json!({"validation_context": {"trusted_ca": pem(ca)?}}).to_string().into()
                    }
                    _ => {
                        let [chain, key] =
                            [cert, key].map(|path| path.as_deref().map(pem).transpose());
                        let pair = json!({"certificate_chain": chain?, "private_key": key?});
                        json!({"tls_certificate": pair}).to_string().into()
                    }
                };
                let request =
                    routes::put_secret(snapshot, &change.name, &change.params(prefixes), body);
                self.write(change, request).await.map_err(|failure| match file {
                    Some(file) if failure.is_about_input() => {
                        failure.in_file(&input::display_name(file))
                    }
                    _ => failure,
                })
            }
            Action::Delete { change } => {
                self.write(
                    change,
                    routes::delete_secret(snapshot, &change.name, &change.params(&[])),
                )
                .await
            }
        }
    }

    async fn write(&self, change: &ChangeFlags, request: Request<SecretWritten>) -> Outcome {
        let reply = self.api.client()?.send(&request.if_match(change.if_revision)).await?;
        term::warn_all(&reply.warnings);
        let subject = match &self.snapshot {
            Some(snapshot) => format!("Secret {} of snapshot {snapshot}", change.name),
            None => format!("Shared secret {}", change.name),
        };
        let is_delete = reply.deleted.is_some();
        let state = match (change.dry_run, is_delete) {
            _ if !reply.changed => "is unchanged".to_owned(),
            (true, true) => "would be deleted".to_owned(),
            (true, false) => "would be written".to_owned(),
            (false, true) => "is deleted".to_owned(),
            (false, false) => format!("is now at revision {}", reply.revision),
        };
        self.api.output.sentence(&reply.json, &format!("{subject} {state}"))?;
        let Some(mut options) = change.wait.if_waiting().filter(|_| !change.dry_run) else {
            return Ok(Exit::Done);
        };
        options.min_proxies = options.min_proxies.or(is_delete.then_some(0));
        delivery::check(
            &reply.body.delivery.unwrap_or_default(),
            options,
            self.api.output.is_table(),
        )
    }
}

/// A file as an inline `DataSource`. However it was saved, the same PEM gives the same secret.
fn pem(path: &Path) -> Result<Value, Failure> {
    let bytes = input::read_file(path)?;
    let text = chancery_proto::to_text(&bytes).map_err(|problems| {
        Failure::from(problems)
            .in_file(&input::display_name(path))
            .hint("it must be PEM; openssl converts DER and PKCS #12")
    })?;
    let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
    Ok(json!({"inline_string": lines.flat_map(|line| [line, "\n"]).collect::<String>()}))
}

fn row(secret: &SecretSummary) -> [String; 8] {
    let source = match secret.source {
        SecretSource::Shared => "shared".to_owned(),
        SecretSource::Snapshot => format!("snapshot:{}", optional(secret.snapshot.as_ref())),
        SecretSource::Version => format!("version:{}", optional(secret.resource.as_ref())),
    };
    let expires = secret.expires.as_deref().and_then(|text| humantime::parse_rfc3339(text).ok());
    let state = expires.map(|expires| match expires.duration_since(SystemTime::now()) {
        Err(_) => "expired",
        Ok(left) if left < SOON => "expiring",
        Ok(_) => "valid",
    });
    let mut users: Vec<_> = secret.used_by.iter().take(MAX_USERS_SHOWN).cloned().collect();
    let more = secret.users.saturating_sub(users.len());
    users.extend((more > 0).then(|| format!("+{more}")));
    [
        secret.name.clone(),
        source,
        secret.holds.clone(),
        secret.prefixes.join(","),
        optional(secret.expires.as_deref().map(time)),
        optional(state),
        users.join(","),
        optional(secret.subject.as_ref()),
    ]
}
