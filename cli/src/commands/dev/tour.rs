//! What `dev` tells its user. Every command in it must work when pasted into another terminal.

use std::path::Path;

use itertools::Itertools;

use super::ports::loopback;
use super::workspace::{REPLICAS, SNAPSHOT, Workspace};
use crate::flags::api::DEFAULT_SERVER;
use crate::output::table::table;
use crate::process;
use crate::term::{Colour, Page};
use crate::values::shell_quote;

pub struct Running<'a> {
    pub workspace: &'a Workspace,
    pub executable: &'a Path,
    pub pids: [u32; 3],
    pub leader: usize,
    pub envoy_pid: Option<u32>,
}

impl Running<'_> {
    pub fn tour(&self) -> Page {
        let Running { workspace, pids, .. } = self;
        let ports = &workspace.ports;
        let mut page = Page::new();
        let title = format!("Chancery is running, with the snapshot `{SNAPSHOT}` applied.");
        page.coloured_line(&title, Colour::Green);
        page.line("");
        let row = |i: usize| {
            let admin = format!("http://{}", loopback(ports.admin[i]));
            [REPLICAS[i].to_owned(), pids[i].to_string(), admin, loopback(ports.xds[i]).to_string()]
        };
        table(&mut page, ["REPLICA", "PID", "ADMIN", "XDS"], (0..3).map(row));
        page.line("");
        page.line(&format!("The console is at http://{}/", loopback(ports.admin[0])));
        if let Some(pid) = self.envoy_pid {
            let (listener, admin) = (loopback(ports.listener), loopback(ports.envoy_admin));
            page.line(&format!("Envoy (pid {pid}) proxies http://{listener} to a built-in backend; its admin is http://{admin}"));
        }
        let lifetime = if workspace.temporary.is_some() { "removed on exit" } else { "kept" };
        page.line(&format!("Data and logs ({lifetime}): {}", workspace.directory.display()));

        let mut step = |title: &str, commands: &[String]| {
            page.line("");
            page.coloured_line(title, Colour::Bold);
            for command in commands {
                page.coloured_line(&format!("  {command}"), Colour::Cyan);
            }
        };
        let curl = format!("curl -i http://{}/", loopback(ports.listener));
        let all = workspace.admin_addresses();
        // `--server` can be left out while the first replica runs at the default address.
        let is_default = format!("http://{}", all[0]) == DEFAULT_SERVER
            && std::env::var_os("CHANCERY_SERVER").is_none();
        let program = program(self.executable);
        let server = if is_default { String::new() } else { format!(" --server {}", all[0]) };
        let chancery = |words: &str| format!("{program} {words}{server}");
        let example = quoted_path(&workspace.example_file());
        let proxied: Vec<String> = self.envoy_pid.map(|_| curl.clone()).into_iter().collect();
        let wait = if self.envoy_pid.is_some() { "--wait" } else { "--wait --min-proxies 0" };

        let look = ["cluster", "proxies", &format!("get {SNAPSHOT}")].map(chancery);
        step("In another terminal, look around:", &[&proxied[..], &look].concat());
        let apply = chancery(&format!("apply -f - {wait} -m 'Greet in French'"));
        let change = [format!("sed 's/value: hello/value: bonjour/' {example} | {apply}")];
        let review = ["diff", "history"].map(|command| chancery(&format!("{command} {SNAPSHOT}")));
        let title = "Change the x-greeting header, and review the change:";
        step(title, &[&change[..], &proxied, &review].concat());
        let (leader, servers) = (REPLICAS[self.leader], all.join(","));
        let undo = [
            format!("kill -9 {}", pids[self.leader]),
            format!("{program} rollback {SNAPSHOT} {wait} --server {servers}"),
            format!("{program} cluster --server {servers}"),
        ];
        let title = format!("Kill the leader ({leader}), and undo the change through the others:");
        step(&title, &[&undo[..], &proxied].concat());
        if self.envoy_pid.is_none() {
            step(
                "No Envoy is running. With one installed, this proxies to a built-in backend:",
                &[command_line("envoy", &workspace.envoy_arguments()), curl],
            );
        }
        page.line("");
        page.line("Press Ctrl-C to stop.");
        page
    }
}

/// `chancery` if PATH leads to this executable, else its full path, as under `cargo run`.
pub fn program(executable: &Path) -> String {
    let on_path = process::find_program(Path::new("chancery"));
    let is_this =
        on_path.is_some_and(|path| path.canonicalize().is_ok_and(|path| path == executable));
    if is_this { "chancery".to_owned() } else { quoted_path(executable) }
}

pub fn quoted_path(path: &Path) -> String {
    shell_quote(&path.display().to_string())
}

pub fn command_line(program: &str, arguments: &[String]) -> String {
    format!("{program} {}", arguments.iter().map(|argument| shell_quote(argument)).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_survive_a_shell() {
        let words = ["a=127.0.0.1:1", "it's $HOME", "", "*"].map(str::to_owned);
        let line = command_line("printf '<%s>'", &words);
        let output = std::process::Command::new("sh").args(["-c", &line]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), "<a=127.0.0.1:1><it's $HOME><><*>");
    }
}
