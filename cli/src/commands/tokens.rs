//! `token`.

use std::time::Duration;

use chancery_server::catalog::tokens::{hash_secret, new_secret};
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Client, Connection, Request};
use crate::failure::{Exit, Failure, Outcome};
use crate::flags::values;
use crate::output::{Output, cell, items, table, time};
use crate::term;

#[derive(clap::Args)]
pub struct Tokens {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token and print it, once; from the first one on, the API needs a token for good
    Create(Create),
    /// List the tokens, without their secrets
    List {
        /// Read what the replica has, which works without a quorum but may be out of date
        #[arg(long)]
        stale: bool,
    },
    /// Revoke a token
    Revoke {
        /// The token's name
        #[arg(value_parser = values::name)]
        name: String,
        /// Revoke it even if it is the last admin token
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct Create {
    /// The identity that history and the audit trail are to show
    #[arg(value_parser = values::name)]
    name: String,
    /// What it may do
    #[arg(long, value_parser = ["read", "endpoints", "write", "admin"])]
    role: String,
    /// Limit it to the snapshots that this covers: shop covers shop and shop-eu, and not shopping
    #[arg(long, value_name = "PREFIX", value_parser = values::name)]
    prefix: Vec<String>,
    /// Limit it to the manifests of this namespace, and to the snapshots of any --prefix
    #[arg(long, value_name = "NAMESPACE")]
    namespace: Vec<String>,
    /// How long it is valid, such as 12h or 90d [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = chancery_api::duration::parse_unlimited)]
    ttl: Option<Duration>,
    /// Make it even if it is the first token and not an admin's
    #[arg(long)]
    force: bool,
}

impl Tokens {
    pub async fn run(self) -> Outcome {
        let client = self.connection.client()?;
        match &self.action {
            Action::Create(create) => {
                let reply = create.send(client).await?;
                self.output.report(&reply, |page| page.line(&cell(&reply["token"])))?;
                term::note(&format!(
                    "Token {} is created. Keep it now: it cannot be shown again",
                    create.name
                ));
            }
            Action::Revoke { name, force } => {
                let reply = client
                    .send(&Request::delete(&["tokens", name]).switch("force", *force))
                    .await?;
                self.output
                    .report(&reply, |page| page.line(&format!("Token {name} is revoked")))?;
            }
            Action::List { stale } => {
                let list = client
                    .list(Request::get(&["tokens"]).switch("stale", *stale), "tokens", None)
                    .await?;
                self.output.report(&list, |page| match items(&list["tokens"]) {
                    [] => {
                        term::note("No tokens; `chancery token create NAME --role admin` makes one")
                    }
                    tokens => table(
                        page,
                        [
                            "NAME",
                            "ROLE",
                            "PREFIXES",
                            "STATE",
                            "EXPIRES",
                            "CREATED",
                            "BY",
                            "NAMESPACES",
                        ],
                        tokens.iter().map(row),
                    ),
                })?;
            }
        }
        Ok(Exit::Done)
    }
}

fn row(token: &Value) -> [String; 8] {
    let [name, role, by] = ["name", "role", "created_by"].map(|field| cell(&token[field]));
    let prefixes: Vec<_> = items(&token["prefixes"]).iter().map(cell).collect();
    let state = if token["expired"] == true { "expired" } else { "valid" };
    [
        name,
        role,
        prefixes.join(","),
        state.to_owned(),
        time(&token["expires"]),
        time(&token["created"]),
        by,
        items(&token["namespaces"]).iter().map(cell).collect::<Vec<_>>().join(","),
    ]
}

impl Create {
    /// The secret is made here and only its hash is sent, so a reply that is lost does not take the secret with it.
    async fn send(&self, client: Client) -> Result<Value, Failure> {
        let secret = new_secret().map_err(Failure::negative)?;
        let mut body = json!({
            "name": self.name, "role": self.role, "prefixes": self.prefix,
            "ttl": self.ttl.map(values::show_duration), "sha256": hash_secret(&secret),
        });
        // Replicas of earlier releases refuse the field.
        if !self.namespace.is_empty() {
            body["namespaces"] = json!(self.namespace);
        }
        let request =
            Request::write(Method::POST, &["tokens"], body.to_string()).switch("force", self.force);
        let mut reply = match client.send(&request).await {
            // The first token shuts out the repeat of the very request that made it. If it works, it was made.
            Err(failure) if failure.exit == Exit::Unknown => {
                client
                    .with_token(&secret)
                    .send(&Request::get(&["members"]))
                    .await
                    .map_err(|_| failure)?;
                json!({"name": self.name})
            }
            reply => reply?,
        };
        reply["token"] = secret.into();
        Ok(reply)
    }
}
