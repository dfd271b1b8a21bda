//! Runs the files in `testdata/`, each in both protocol modes. `testdata/README.md` describes them.

use std::collections::BTreeMap;
use std::fmt::Write;

use chancery_proto::Kind;

use super::client::{Client, Item, Received};
use super::history::kind;
use super::replica::Replica;
use crate::admission::Lane;
use crate::stream::take_rejection;
use crate::time::{MILLISECOND, Micros, SECOND};
use crate::wire::Mode;

struct Run {
    replica: Replica,
    client: Client,
    last: BTreeMap<Kind, Received>,
    output: String,
}

impl Run {
    fn line(&mut self, line: &str) {
        let mut words = line.split_whitespace();
        let first = words.next().unwrap();
        let (command, argument) =
            first.split_once('@').map_or((first, None), |(command, name)| (command, Some(name)));
        let (steady_ms, replica) = (self.replica.now / MILLISECOND, &mut self.replica);
        let snapshot = argument.unwrap_or("web");
        let revision = || argument.map(|revision| revision.parse::<usize>().unwrap());
        match command {
            "write" | "queue" => replica.history.write(snapshot, words, steady_ms),
            "stage" => replica.history.stage(words, steady_ms),
            "wave" => replica.history.open_wave(),
            "mark" => replica.history.mark(revision().unwrap()),
            "grant" => {}
            "live" => replica.history.live(Some(snapshot), words),
            "shared" => replica.history.live(None, words),
            "secrets" => replica.history.secrets(words),
            "delete" => replica.history.delete(argument.unwrap()),
            "rejected" => {
                let taken = take_rejection(&mut replica.stream)
                    .map(|rejected| (rejected.version, rejected.accepted));
                return writeln!(self.output, "< {taken:?}").unwrap();
            }
            "connect" | "reconnect" => {
                match words.next() {
                    Some(agent) => self.client = Client::new(self.client.mode, agent),
                    None => self.client.reconnect(),
                }
                replica.connect(words.next().map(kind), revision());
            }
            "disconnect" => replica.connect(None, None),
            "foreign" => {
                for state in self.client.state.values_mut() {
                    state.version = "v42".into();
                    state.versions.values_mut().for_each(|version| *version = "v42".into());
                }
            }
            "sleep" => {
                let seconds: f64 = words.next().unwrap().parse().unwrap();
                let received = replica.sleep((seconds * SECOND as f64) as Micros);
                return self.show(received);
            }
            "status" => {
                let verdict =
                    revision().map_or(replica.verdict(), |at| replica.verdict_on(at as u64));
                let verdict = verdict
                    .map_or("waiting".to_owned(), |verdict| format!("{verdict:?}").to_lowercase());
                return writeln!(self.output, "< {verdict}").unwrap();
            }
            ">" | ">>" => {
                let request = self.request(kind(words.next().unwrap()), words.collect());
                if let Err(error) = self.replica.receive(&request) {
                    return writeln!(self.output, "< end: {error}").unwrap();
                }
                if command == ">>" {
                    return;
                }
            }
            _ => panic!("unknown command {line:?}"),
        }
        match command {
            "write" | "stage" | "wave" | "grant" | "delete" => self.replica.turn(Some(Lane::Full)),
            "queue" | "mark" | "live" | "shared" | "secrets" => {
                self.replica.turn(Some(Lane::Partial))
            }
            _ => {}
        }
        let received = self.replica.poll();
        self.show(received);
    }

    fn request(&mut self, kind: Kind, words: Vec<&str>) -> Vec<u8> {
        let subscribed = self.client.subscribed(kind).unwrap_or_default();
        match words[..] {
            ["ack"] => {
                self.client.accept(&self.last[&kind]);
                self.client.request(kind, subscribed, Some((&self.last[&kind], None)))
            }
            ["nack", error] => {
                self.client.request(kind, subscribed, Some((&self.last[&kind], Some(error))))
            }
            _ => self.client.request(kind, words.into_iter().map(str::to_owned).collect(), None),
        }
    }

    fn show(&mut self, received: Vec<Received>) {
        for response in received {
            let item = |item: &Item| {
                let body = item.body.as_ref().and_then(|body| body.split('>').next());
                let body = body.unwrap_or(&item.name);
                format!(" {body}{}", if item.has_ttl { "~" } else { "" })
            };
            let items: String = response.items.iter().map(item).collect();
            let removed: String = response.removed.iter().map(|name| format!(" -{name}")).collect();
            writeln!(self.output, "< {}{items}{removed}", response.kind).unwrap();
            self.last.insert(response.kind, response);
        }
    }
}

fn read(name: &str, mode: Mode) -> Vec<String> {
    let text =
        std::fs::read_to_string(format!("{}/testdata/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let for_mode = |line: &str| match line.split_once(": ") {
        Some((only @ ("sotw" | "delta"), line)) => {
            (only == mode.to_string()).then(|| line.trim().to_owned())
        }
        _ => Some(line.to_owned()),
    };
    let include = |line: String| {
        line.strip_prefix("include ").map_or_else(|| vec![line.clone()], |file| read(file, mode))
    };
    lines.filter_map(for_mode).flat_map(include).collect()
}

#[test]
fn transcripts() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let names: Vec<_> = names.filter(|name| name.ends_with(".txt")).collect();
    assert!(names.len() > 20);
    let mut failures = String::new();
    for (name, mode) in names.iter().flat_map(|name| [(name, Mode::Sotw), (name, Mode::Delta)]) {
        let expected = read(name, mode);
        let (replica, client) = (Replica::new(mode), Client::new(mode, "envoy"));
        let mut run = Run { replica, client, last: BTreeMap::new(), output: String::new() };
        for line in expected.iter().filter(|line| !line.starts_with('<')) {
            writeln!(run.output, "{line}").unwrap();
            run.line(line);
        }
        let actual: Vec<&str> = run.output.lines().collect();
        let differs =
            |at: &usize| actual.get(*at).copied() != expected.get(*at).map(String::as_str);
        if let Some(at) = (0..=actual.len()).find(differs) {
            let before = actual[at.saturating_sub(6)..at].join("\n");
            let (wanted, got) = (expected.get(at), actual.get(at));
            failures +=
                &format!("{name} in {mode:?}:\n{before}\n  expected {wanted:?}\n  got {got:?}\n\n");
        }
    }
    assert!(failures.is_empty(), "\n{failures}");
}
