//! The command tree, and the rules that hold for every flag in it.

mod config_file;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches};

use crate::commands::audit;
use crate::commands::backup;
use crate::commands::bootstrap;
use crate::commands::certs;
use crate::commands::cluster;
use crate::commands::descriptors;
use crate::commands::dev;
use crate::commands::endpoints;
use crate::commands::manifests;
use crate::commands::manual;
use crate::commands::offline;
use crate::commands::proxies as status;
use crate::commands::restore;
use crate::commands::rollout;
use crate::commands::snapshots::apply;
use crate::commands::snapshots::get as snapshots;
use crate::commands::tokens;
use crate::failure::{Exit, Failure};
use crate::flags::values;
use crate::term;

/// Flags that mean the same to every command that takes them, and so share a variable.
const SHARED: [&str; 8] = [
    "server",
    "request-timeout",
    "retry-for",
    "token",
    "token-file",
    "ca-cert",
    "output",
    "author",
];

const AFTER_HELP: &str = "\
Start with `chancery dev`, which runs a local cluster and says what to try.

Exit codes: 0 done; 1 a negative answer (invalid, differs, rejected, not found); 2 usage;
3 unreachable or timed out; 4 a write's outcome is unknown.";

/// A highly available control plane for Envoy
#[derive(clap::Parser)]
#[command(name = "chancery", bin_name = "chancery", version, after_help = AFTER_HELP)]
pub enum Command {
    /// Run three local replicas with an example applied, and Envoy if one is on PATH
    Dev(dev::Dev),
    /// Run a replica
    Serve(Box<Serve>),
    /// Write Envoy configuration as the next version of a snapshot, or apply Gateway API and Istio manifests
    Apply(apply::Apply),
    /// List snapshots, or print one in a form that `apply` takes back; `get KIND` shows manifests with their status
    Get(snapshots::Get),
    /// Compare files with a snapshot, or two of its versions; exits 1 if they differ
    Diff(apply::Diff),
    /// List a snapshot's versions, newest first
    History(snapshots::History),
    /// Write an earlier version's content as a new version
    Rollback(apply::Rollback),
    /// Watch and steer versions that go out in waves, and set default waves
    Rollout(rollout::Rollout),
    /// Delete a snapshot with its history and its live endpoints; `delete KIND NAME` and `delete -f` delete manifests
    Delete(snapshots::Delete),
    /// Bring back a snapshot that was deleted in the last week, or list those
    Undelete(crate::commands::snapshots::undelete::Undelete),
    /// Manage live endpoints, which change without making versions
    Endpoints(endpoints::Endpoints),
    /// Manage protobuf descriptor sets for extensions that are not built in
    Descriptors(descriptors::Descriptors),
    /// Show connected proxies and whether they have accepted their configuration
    Proxies(status::Proxies),
    /// Stop all changes of configuration but endpoints and rollbacks, until `freeze lift`
    Freeze(crate::commands::freeze::Freeze),
    /// Show the replicas, their leader, and whether they would survive losing a region
    Cluster(cluster::Cluster),
    /// Add, promote and remove replicas, and move the leader
    Member(cluster::Member),
    /// Write the whole store to a file, from a running cluster or a stopped member
    Backup(backup::Backup),
    /// Make the first member of a new cluster from a backup, without a server
    Restore(restore::Restore),
    /// Manage the tokens of the admin API
    Token(tokens::Tokens),
    /// List who changed what, newest first
    Audit(audit::Audit),
    /// Check files without a server
    Validate(offline::Validate),
    /// Print the resources that files would be served as, without a server
    Render(offline::Render),
    /// Say which route of the manifests takes a request, and where it sends it
    Explain(manifests::explain::Explain),
    /// Print a bootstrap that points Envoy or a gRPC client at the replicas
    Bootstrap(bootstrap::Bootstrap),
    /// Print completions for a shell
    Completions(manual::Completions),
    /// Print the manual page
    Man(manual::Man),
    /// Make a CA, and certificates for replicas and proxies
    Certs(certs::Certs),
    #[command(hide = true)]
    DevGuard(dev::Guard),
}

#[derive(clap::Args)]
pub struct Serve {
    /// YAML or JSON file whose keys are these flags' names; flags and variables win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub options: chancery_server::serve::ServeOptions,
}

