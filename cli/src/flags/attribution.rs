//! Who makes a change, and why.

use crate::client::Request;

pub const AUTHOR_HELP: &str =
    "Who, for the history [default: your login name]; with a token, it is the token's name";

#[derive(clap::Args)]
pub struct Attribution {
    /// Why, for the history and the audit trail
    #[arg(short, long)]
    pub message: Option<String>,
    #[arg(long, value_name = "NAME", help = AUTHOR_HELP)]
    author: Option<String>,
}

impl Attribution {
    pub fn query(&self, request: Request) -> Request {
        let author = self.author.clone().or_else(login_name);
        request.query("message", self.message.as_ref()).query("author", author)
    }
}

/// Containers and cron jobs often set none of the variables, so the password file is the last resort.
pub fn login_name() -> Option<String> {
    let from_variable = ["USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|name| !name.is_empty()));
    from_variable.or_else(|| {
        let uid = rustix::process::getuid().as_raw().to_string();
        let users = std::fs::read_to_string("/etc/passwd").ok()?;
        let entry = users.lines().find(|line| line.split(':').nth(2) == Some(&uid))?;
        entry.split(':').next().map(str::to_owned)
    })
}
