//! The commands that make a version, or show what one would change: `apply`, `rollback` and `diff`.

use std::path::PathBuf;

use reqwest::Method;
use serde_json::{Value, json};

use crate::args::{Target, reword};
use crate::client::{Client, Connection, Request};
use crate::commands::manifests::{
    self, NOT_FOR_MANIFESTS, ONLY_FOR_MANIFESTS, Reading, refuse_flags,
};
use crate::commands::rollout;
use crate::failure::{Exit, Failure, Outcome};
use crate::flags::attribution::Attribution;
use crate::flags::values;
use crate::input::Input;
use crate::output::diff as changes;
use crate::output::{Output, cell, items, short_hash};
use crate::term;
use crate::wait::delivery::{self, Wait};

#[derive(clap::Args)]
pub struct Apply {
    /// A file, a directory of .yaml, .yml and .json files, or - for stdin; all together form one snapshot, or are manifests
    #[arg(short, long, value_name = "FILE|DIR|-", required = true)]
    file: Vec<PathBuf>,
    /// The snapshot to write [default: the input's `name`, else its `node.cluster`, else its `node.id`]
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    snapshot: Option<String>,
    /// A cluster that the proxies' own bootstrap defines, so that naming it is no error
    #[arg(long, value_name = "NAME")]
    external_cluster: Vec<String>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    write: Write,
}

#[derive(clap::Args)]
#[command(mut_args(reword(
    "force",
    "Write even if that removes the last listener or over half of the resources"
)))]
pub struct Rollback {
    #[command(flatten)]
    target: Target,
    /// The version to return to [default: the latest before the current that no proxy rejected]
    #[arg(long, value_name = "VERSION")]
    to: Option<u64>,
    #[command(flatten)]
    write: Write,
}

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    target: Target,
    /// Compare the current version with these files, as `apply` would read them
    #[arg(short, long, value_name = "FILE|DIR|-", conflicts_with_all = ["from", "to"])]
    file: Vec<PathBuf>,
    /// A cluster that the proxies' own bootstrap defines, so that naming it is no error
    #[arg(long, value_name = "NAME")]
    external_cluster: Vec<String>,
    #[command(flatten)]
    reading: Reading,
    /// The older version [default: the one before --to]
    #[arg(long, value_name = "VERSION")]
    from: Option<u64>,
    /// The newer version [default: the current one]
    #[arg(long, value_name = "VERSION")]
    to: Option<u64>,
    /// Show sensitive values, such as private keys; needs an admin token
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

/// What every write of a version takes.
#[derive(clap::Args)]
pub struct Write {
    #[command(flatten)]
    attribution: Attribution,
    /// Write only if this is still the current version; 0 means only if the snapshot does not exist
    #[arg(long, value_name = "VERSION")]
    pub if_version: Option<u64>,
    /// Show what would change, and store nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Write even if that removes the last listener or over half of the resources; compile manifests even if none changes
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    staging: rollout::Staging,
    #[command(flatten)]
    pub wait: Wait,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub connection: Connection,
}

impl Apply {
    pub async fn run(self) -> Outcome {
        let (client, input) = (self.write.connection.client()?, self.reading.input(&self.file)?);
        if holds_manifests(&input, self.snapshot.as_deref(), &self.external_cluster, &self.reading)?
        {
            return manifests::write::apply(&input, &self.reading, &self.write).await;
        }
        let upload = Upload::new(input, self.snapshot.as_deref())?;
        let reply = upload
            .send(&client, &self.external_cluster, |request| self.write.qualify(request))
            .await?;
        self.write.finish(&client, &upload.snapshot, reply).await
    }
}

impl Rollback {
    pub async fn run(self) -> Outcome {
        let (client, name) = (self.write.connection.client()?, self.target.required()?);
        let body = self.to.map_or(json!({}), |version| json!({"version": version}));
        let request =
            Request::write(Method::POST, &["snapshots", name, "rollback"], body.to_string());
        let reply = client.send(&self.write.qualify(request)).await?;
        self.write.finish(&client, name, reply).await
    }
}

impl Diff {
    pub async fn run(self) -> Outcome {
        let client = self.connection.client()?;
        if self.file.is_empty() {
            return self.between_versions(&client).await;
        }
        let input = self.reading.input(&self.file)?;
        if holds_manifests(&input, self.target.name(), &self.external_cluster, &self.reading)? {
            let differs =
                manifests::write::diff(&client, &input, &self.reading, self.reveal, self.output);
            return Ok(ending(differs.await?));
        }
        let upload = Upload::new(input, self.target.name())?;
        // The guards stop writes, not looks.
        let look = |request: Request| {
            request.dry_run().switch("force", true).switch("reveal", self.reveal)
        };
        let reply = upload.send(&client, &self.external_cluster, look).await?;
        warnings(&reply);
        let differs = reply["changed"] == true;
        self.output.report(&reply, |page| {
            if differs {
                changes::show(page, &reply["diff"], &reply["proxies"]);
            }
        })?;
        Ok(ending(differs))
    }

