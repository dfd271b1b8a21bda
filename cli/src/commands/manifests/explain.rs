//! `explain`.

use std::path::PathBuf;

use chancery_api::client::routes;
use chancery_api::manifests::ExplainParams;
use chancery_manifests::Explanation;
use serde::Deserialize;
use serde_json::json;

use super::offline;
use crate::failure::{Exit, Failure, Outcome};
use crate::flags::connection::ConnectionFlags;
use crate::flags::input::InputFlags;
use crate::flags::target::RoleFlags;
use crate::output::Output;
use crate::term::{self, Colour};

#[derive(clap::Args)]
pub struct Explain {
    /// The request's URL; its port picks the listener, and tls:// or tcp:// is a connection that is passed on whole
    url: String,
    #[command(flatten)]
    role: RoleFlags,
    /// The request's method
    #[arg(short = 'X', long, default_value = "GET")]
    method: String,
    /// A header of the request
    #[arg(short = 'H', long, value_name = "NAME: VALUE", value_parser = parse_header)]
    header: Vec<(String, String)>,
    /// Ask these manifests, without a server: a file, a directory, or - for stdin
    #[arg(short, long, value_name = "FILE|DIR|-")]
    file: Vec<PathBuf>,
    #[command(flatten)]
    input: InputFlags,
    /// Read what the replica has, which works without a quorum but may be out of date
    #[arg(long)]
    stale: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: ConnectionFlags,
}

fn parse_header(line: &str) -> Result<(String, String), &'static str> {
    let (name, value) = line
        .split_once(':')
        .filter(|(name, _)| !name.trim().is_empty())
        .ok_or("expected NAME: VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

impl Explain {
    pub async fn run(self) -> Outcome {
        let role = self.role.get().ok_or_else(|| {
            Failure::usage("a proxy's role is required")
                .hint("pass --gateway NAMESPACE/NAME, --selector KEY=VALUE or --sidecar NAMESPACE")
        })?;
        let reply = if self.file.is_empty() {
            let header =
                self.header.iter().map(|(name, value)| format!("{name}: {value}")).collect();
            let params =
                ExplainParams { url: self.url, method: self.method, header, stale: self.stale };
            self.connection.client()?.send(&routes::explain(&role.to_string(), &params)).await?.body
        } else {
            let (objects, warnings) = offline::read(&self.input.read(&self.file)?, &self.input)?;
            term::warn_all(&warnings);
            let request = chancery_manifests::Request {
                url: self.url,
                method: self.method,
                headers: self.header,
            };
            let explained = chancery_manifests::explain(&objects, role, &request);
            json!(explained.map_err(|error| Failure::negative(error.to_string()))?)
        };
        let lines = Explanation::deserialize(&reply).map(|explanation| explanation.lines());
        self.output.report(&reply, |page| match lines {
            Ok(lines) => {
                let width = lines.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
                for (label, text) in lines {
                    page.span(&format!("{label:width$}  "), Some(Colour::Bold));
                    page.line(&text);
                }
            }
            // A later release may know of other actions.
            Err(_) => chancery_proto::to_yaml(&reply).lines().for_each(|line| page.line(line)),
        })?;
        Ok(Exit::Done)
    }
}
