//! The syntax of regular expressions and format strings.

use regex_syntax::ast::{self, Ast, ErrorKind, RepetitionKind, RepetitionRange};

use super::collector::Rejections;
use crate::message::Message;
use crate::problem::quote;
use crate::text::respell;

/// Longer expressions are left to Envoy.
const MAX_PATTERN_BYTES: usize = 4096;
/// RE2's limit.
const MAX_REPEAT: u32 = 1000;

pub(super) fn regex(matcher: &Message<'_>, rejections: &mut Rejections) {
    let pattern = matcher.string("regex");
    if let Some(why) = (pattern.len() <= MAX_PATTERN_BYTES).then(|| regex_error(pattern)).flatten()
    {
        let text =
            format_args!("{} is not a regular expression that RE2 takes: {why}", quote(pattern));
        rejections.add(matcher, "regex", text);
    }
}

/// Rust's syntax differs a little from RE2's, so only what both reject is reported.
fn regex_error(pattern: &str) -> Option<String> {
    let plain = respell(pattern);
    let error = match ast::parse::Parser::new().parse(&plain) {
        Ok(tree) => return ast::visit(&tree, Repetitions).err().map(str::to_owned),
        Err(error) => error,
    };
    let (before, at) = plain.split_at_checked(error.span().start.offset)?;
    let is_re2_error = match error.kind() {
        ErrorKind::ClassRangeInvalid
        | ErrorKind::ClassUnclosed
        | ErrorKind::EscapeUnexpectedEof
        | ErrorKind::GroupUnclosed
        | ErrorKind::GroupUnopened
        | ErrorKind::RepetitionCountInvalid
        | ErrorKind::UnsupportedLookAround => true,
        ErrorKind::EscapeUnrecognized => !at.starts_with(r"\C"),
        // RE2 repeats what stands before a group of flags.
        ErrorKind::RepetitionMissing => !before.ends_with(')'),
        ErrorKind::UnsupportedBackreference => {
            !matches!(at.as_bytes(), [_, b'0', ..] | [_, b'1'..=b'7', b'0'..=b'7', ..])
        }
        _ => false,
    };
    is_re2_error.then(|| error.kind().to_string())
}

struct Repetitions;

impl ast::Visitor for Repetitions {
    type Output = ();
    type Err = &'static str;

    fn finish(self) -> Result<(), Self::Err> {
        Ok(())
    }

    fn visit_pre(&mut self, tree: &Ast) -> Result<(), Self::Err> {
        let Ast::Repetition(repetition) = tree else { return Ok(()) };
        match repetition.op.kind {
            _ if matches!(*repetition.ast, Ast::Repetition(_)) => {
                Err("a repetition cannot follow another")
            }
            RepetitionKind::Range(
                RepetitionRange::Exactly(count)
                | RepetitionRange::AtLeast(count)
                | RepetitionRange::Bounded(_, count),
            ) if count > MAX_REPEAT => Err("it repeats more than 1000 times"),
            _ => Ok(()),
        }
    }
}

pub(super) fn log_format(format: &Message<'_>, rejections: &mut Rejections) {
    format_string(format, "text_format", rejections);
    for source in format.children("text_format_source") {
        format_string(source, "inline_string", rejections);
    }
}

/// Which commands there are depends on Envoy's extensions, so only their form is checked.
pub(super) fn format_string(owner: &Message<'_>, field: &str, rejections: &mut Rejections) {
    let mut rest = owner.string(field);
    while let Some((_, command)) = rest.split_once('%') {
        let Some(after) = after_command(command) else {
            let text = "a % must begin a command such as %REQ(x-id)%; for the sign itself write %%";
            return rejections.add(owner, field, text);
        };
        rest = after;
    }
}

/// Skips `%`, `NAME%` or `NAME(ARGUMENTS):LENGTH%`, and returns the rest.
fn after_command(text: &str) -> Option<&str> {
    fn after_length(text: &str) -> Option<&str> {
        let Some(length) = text.strip_prefix(':') else { return text.strip_prefix('%') };
        length.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix('%')
    }
    let rest =
        text.trim_start_matches(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    if rest.starts_with('(') && rest.len() < text.len() {
        return rest.match_indices(')').find_map(|(at, _)| after_length(&rest[at + 1..]));
    }
    after_length(rest)
}
