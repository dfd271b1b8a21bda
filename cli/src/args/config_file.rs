//! `serve --config FILE`. The file's settings become flags, so they pass the same parsers, and a new flag needs no
//! code here.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use itertools::Itertools;
use serde_json::Value;

use crate::failure::{Exit, Failure};
use crate::input;

pub fn is_switch(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::SetTrue)
}

/// Appends a flag for each setting of the file that neither a flag nor a variable gives.
pub fn extend(root: &Command, mut argv: Vec<OsString>) -> Result<Vec<OsString>, Failure> {
    let is_serve = argv.get(1).is_some_and(|word| word == "serve");
    let Some(serve) = root.find_subcommand("serve").filter(|_| is_serve) else { return Ok(argv) };
    // A required flag may be in the file. The real parse reports any other error again.
    let serve = serve.clone().mut_args(|arg| arg.required(false));
    let Ok(given) = serve.clone().try_get_matches_from(&argv[1..]) else { return Ok(argv) };
    let Some(path) = given.get_one::<PathBuf>("config") else { return Ok(argv) };

    let name = path.display().to_string();
    let unusable = |failure: Failure| Failure {
        exit: Exit::Usage,
        message: format!("the config file {name} is invalid"),
        ..failure.in_file(&name)
    };
    let bytes =
        input::read_file(path).map_err(|failure| Failure { exit: Exit::Usage, ..failure })?;
    let settings =
        chancery_proto::read_value(&bytes).map_err(|problems| unusable(problems.into()))?;
    let flags = flags(&serve, &given, &settings)
        .map_err(|errors| unusable(Failure::usage("").details(errors)))?;
    argv.splice(2..2, flags.into_iter().map(OsString::from));
    Ok(argv)
}

fn flags(
    serve: &Command,
    given: &ArgMatches,
    settings: &Value,
) -> Result<Vec<String>, Vec<String>> {
    let Value::Object(settings) = settings else {
        return Err(vec!["expected a mapping from flag names to values".to_owned()]);
    };
    let known: Vec<(&str, &Arg)> = serve
        .get_arguments()
        .filter(|arg| arg.get_id() != "config")
        .filter_map(|arg| Some((arg.get_long()?, arg)))
        .collect();
    let (mut flags, mut errors, mut seen) = (Vec::new(), Vec::new(), Vec::new());
    for (key, value) in settings {
        let long = key.replace('_', "-");
        let Some(&(long, arg)) = known.iter().find(|(known, _)| *known == long) else {
            let visible = known.iter().filter(|(_, arg)| !arg.is_hide_set());
            errors.push(unknown_key(key, visible.map(|(long, _)| *long)));
            continue;
        };
        if seen.contains(&long) {
            errors.push(format!("{key}: given twice, with dashes and with underscores"));
        }
        seen.push(long);
        // A setting that is overridden is checked all the same, or it would fail only once the override is gone.
        let source = given.value_source(arg.get_id().as_str());
        let overridden = source.is_some_and(|source| source != ValueSource::DefaultValue);
        match to_flags(long, arg, value).and_then(|words| check_values(serve, words)) {
            Ok(_) if overridden => {}
            Ok(words) => flags.extend(words),
            Err(why) => errors.push(format!("{key}: {why}")),
        }
    }
    if errors.is_empty() { Ok(flags) } else { Err(errors) }
}

fn unknown_key<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> String {
    let typed = key.to_lowercase().replace('_', "-");
    let best =
        known.map(|long| (strsim::jaro(&typed, long), long)).max_by(|a, b| a.0.total_cmp(&b.0));
    match best.filter(|(similarity, _)| *similarity > 0.75) {
        Some((_, long)) => {
            let long = long.replace('-', if key.contains('_') { "_" } else { "-" });
            format!("{key}: unknown key; did you mean `{long}`?")
        }
        None => format!("{key}: unknown key; the keys are the flags in `chancery serve --help`"),
    }
}

