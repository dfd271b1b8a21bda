//! Parses the command line, with the rules that hold for every flag.

mod config_file;
#[cfg(test)]
mod reference;

use std::ffi::OsString;

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches};

use self::config_file::is_switch;
use crate::commands::Command;
use crate::failure::{Exit, Failure};
use crate::{output, term};

/// Flags that mean the same to every command that takes them, and so share a variable.
const SHARED_FLAGS: [&str; 8] = [
    "server",
    "request-timeout",
    "retry-for",
    "token",
    "token-file",
    "ca-cert",
    "output",
    "author",
];

/// Exits by itself for `--help`, `--version` and the usage errors that clap finds.
pub fn parse(argv: Vec<OsString>) -> Result<Command, Failure> {
    let is_token_flag =
        |word: &OsString| word == "--token" || word.as_encoded_bytes().starts_with(b"--token=");
    let command = without_ignored_variables(tree(), argv.iter().any(is_token_flag));

    let argv = config_file::extend(&command, shared_flags_last(argv))?;
    let matches =
        command.try_get_matches_from(&argv).unwrap_or_else(|error| exit_with(&error, &argv));
    output::verdict::note_format(&matches);
    if matches.subcommand().is_some_and(|(_, matches)| names_two_snapshots(matches)) {
        return Err(Failure::usage("the argument and --snapshot name different snapshots"));
    }
    Ok(Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()))
}

/// clap quotes input unescaped, and control characters from the input cannot be told from clap's
/// own colours. If the input holds any, the error is printed escaped and without colour.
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

/// Gives each flag its variable. Those of `serve` and the [`SHARED_FLAGS`] ones are `CHANCERY_<FLAG>`. All others carry
/// their command's name, so that a replica's `CHANCERY_DATA_DIR` never reaches `dev`, and a `--force` or
/// `--snapshot` exported for one command never reaches another.
fn with_variables(command: clap::Command, parent: &str) -> clap::Command {
    let upper_snake_case = |text: &str| text.to_uppercase().replace('-', "_");
    let prefix = match command.get_name() {
        "serve" => parent.to_owned(),
        name => format!("{parent}_{}", upper_snake_case(name)),
    };
    command
        .mut_args(|arg| {
            let Some(long) = arg.get_long() else { return arg };
            let prefix = if SHARED_FLAGS.contains(&long) { "CHANCERY" } else { &prefix };
            let variable = format!("{prefix}_{}", upper_snake_case(long));
            let arg =
                if arg.get_env().is_some() { arg } else { arg.env(variable) }.hide_env_values(true);
            if is_switch(&arg) { arg.value_parser(BoolishValueParser::new()) } else { arg }
        })
        .mut_subcommands(|command| with_variables(command, &prefix))
}

/// Detaches the variables that must be ignored. An empty one counts as unset, because templates and
/// Compose files leave unused variables empty. `--token` wins over `CHANCERY_TOKEN_FILE`.
fn without_ignored_variables(command: clap::Command, has_token_flag: bool) -> clap::Command {
    let is_ignored = |arg: &Arg| {
        arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty())
            || (has_token_flag && arg.get_long() == Some("token-file"))
    };
    command
        .mut_args(|arg| if is_ignored(&arg) { arg.env(None) } else { arg })
        .mut_subcommands(|command| without_ignored_variables(command, has_token_flag))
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
        if !SHARED_FLAGS.contains(&flag) {
            break;
        }
        command += if has_value { 1 } else { 2 };
    }
    if command < argv.len() {
        argv[1..=command].rotate_right(1);
    }
    argv
}

/// The argument overrides the variable of `--snapshot`, but must agree with the flag itself.
fn names_two_snapshots(matches: &ArgMatches) -> bool {
    let typed = |id| {
        let value = matches.try_get_one::<String>(id).ok().flatten()?;
        (matches.value_source(id) == Some(ValueSource::CommandLine)).then_some(value)
    };
    typed("positional_name").zip(typed("snapshot")).is_some_and(|(argument, flag)| argument != flag)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// Every flag, with the path of its command.
    fn flags(command: &clap::Command, path: &str) -> Vec<(String, Arg)> {
        let own = command.get_arguments().filter(|arg| !arg.is_positional());
        let nested = |sub: &clap::Command| flags(sub, format!("{path} {}", sub.get_name()).trim());
        let own = own.map(|arg| (path.to_owned(), arg.clone()));
        own.chain(command.get_subcommands().flat_map(nested)).collect()
    }

    #[test]
    fn the_flag_reference_is_up_to_date() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/flags.md");
        let generated = reference::markdown(&tree());
        if std::env::var_os("CHANCERY_BLESS").is_some() {
            std::fs::write(path, &generated).unwrap();
        }
        let is_current = std::fs::read_to_string(path).is_ok_and(|stored| stored == generated);
        assert!(is_current, "docs/flags.md is out of date; run `{}`", reference::REGENERATE);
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
            assert!(variable.starts_with("CHANCERY_"), "{path} {flag}: {variable}");
            assert!(variable.ends_with(&flag), "{path} {flag}: {variable}");
            assert!(arg.get_help().is_some(), "{path} {flag} has no help");
        }
    }

    #[test]
    fn only_shared_flags_share_a_variable() {
        let flags = flags(&tree(), "");
        let users = flags.iter().into_group_map_by(|(_, arg)| arg.get_env().unwrap());
        for (variable, users) in users.iter().filter(|(_, users)| users.len() > 1) {
            for (path, arg) in users {
                let case = format!("{variable:?} reaches {path}");
                assert!(SHARED_FLAGS.contains(&arg.get_long().unwrap()), "{case}");
                assert!(!["serve", "dev", "bootstrap"].contains(&path.as_str()), "{case}");
                assert_eq!(arg.get_help(), users[0].1.get_help(), "{case}");
            }
        }
    }

    #[test]
    fn shared_flags_may_come_before_the_command() {
        for (typed, meant) in [
            ("--server a -ojson get x", "get --server a -ojson x"),
            ("--server=a -o json endpoints list", "endpoints --server=a -o json list"),
            ("get -o json", "get -o json"),
            ("--server", "--server"),
            ("--help", "--help"),
            ("", ""),
        ] {
            let words =
                |line| format!("chancery {line}").split_whitespace().map_into().collect_vec();
            assert_eq!(shared_flags_last(words(typed)), words(meant));
        }
    }
}
