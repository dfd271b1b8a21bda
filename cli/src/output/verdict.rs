//! With `-o json` or `-o yaml`, a command prints one document, whose `failure` says why it does not exit 0.

use std::sync::{Mutex, OnceLock, PoisonError};

use clap::ArgMatches;
use serde_json::{Value, json};

use super::{Format, Output};
use crate::failure::{Exit, Failure, Outcome};
use crate::term::{self, Page};

/// The format that the command line asks for.
static FORMAT: OnceLock<Format> = OnceLock::new();
/// The result of a command that may still fail.
static HELD: Mutex<Option<Value>> = Mutex::new(None);

pub fn note_format(mut matches: &ArgMatches) {
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    if let Ok(Some(format)) = matches.try_get_one::<Format>("output") {
        _ = FORMAT.set(*format);
    }
}

impl Output {
    /// Like [`Output::report`], for a command that may fail afterwards. JSON and YAML are printed when it ends.
    pub fn report_pending(self, value: &Value, table: impl FnOnce(&mut Page)) -> Outcome {
        if self.is_table() {
            return self.report(value, table);
        }
        *HELD.lock().unwrap_or_else(PoisonError::into_inner) = Some(value.clone());
        Ok(Exit::Done)
    }
}

/// Prints what is held, with the failure if there is one.
pub fn conclude(outcome: Outcome) -> Outcome {
    let output = Output { output: FORMAT.get().copied() };
    let mut document = HELD.lock().unwrap_or_else(PoisonError::into_inner).take();
    // A second document would make the output unreadable.
    if let Err(failure) = &outcome
        && !output.is_table()
        && !term::has_printed()
    {
        document.get_or_insert_default()["failure"] = describe(failure);
    }
    let printed = document.map_or(Ok(Exit::Done), |document| output.report(&document, |_| {}));
    outcome.and_then(|exit| printed.map(|_| exit))
}

fn describe(failure: &Failure) -> Value {
    let mut described = json!({
        "reason": failure.reason(),
        "exit_code": failure.exit as u8,
        "message": chancery_proto::without_keys(&failure.message),
        "errors": failure.findings,
    });
    chancery_proto::hide_keys(&mut described);
    described
}