/// Turns one setting into flags. A list stands for `a,b` and a mapping for `a=1,b=2`.
fn to_flags(long: &str, arg: &Arg, value: &Value) -> Result<Vec<String>, String> {
    let scalar = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("expected a string or a number".to_owned()),
    };
    let repeats = matches!(arg.get_action(), ArgAction::Append);
    let values: Vec<String> = match value {
        Value::Null => return Ok(Vec::new()),
        Value::Bool(on) if is_switch(arg) => {
            return Ok(on.then(|| format!("--{long}")).into_iter().collect());
        }
        _ if is_switch(arg) => return Err("expected true or false".to_owned()),
        Value::Array(items) if repeats => items.iter().map(scalar).collect::<Result<_, _>>()?,
        Value::Object(entries) if repeats => entries
            .iter()
            .map(|(key, value)| Ok(format!("{key}={}", scalar(value)?)))
            .collect::<Result<_, String>>()?,
        single => vec![scalar(single)?],
    };
    Ok(values.into_iter().map(|value| format!("--{long}={value}")).collect())
}

fn check_values(serve: &Command, words: Vec<String>) -> Result<Vec<String>, String> {
    let error = serve.clone().no_binary_name(true).try_get_matches_from(&words).err();
    let kinds = [ErrorKind::InvalidValue, ErrorKind::ValueValidation];
    let Some(error) = error.filter(|error| kinds.contains(&error.kind())) else { return Ok(words) };
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
    Err(lines.map(str::trim).join(" "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn merged(typed: &[&str], settings: Value) -> Result<Vec<String>, Vec<String>> {
        let serve = Command::new("serve").no_binary_name(true).args([
            Arg::new("config").long("config"),
            Arg::new("data_dir").long("data-dir").default_value("data"),
            Arg::new("limit").long("history-limit").value_parser(clap::value_parser!(u32)),
            Arg::new("members")
                .long("initial-cluster")
                .action(ArgAction::Append)
                .value_delimiter(','),
            Arg::new("quiet").long("quiet").action(ArgAction::SetTrue),
        ]);
        flags(&serve, &serve.clone().get_matches_from(typed), &settings)
    }

    #[test]
    fn settings_become_flags() {
        let settings = json!({"data_dir": "-d", "history-limit": 5, "quiet": true, "initial_cluster": {"a": "h:1"}});
        assert_eq!(
            merged(&[], settings).unwrap(),
            ["--data-dir=-d", "--history-limit=5", "--quiet", "--initial-cluster=a=h:1"]
        );
        let settings =
            json!({"quiet": false, "data-dir": null, "initial-cluster": ["a=h:1", "b=h:2"]});
        assert_eq!(
            merged(&[], settings).unwrap(),
            ["--initial-cluster=a=h:1", "--initial-cluster=b=h:2"]
        );
    }

    #[test]
    fn a_flag_wins_over_the_file() {
        let settings = json!({"data-dir": "file", "history-limit": 5});
        assert_eq!(merged(&["--data-dir", "flag"], settings).unwrap(), ["--history-limit=5"]);
    }

    #[test]
    fn every_mistake_is_reported_at_once() {
        let settings = json!({"data_dri": "d", "history-limit": "many", "quiet": 1, "config": "x", "data-dir": [1]});
        let errors = merged(&["--history-limit=1"], settings).unwrap_err();
        assert_eq!(errors[0], "data_dri: unknown key; did you mean `data_dir`?");
        assert!(errors[1].starts_with("history-limit: invalid value 'many'"), "{errors:?}");
        assert_eq!(errors[2], "quiet: expected true or false");
        assert!(errors[3].starts_with("config: unknown key"));
        assert_eq!(errors[4], "data-dir: expected a string or a number");
        let errors = merged(&[], json!({"data-dir": "a", "data_dir": "b"})).unwrap_err();
        assert!(errors[0].contains("twice"));
        assert!(merged(&[], json!([])).is_err());
    }
}
