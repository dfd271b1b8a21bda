//! Who makes a change, and why.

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
    pub fn message(&self) -> String {
        self.message.clone().unwrap_or_default()
    }

    pub fn author(&self) -> String {
        author_or_login_name(self.author.clone())
    }
}

pub fn author_or_login_name(author: Option<String>) -> String {
    author.or_else(login_name).unwrap_or_default()
}

/// Containers and cron jobs often set none of the variables, so the password file is the last resort.
fn login_name() -> Option<String> {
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
