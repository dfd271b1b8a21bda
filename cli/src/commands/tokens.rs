//! `token`.

use std::time::Duration;

use chancery_api::client::{Client, routes};
use chancery_api::common::ListParams;
use chancery_api::tokens::{NewToken, Role, Token, TokenWriteParams};
use chancery_catalog::tokens::{hash_secret, new_secret};
use serde_json::json;

use crate::failure::{Exit, Failure, Outcome};
use crate::flags::api::{ApiCommand, StaleFlag};
use crate::output::Output;
use crate::output::table::{optional, time};
use crate::{term, values};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Make a token and print it, once; once a token exists, the API always needs one
    Create(Create),
    /// List the tokens, without their secrets
    List(StaleFlag),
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
pub struct Create {
    /// The identity that history and the audit trail are to show
    #[arg(value_parser = values::name)]
    name: String,
    /// What it may do
    #[arg(long, value_parser = values::one_of::<Role>(&["read", "endpoints", "write", "admin"]))]
    role: Role,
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

pub async fn run(ApiCommand { action, api }: ApiCommand<Action>) -> Outcome {
    let (client, output) = (api.client()?, api.output);
    match &action {
        Action::Create(create) => create.run(client, output).await,
        Action::Revoke { name, force } => {
            let request = routes::revoke_token(name, &TokenWriteParams { force: *force });
            let reply = client.send(&request).await?;
            output.sentence(&reply.json, &format!("Token {name} is revoked"))
        }
        Action::List(StaleFlag { stale }) => {
            let params = ListParams { stale: *stale, ..ListParams::default() };
            let list = client.list(&routes::list_tokens(&params), None).await?;
            let header =
                ["NAME", "ROLE", "PREFIXES", "STATE", "EXPIRES", "CREATED", "BY", "NAMESPACES"];
            let if_empty = "No tokens; `chancery token create NAME --role admin` makes one";
            output.list(&list.json, header, list.tokens.iter().map(row), if_empty)
        }
    }
}

fn row(token: &Token) -> [String; 8] {
    [
        token.name.clone(),
        token.role.to_string(),
        token.prefixes.join(","),
        if token.expired { "expired" } else { "valid" }.to_owned(),
        optional(token.expires.as_deref().map(time)),
        time(&token.created),
        optional(token.created_by.as_ref()),
        token.namespaces.join(","),
    ]
}

impl Create {
    /// The secret is made here and only its hash is sent, so a lost reply does not lose the secret.
    async fn run(&self, client: Client, output: Output) -> Outcome {
        let secret = new_secret().map_err(Failure::negative)?;
        let token = NewToken {
            name: self.name.clone(),
            role: self.role,
            prefixes: self.prefix.clone(),
            namespaces: self.namespace.clone(),
            ttl: self.ttl.map(values::format_duration),
            sha256: Some(hash_secret(&secret)),
        };
        let request = routes::create_token(&TokenWriteParams { force: self.force }, &token);
        let mut report = match client.send(&request).await {
            // Once the first token exists, a retry of the request that made it is refused for
            // having none. If the new secret works, the token was made.
            Err(error) if error.is_in_doubt() => {
                let client = client.with_token(&secret);
                client.send(&routes::list_members()).await.map_err(|_| error)?;
                json!({"name": self.name})
            }
            reply => reply?.json,
        };
        report["token"] = secret.as_str().into();
        output.sentence(&report, &secret)?;
        let name = &self.name;
        term::note(&format!("Token {name} is created. Keep it now: it cannot be shown again"));
        Ok(Exit::Done)
    }
}