    async fn between_versions(&self, client: &Client) -> Outcome {
        let name = self.target.name().ok_or_else(|| {
            Failure::usage("nothing to compare")
                .hint("use `chancery diff -f FILE`, or `chancery diff NAME` for its last change")
        })?;
        let request = Request::get(&["snapshots", name, "diff"])
            .query("from", self.from)
            .query("to", self.to)
            .switch("reveal", self.reveal);
        let reply = client.send(&request).await?;
        let differs = !items(&reply["changes"]).is_empty();
        self.output.report(&reply, |page| {
            if differs {
                page.line(&format!(
                    "Snapshot {name}, from version {} to {}",
                    reply["from"], reply["to"]
                ));
                for side in ["from", "to"] {
                    if let Some(mark) = reply.get(format!("{side}_rejected")) {
                        let [proxy, message] = ["proxy", "message"].map(|it| cell(&mark[it]));
                        let line =
                            format!("Version {} was rejected by {proxy}: {message}", reply[side]);
                        page.coloured_line(line.trim_end(), term::Colour::Red);
                    }
                }
                changes::show(page, &reply, &reply["proxies"]);
            }
        })?;
        Ok(ending(differs))
    }
}

fn ending(differs: bool) -> Exit {
    if differs {
        return Exit::Negative;
    }
    term::note("No differences");
    Exit::Done
}

/// Tells the two kinds of input apart, and refuses the flags of the other.
pub fn holds_manifests(
    input: &Input,
    snapshot: Option<&str>,
    external: &[String],
    reading: &Reading,
) -> Result<bool, Failure> {
    if !input.holds_manifests() {
        refuse_flags(reading.flags(), ONLY_FOR_MANIFESTS)?;
        return Ok(false);
    }
    let flags = [("--snapshot", snapshot.is_some()), ("--external-cluster", !external.is_empty())];
    refuse_flags(flags, NOT_FOR_MANIFESTS).map(|()| true)
}

struct Upload {
    input: Input,
    snapshot: String,
}

impl Upload {
    fn new(input: Input, snapshot: Option<&str>) -> Result<Upload, Failure> {
        let snapshot =
            snapshot.map_or_else(|| input.snapshot_name(), |name| Ok(name.to_owned()))?;
        Ok(Upload { input, snapshot })
    }

    async fn send(
        &self,
        client: &Client,
        external: &[String],
        qualify: impl FnOnce(Request) -> Request,
    ) -> Result<Value, Failure> {
        let request = |body| {
            let request = Request::write(Method::PUT, &["snapshots", &self.snapshot], body);
            let with = |request: Request, name| request.query("external_cluster", Some(name));
            qualify(external.iter().fold(request, with))
        };
        upload(client, &self.input, request).await
    }
}

/// Sends files as one body. Positions in the answer are those of the user's files.
pub async fn upload(
    client: &Client,
    input: &Input,
    request: impl FnOnce(Vec<u8>) -> Request,
) -> Result<Value, Failure> {
    let (body, lines) = input.join()?;
    let mut reply = client.send(&request(body)).await.map_err(|failure| lines.restore(failure))?;
    for warning in reply.get_mut("warnings").and_then(Value::as_array_mut).into_iter().flatten() {
        *warning = lines.restore_warning(&cell(warning)).into();
    }
    Ok(reply)
}

impl Write {
    /// The flags that the deletion of a snapshot has no use for, and whether each is given.
    pub fn beyond_deletion(&self) -> [(&'static str, bool); 4] {
        [
            ("--dry-run", self.dry_run),
            ("--wait", self.wait.terms().is_some()),
            ("--message", self.attribution.message.is_some()),
            ("a rollout", self.staging.is_given()),
        ]
    }

    pub fn qualify(&self, request: Request) -> Request {
        let request = self
            .staging
            .query(self.attribution.query(request))
            .switch("force", self.force)
            .if_match(self.if_version);
        if self.dry_run { request.dry_run() } else { request }
    }

    pub async fn finish(&self, client: &Client, name: &str, mut reply: Value) -> Outcome {
        warnings(&reply);
        let summary = self.summary(name, &reply);
        let Some(terms) = self.wait.terms().filter(|_| !self.dry_run) else {
            self.output.report(&reply, |page| {
                if self.dry_run && reply["changed"] == true {
                    changes::show(page, &reply["diff"], &reply["proxies"]);
                }
                page.line(&summary);
                rollout::announce(&reply).into_iter().for_each(|line| page.line(&line));
            })?;
            return Ok(Exit::Done);
        };

        // However the wait ends, the user must learn which version was committed.
        if self.output.is_table() {
            term::say(&summary)?;
        }
        if reply["staged"] == true {
            return rollout::wait(client, name, reply, terms, self.output).await;
        }
        let delivery = delivery::follow(client, name, &reply["revision"], terms).await;
        if let Ok(delivery) = &delivery {
            reply["delivery"] = delivery.clone();
        }
        self.output.report(&reply, |_| {})?;
        delivery::conclude(&delivery?, terms, self.output.is_table()).map_err(|failure| {
            match failure.exit {
                Exit::Negative if reply["changed"] == true && reply["version"] != 1 => failure
                    .hint(format!(
                        "`chancery rollback {name}` returns to the last accepted version"
                    )),
                _ => failure,
            }
        })
    }

    fn summary(&self, name: &str, reply: &Value) -> String {
        let (version, hash) = (&reply["version"], short_hash(&reply["hash"]));
        match (reply["changed"] == true, self.dry_run) {
            (false, _) => {
                format!("Snapshot {name} is unchanged at version {version} (hash {hash})")
            }
            (true, true) => format!(
                "Snapshot {name} would be at version {version} (hash {hash}); nothing was stored"
            ),
            (true, false) => format!("Snapshot {name} is now at version {version} (hash {hash})"),
        }
    }
}

pub fn warnings(reply: &Value) {
    for warning in items(&reply["warnings"]) {
        term::warn(&cell(warning));
    }
}
