//! Regular expressions. Envoy compiles them only when it loads a table, and a bad one makes it reject all of it.

use std::sync::Arc;

use chancery_proto::reading::{quote, respell};
use regex_syntax::ast::{self, AssertionKind, Ast, ClassSetItem, Flag, FlagsItemKind, LiteralKind};

const MAX_PATTERN_BYTES: usize = 4096;
/// RE2's limit on a counted repetition, and on the product of nested ones.
const MAX_REPEAT: u64 = 1000;
/// The largest program, in estimated instructions. It is well under the limit in `RUNTIME`, since the estimate is
/// rough.
const MAX_PROGRAM: u64 = 24_000;
/// Instructions for a class that may match any character, in UTF-8.
const WIDE_CLASS: u64 = 12;
/// Instructions for a Unicode property; the largest properties come near this.
const UNICODE_CLASS: u64 = 1500;
const CATEGORIES: &str = "C Cc Cf Co Cs L Ll Lm Lo Lt Lu M Mc Me Mn N Nd Nl No P Pc Pd Pe Pf Pi Po Ps S Sc Sk Sm So Z Zl Zp Zs";

/// A regular expression that RE2, which Envoy uses, compiles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern(Arc<str>);

impl Pattern {
    pub fn new(text: &str) -> Result<Pattern, String> {
        let refuse =
            |why: &str| format!("{} is not a usable regular expression: {why}", quote(text));
        if text.is_empty() || text.len() > MAX_PATTERN_BYTES {
            return Err(refuse(&format!("it must have 1 to {MAX_PATTERN_BYTES} bytes")));
        }
        let plain = respell(text);
        let tree = ast::parse::Parser::new()
            .parse(&plain)
            .map_err(|error| refuse(&error.kind().to_string()))?;
        if size(&tree, 1).map_err(refuse)? > MAX_PROGRAM {
            return Err(refuse("it compiles to too large a program"));
        }
        let mut translator = regex_syntax::hir::translate::Translator::new();
        translator.translate(&plain, &tree).map_err(|error| refuse(&error.kind().to_string()))?;
        Ok(Pattern(text.into()))
    }

    /// Skips the checks, for an expression that the compiler builds from fixed parts and [`Pattern::escape`]d text.
    pub fn trusted(text: impl Into<Arc<str>>) -> Pattern {
        Pattern(text.into())
    }

    pub fn escape(literal: &str) -> String {
        regex_syntax::escape(literal)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// RE2 cuts a replacement short at an escape that it does not know, and skips one that names no group.
    pub fn check_replacement(&self, with: &str) -> Result<(), String> {
        let groups = self.compile(false).map_or(10, |regex| regex.captures_len());
        let is_known = |after: &str| {
            let group = after.chars().next().and_then(|first| first.to_digit(10));
            group.is_some_and(|group| (group as usize) < groups)
        };
        match with.split("\\\\").all(|part| part.split('\\').skip(1).all(is_known)) {
            true => Ok(()),
            false => Err(format!(
                "in {} a backslash must come before another, or before the number of a group",
                quote(with)
            )),
        }
    }

    /// Whether the whole text matches. Each call compiles the expression.
    pub fn matches(&self, text: &str) -> bool {
        self.compile(true).is_some_and(|regex| regex.is_match(text))
    }

    /// Compiling takes far longer than matching. `whole` anchors the expression at both ends, as Envoy's matchers do.
    pub fn compile(&self, whole: bool) -> Option<regex::Regex> {
        let plain = respell(&self.0);
        regex::Regex::new(&if whole { format!("^(?:{plain})$") } else { plain }).ok()
    }
}

/// Estimates the size of RE2's program, and refuses the syntax that only Rust's parser knows. `repeats` is the
/// product of the counted repetitions around this node.
fn size(tree: &Ast, repeats: u64) -> Result<u64, &'static str> {
    let sum = |parts: &[Ast]| parts.iter().map(|part| size(part, repeats)).sum::<Result<u64, _>>();
    match tree {
        Ast::Empty(_) => Ok(1),
        Ast::Flags(set) => flags(&set.flags).map(|()| 0),
        Ast::Literal(node) => literal(node),
        Ast::Dot(_) | Ast::ClassPerl(_) => Ok(WIDE_CLASS),
        Ast::ClassUnicode(node) => unicode_class(node),
        Ast::ClassBracketed(node) => match &node.kind {
            ast::ClassSet::Item(item) => {
                Ok(class_item(item)? + u64::from(node.negated) * WIDE_CLASS)
            }
            ast::ClassSet::BinaryOp(_) => Err("RE2 has no operations on classes"),
        },
        Ast::Assertion(node) => match node.kind {
            AssertionKind::StartLine
            | AssertionKind::EndLine
            | AssertionKind::StartText
            | AssertionKind::EndText
            | AssertionKind::WordBoundary
            | AssertionKind::NotWordBoundary => Ok(1),
            _ => Err("RE2 has no such word boundary"),
        },
        Ast::Repetition(node) => {
            let count = match node.op.kind {
                ast::RepetitionKind::Range(
                    ast::RepetitionRange::Exactly(count)
                    | ast::RepetitionRange::AtLeast(count)
                    | ast::RepetitionRange::Bounded(_, count),
                ) => u64::from(count).max(1),
                _ => 1,
            };
            if matches!(*node.ast, Ast::Repetition(_)) {
                Err("a repetition cannot follow another")
            } else if repeats * count > MAX_REPEAT {
                Err("it repeats more than 1000 times")
            } else {
                Ok((size(&node.ast, repeats * count)? + 1) * count)
            }
        }
        Ast::Group(node) => {
            match &node.kind {
                ast::GroupKind::NonCapturing(set) => flags(set)?,
                ast::GroupKind::CaptureName { name, .. } if name.name.contains(['.', '[', ']']) => {
                    return Err("a group's name may hold only letters, digits and `_`");
                }
                _ => {}
            }
            Ok(size(&node.ast, repeats)? + 2)
        }
        Ast::Alternation(node) => Ok(sum(&node.asts)? + node.asts.len() as u64),
        Ast::Concat(node) => sum(&node.asts),
    }
}

