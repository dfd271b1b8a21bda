//! The only place that writes to the terminal. Text from users, replicas and proxies is escaped here, and nothing
//! here panics when a stream is closed.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use chancery_proto::without_keys;

/// Stdout could not be written.
pub struct StdoutError(pub io::Error);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colour {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

/// Whether a character could move the cursor, start an escape sequence or reorder what the reader sees.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn escape(text: &str) -> String {
    escape_with(text, |c| c.escape_default().to_string())
}

pub fn escape_with(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) { escaped += &escape(c) } else { escaped.push(c) }
    }
    escaped
}

fn is_interactive(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

fn wants_colour(stream: &impl IsTerminal) -> bool {
    is_interactive(stream) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

fn paint(text: &str, colour: Option<Colour>) -> String {
    match colour {
        Some(colour) => format!("\x1b[{}m{}\x1b[0m", colour as u8, escape(text)),
        None => escape(text),
    }
}

/// Text for stdout, escaped as it is added.
pub struct Page {
    text: String,
    coloured: bool,
}

impl Page {
    pub fn new() -> Page {
        Page { text: String::new(), coloured: !cfg!(test) && wants_colour(&io::stdout()) }
    }

    pub fn span(&mut self, text: &str, colour: Option<Colour>) {
        self.text.push_str(&paint(text, colour.filter(|_| self.coloured)));
    }

    pub fn line(&mut self, text: &str) {
        self.span(text, None);
        self.text.push('\n');
    }

    pub fn lines(&mut self, lines: impl IntoIterator<Item = String>) {
        lines.into_iter().for_each(|line| self.line(&line));
    }

    pub fn coloured_line(&mut self, text: &str, colour: Colour) {
        self.span(text, Some(colour));
        self.text.push('\n');
    }

    pub fn print(self) -> Result<(), StdoutError> {
        print(&self.text)
    }

    #[cfg(test)]
    pub fn text(&self) -> &str {
        &self.text
    }
}

static HAS_PRINTED: AtomicBool = AtomicBool::new(false);

pub fn has_printed() -> bool {
    HAS_PRINTED.load(Ordering::Relaxed)
}

/// Writes text that is already safe to stdout. A closed pipe, as after `| head`, is not an error.
pub fn print(text: &str) -> Result<(), StdoutError> {
    print_if_open(text).map(drop)
}

/// Like [`print`], and returns whether anyone still reads.
pub fn print_if_open(text: &str) -> Result<bool, StdoutError> {
    HAS_PRINTED.store(true, Ordering::Relaxed);
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(StdoutError(error)),
        written => Ok(written.is_ok()),
    }
}

/// Writes one line to stdout.
pub fn print_line(text: &str) -> Result<(), StdoutError> {
    print(&format!("{}\n", escape(text)))
}

fn write_stderr(text: &str) {
    // There is nowhere left to report that stderr is broken.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Writes one line to stderr. Private keys are removed: a user may give one in place of a path,
/// and Envoy may quote one.
pub fn note(text: &str) {
    write_stderr(&format!("{}\n", escape(&without_keys(text))));
}

pub fn labelled(label: &str, colour: Colour, text: &str) {
    let label = paint(label, wants_colour(&io::stderr()).then_some(colour));
    write_stderr(&format!("{label}: {}\n", escape(&without_keys(text))));
}

pub fn warn(text: &str) {
    labelled("warning", Colour::Yellow, text);
}

pub fn warn_all(warnings: &[String]) {
    warnings.iter().for_each(|warning| warn(warning));
}

/// A status on stderr: one line that is rewritten on a terminal, and a line for each change elsewhere.
#[derive(Default)]
pub struct Progress {
    shown: String,
}

impl Progress {
    pub fn show(&mut self, text: String) {
        if text == self.shown {
            return;
        }
        if is_interactive(&io::stderr()) {
            write_stderr(&format!("\r\x1b[K{}", escape(&text)));
        } else {
            note(&text);
        }
        self.shown = text;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if !self.shown.is_empty() && is_interactive(&io::stderr()) {
            write_stderr("\r\x1b[K");
        }
    }
}

/// Names in a sentence: the first 20, and how many more there are.
pub fn some_of(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(20).map(|name| name.to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// "TEXT: NAMES", unless there is no name.
pub fn listing(
    text: &str,
    names: impl IntoIterator<Item = impl std::fmt::Display>,
) -> Option<String> {
    let mut names = names.into_iter().peekable();
    names.peek().is_some().then(|| format!("{text}: {}", some_of(names)))
}

/// "1 proxy", "2 proxies".
pub fn count(n: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if n == 1 => format!("1 {noun}"),
        Some(stem) => format!("{n} {stem}ies"),
        None => format!("{n} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_act_on() {
        assert_eq!(escape("a\x1b[2J\r\nb\u{9b}\u{202e}"), r"a\u{1b}[2J\r\nb\u{9b}\u{202e}");
        assert_eq!(escape("naïve \"路由\" \\d"), "naïve \"路由\" \\d");
    }

    #[test]
    fn colour_does_not_let_text_through_unescaped() {
        assert_eq!(paint("\x07", Some(Colour::Red)), "\x1b[31m\\u{7}\x1b[0m");
    }

    #[test]
    fn counts_agree_with_their_noun() {
        let counts = [count(0, "proxy"), count(1, "proxy"), count(2, "host")];
        assert_eq!(counts, ["0 proxies", "1 proxy", "2 hosts"]);
    }
}