/// The snapshot that a command acts on, as an argument or as a flag.
#[derive(clap::Args)]
pub struct Target {
    /// The snapshot's name
    #[arg(value_name = "NAME", value_parser = values::name)]
    positional_name: Option<String>,
    /// The snapshot's name, in place of the argument
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    snapshot: Option<String>,
}

impl Target {
    pub fn name(&self) -> Option<&str> {
        self.positional_name.as_deref().or(self.snapshot.as_deref())
    }

    pub fn argument(&self) -> Option<&str> {
        self.positional_name.as_deref()
    }

    pub fn required(&self) -> Result<&str, Failure> {
        self.name().ok_or_else(|| {
            Failure::usage("a snapshot's name is required").hint("`chancery get` lists them")
        })
    }
}

/// Exits by itself for `--help`, `--version` and the usage errors that clap finds.
pub fn parse(argv: Vec<OsString>) -> Result<Command, Failure> {
    let types_token =
        |word: &OsString| word == "--token" || word.as_encoded_bytes().starts_with(b"--token=");
    let command = without_idle_variables(tree(), argv.iter().any(types_token));

    let argv = config_file::extend(&command, shared_flags_last(argv))?;
    let matches =
        command.try_get_matches_from(&argv).unwrap_or_else(|error| exit_with(&error, &argv));
    if matches.subcommand().is_some_and(|(_, matches)| names_two_snapshots(matches)) {
        return Err(Failure::usage("the argument and --snapshot name different snapshots"));
    }
    Ok(Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()))
}

/// clap quotes what was typed as it is, and among its own colours that cannot be told apart afterwards.
fn exit_with(error: &clap::Error, argv: &[OsString]) -> ! {
    let variables =
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CHANCERY_"));
    let mut typed = argv.iter().cloned().chain(variables.map(|(_, value)| value));
    if error.use_stderr() && typed.any(|word| word.to_string_lossy().contains(term::is_unprintable))
    {
        error.to_string().split_terminator('\n').for_each(term::note);
        std::process::exit(Exit::Usage as i32);
    }
    error.exit()
}

pub fn tree() -> clap::Command {
    Command::command().mut_subcommands(|command| with_variables(command, "CHANCERY"))
}

/// Gives each flag its variable. Those of `serve` and the [`SHARED`] ones are `CHANCERY_<FLAG>`. All others carry
/// their command's name, so that a replica's `CHANCERY_DATA_DIR` never reaches `dev`, and a `--force` or
/// `--snapshot` exported for one command never reaches another.
fn with_variables(command: clap::Command, parent: &str) -> clap::Command {
    let shout = |text: &str| text.to_uppercase().replace('-', "_");
    let prefix = match command.get_name() {
        "serve" => parent.to_owned(),
        name => format!("{parent}_{}", shout(name)),
    };
    command
        .mut_args(|arg| {
            let variable = match arg.get_long() {
                Some(long) if SHARED.contains(&long) => format!("CHANCERY_{}", shout(long)),
                Some(long) => format!("{prefix}_{}", shout(long)),
                None => return arg,
            };
            let arg =
                if arg.get_env().is_some() { arg } else { arg.env(variable) }.hide_env_values(true);
            if is_switch(&arg) { arg.value_parser(BoolishValueParser::new()) } else { arg }
        })
        .mut_subcommands(|command| with_variables(command, &prefix))
}

/// Gives an argument that several commands share another help in one of them.
pub fn reword(id: &'static str, help: &'static str) -> impl Fn(Arg) -> Arg {
    move |arg| if arg.get_id() == id { arg.help(help) } else { arg }
}

pub fn is_switch(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::SetTrue)
}

/// Templates and Compose files leave unused variables empty; clap would take that as a value. And a token on the command
/// line wins over the variable that names a token's file.
fn without_idle_variables(command: clap::Command, types_token: bool) -> clap::Command {
    let is_idle = |arg: &Arg| {
        arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty())
            || (types_token && arg.get_long() == Some("token-file"))
    };
    command
        .mut_args(|arg| if is_idle(&arg) { arg.env(None) } else { arg })
        .mut_subcommands(|command| without_idle_variables(command, types_token))
}

