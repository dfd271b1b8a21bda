//! `proxies ID`.

use chancery_api::client::routes;
use chancery_api::diagnosis::{
    Cause, Diagnosis, DiagnosisParams, Exchange, Process, ResourceGroup, Sighting,
};
use itertools::Itertools;

use crate::failure::{Exit, Outcome};
use crate::flags::api::ApiFlags;
use crate::output::table::{table, time};
use crate::term::{self, Colour, Page};

/// More would not fit on a screen. `-o json` has up to 20.
const NAMES_SHOWN: usize = 5;

pub async fn run(id: &str, reveal: bool, api: ApiFlags) -> Outcome {
    let request = routes::diagnose_proxy(id, &DiagnosisParams { reveal, stale: false });
    let diagnosis = api.client()?.send(&request).await?;
    api.output.report(&diagnosis.json, |page| describe(page, &diagnosis))?;
    for replica in &diagnosis.unreachable {
        term::warn(&format!("replica {replica} gave no answer, so a process there is not shown"));
    }
    if diagnosis.stale {
        term::warn("no quorum answered, so there may be a later version");
    }
    Ok(match diagnosis.processes[..] {
        [] if diagnosis.cause == Cause::Unknown => Exit::Unreachable,
        [] => Exit::Negative,
        _ => Exit::Done,
    })
}

fn describe(page: &mut Page, diagnosis: &Diagnosis) {
    let colour = if diagnosis.cause == Cause::Current { Colour::Green } else { Colour::Bold };
    page.coloured_line(&diagnosis.verdict, colour);
    for (label, seen) in [("Last seen", &diagnosis.last_seen), ("Refused", &diagnosis.denied)] {
        let Some(Sighting { replica, selection, time: at, .. }) = seen else { continue };
        page.line("");
        fact(page, label, &format!("{} on replica {replica}", time(at)));
        fact(page, "Snapshot", selection);
    }
    let Some((first, others)) = diagnosis.processes.split_first() else { return };
    page.line("");
    describe_process(page, first);
    if !others.is_empty() {
        page.line("");
        page.coloured_line("Other processes with this id:", Colour::Bold);
        page.lines(others.iter().map(|process| process.verdict.clone()));
    }
    if diagnosis.omitted > 0 {
        page.line(&format!("And {} more, none of them worse off.", diagnosis.omitted));
    }
}

fn fact(page: &mut Page, label: &str, text: &str) {
    page.line(&format!("{:<13}{text}", format!("{label}:")));
}

fn describe_process(page: &mut Page, process: &Process) {
    let Process { proxy, selection, waiting_for, resources, exchanges, .. } = process;
    let since = time(&chancery_api::common::rfc3339(proxy.connected_ms));
    let client = format!("{} {} {}", proxy.user_agent, proxy.envoy_version, proxy.protocol);
    let (replica, address, client) = (&proxy.replica, &proxy.address, client.trim());
    fact(page, "Replica", &format!("{replica}, since {since}, from {address} ({client})"));
    fact(page, "Snapshot", selection);
    if let Some((current, target)) = process.current_version.zip(process.target_version) {
        let accepted = proxy.version.map_or("none".to_owned(), |version| version.to_string());
        fact(
            page,
            "Version",
            &format!(
                "{current} is current, {target} is meant for it, {accepted} was accepted in full"
            ),
        );
    }
    if let Some(name) = &process.rollout {
        let wave = proxy.wave.map(|wave| format!("in wave {wave}; ")).unwrap_or_default();
        fact(page, "Rollout", &format!("{wave}see `chancery rollout status {name}`"));
    }
    if let Some(what) = waiting_for {
        fact(page, "Waiting for", what);
    }
    for error in proxy.types.values().filter_map(|status| status.error.as_ref()).unique() {
        fact(page, "Error", error.trim_end());
    }
    if !resources.is_empty() {
        page.line("");
        table(page, ["TYPE", "STATE", "COUNT", "NAMES"], resources.iter().map(resource_row));
    }
    if !exchanges.is_empty() {
        page.line("");
        let header = ["LAST-SENT", "TYPE", "VERSION", "ANSWER", "AFTER"];
        table(page, header, exchanges.iter().map(exchange_row));
    }
}

fn resource_row(group: &ResourceGroup) -> [String; 4] {
    let shown = group.names.iter().take(NAMES_SHOWN).map(String::as_str);
    let names = shown.chain((group.count > NAMES_SHOWN).then_some("...")).join(", ");
    [group.kind.clone(), group.state.clone(), group.count.to_string(), names]
}

fn exchange_row(exchange: &Exchange) -> [String; 5] {
    let Exchange { kind, version, sent, answer, answered_after_ms } = exchange;
    let after = answered_after_ms.map(|ms| format!("{ms}ms")).unwrap_or_default();
    [time(sent), kind.clone(), version.to_string(), answer.clone(), after]
}