fn flags(flags: &ast::Flags) -> Result<(), &'static str> {
    let foreign = [Flag::Unicode, Flag::CRLF, Flag::IgnoreWhitespace].map(FlagsItemKind::Flag);
    match flags.items.iter().any(|item| foreign.contains(&item.kind)) {
        true => Err("RE2 has only the flags i, m, s and U"),
        false => Ok(()),
    }
}

fn literal(literal: &ast::Literal) -> Result<u64, &'static str> {
    match &literal.kind {
        LiteralKind::HexFixed(kind) | LiteralKind::HexBrace(kind)
            if *kind != ast::HexLiteralKind::X =>
        {
            Err("RE2 writes a code point as \\x{...}")
        }
        // The extra instructions cover a letter's other cases.
        _ => Ok(literal.c.len_utf8() as u64 + 3),
    }
}

/// Allows only general categories. RE2 also has scripts, but they cannot be told from the long and loosely spelt names
/// that only Rust knows.
fn unicode_class(class: &ast::ClassUnicode) -> Result<u64, &'static str> {
    let name = match &class.kind {
        ast::ClassUnicodeKind::OneLetter(letter) => letter.to_string(),
        ast::ClassUnicodeKind::Named(name) => name.clone(),
        ast::ClassUnicodeKind::NamedValue { .. } => String::new(),
    };
    match CATEGORIES.split(' ').any(|known| known == name) {
        true => Ok(UNICODE_CLASS),
        false => Err("only general categories, such as \\p{Lu}, can follow \\p"),
    }
}

fn class_item(item: &ClassSetItem) -> Result<u64, &'static str> {
    match item {
        ClassSetItem::Empty(_) => Ok(0),
        ClassSetItem::Literal(node) => literal(node),
        ClassSetItem::Range(node) => {
            literal(&node.start).and(literal(&node.end))?;
            Ok(if node.end.c.is_ascii() { 2 } else { 4 * WIDE_CLASS })
        }
        ClassSetItem::Ascii(_) | ClassSetItem::Perl(_) => Ok(WIDE_CLASS),
        ClassSetItem::Unicode(node) => unicode_class(node),
        ClassSetItem::Bracketed(_) => Err("RE2 has no class of that name"),
        ClassSetItem::Union(node) => node.items.iter().map(class_item).sum(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_those_of_re2() {
        for good in
            [r"/a/[0-9]{1,4}(/.*)?", r"(?i)\w+\.x\-y\/", r"[^/]{1,255}", r"\pL+", r"(?P<id>\d+)"]
        {
            assert_eq!(Pattern::new(good).err(), None);
        }
        let malformed = ["", "(", r"(?=a)", r"(a)\1", "a**", r"[a-\d]"];
        let too_large = ["a{1001}", "(a{100}){11}", r"\pL{100}"];
        let only_in_rust = ["[[:letter:]]", "(?x)a", r"\u0041", r"\p{Lc}", r"\p{Letter}"];
        for bad in malformed.into_iter().chain(too_large).chain(only_in_rust) {
            assert!(Pattern::new(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn what_only_re2_reads_as_text_is_text() {
        for (pattern, taken, left) in [
            (r"[\w-.]+", "a-b.c", "a,b"),
            ("/users/{id}", "/users/{id}", "/users/7"),
            ("a{,2}b{1, 2}c{2}", "a{,2}b{1, 2}cc", "abcc"),
            (r"/\Qa.b[\E+", "/a.b[[", "/axb["),
            (r"\Q(a", "(a", "a"),
            ("[^[]+", "a]", "a["),
            ("[a&&b~~]", "&", "c"),
            ("[a[b]]", "[]", "a"),
            ("[]+--[:digit:]]+", "],-7", "."),
            (r"\<a\>\x{41}\pL", "<a>Ab", "aAb"),
        ] {
            let regex = Pattern::new(pattern).unwrap().compile(true).unwrap();
            assert!(regex.is_match(taken) && !regex.is_match(left), "{pattern}");
        }
    }
}