/// Lets `chancery --server URL get` mean `chancery get --server URL`. Declaring such flags on the root would make
/// `serve` accept them too, and fail on their variables.
fn shared_flags_last(mut argv: Vec<OsString>) -> Vec<OsString> {
    let mut command = 1;
    while let Some(word) = argv.get(command).and_then(|word| word.to_str()) {
        let (flag, has_value) = match word.strip_prefix("--") {
            Some(long) => long.split_once('=').map_or((long, false), |(flag, _)| (flag, true)),
            None if word.starts_with("-o") => ("output", word.len() > 2),
            None => break,
        };
        if !SHARED.contains(&flag) {
            break;
        }
        command += if has_value { 1 } else { 2 };
    }
    if command < argv.len() {
        argv[1..=command].rotate_right(1);
    }
    argv
}

/// The argument wins over the flag's variable, but not over the flag.
fn names_two_snapshots(matches: &ArgMatches) -> bool {
    let typed = |id| {
        let value = matches.try_get_one::<String>(id).ok().flatten()?;
        (matches.value_source(id) == Some(ValueSource::CommandLine)).then_some(value)
    };
    typed("positional_name").zip(typed("snapshot")).is_some_and(|(argument, flag)| argument != flag)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Every flag, with the path of its command.
    fn flags(command: &clap::Command, path: &str) -> Vec<(String, Arg)> {
        let own = command
            .get_arguments()
            .filter(|arg| !arg.is_positional())
            .map(|arg| (path.to_owned(), arg.clone()));
        let nested = command
            .get_subcommands()
            .flat_map(|sub| flags(sub, format!("{path} {}", sub.get_name()).trim()));
        own.chain(nested).collect()
    }

    #[test]
    fn the_tree_is_consistent() {
        tree().debug_assert();
    }

    #[test]
    fn every_flag_has_a_variable_and_help() {
        let flags = flags(&tree(), "");
        assert!(flags.len() > 80);
        for (path, arg) in flags {
            let variable = arg.get_env().unwrap_or_default().to_string_lossy();
            let flag = arg.get_long().unwrap().to_uppercase().replace('-', "_");
            assert!(
                variable.starts_with("CHANCERY_") && variable.ends_with(&flag),
                "{path} {flag}: {variable}"
            );
            assert!(arg.get_help().is_some(), "{path} {flag} has no help");
        }
    }

    #[test]
    fn only_shared_flags_share_a_variable() {
        let mut users = BTreeMap::<_, Vec<_>>::new();
        for (path, arg) in flags(&tree(), "") {
            users.entry(arg.get_env().unwrap().to_owned()).or_default().push((path, arg));
        }
        for (variable, users) in users.iter().filter(|(_, users)| users.len() > 1) {
            for (path, arg) in users {
                assert!(SHARED.contains(&arg.get_long().unwrap()), "{variable:?} reaches {path}");
                assert!(
                    !["serve", "dev", "bootstrap"].contains(&path.as_str()),
                    "{variable:?} reaches {path}"
                );
                assert_eq!(
                    arg.get_help(),
                    users[0].1.get_help(),
                    "{variable:?} means something else to {path}"
                );
            }
        }
    }

    #[test]
    fn the_manual_names_every_flag() {
        let manual =
            concat!(include_str!("../../../docs/cli.md"), include_str!("../../../docs/serve.md"));
        for (path, arg) in flags(&tree(), "").iter().filter(|(_, arg)| !arg.is_hide_set()) {
            let flag = format!("--{}", arg.get_long().unwrap());
            assert!(manual.contains(&flag), "docs/cli.md and serve.md lack {path} {flag}");
        }
    }

    #[test]
    fn shared_flags_may_come_before_the_command() {
        for (typed, meant) in [
            ("chancery --server a -ojson get x", "chancery get --server a -ojson x"),
            (
                "chancery --server=a -o json endpoints list",
                "chancery endpoints --server=a -o json list",
            ),
            ("chancery get -o json", "chancery get -o json"),
            ("chancery --server", "chancery --server"),
            ("chancery --help", "chancery --help"),
            ("chancery", "chancery"),
        ] {
            let words = |line: &str| line.split(' ').map(OsString::from).collect::<Vec<_>>();
            assert_eq!(shared_flags_last(words(typed)), words(meant));
        }
    }
}
