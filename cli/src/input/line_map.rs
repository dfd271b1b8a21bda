//! Turns line numbers of the joined YAML stream back into positions in the user's files.

use crate::failure::Failure;

pub struct LineMap {
    /// The stream's line at which each file starts.
    pub(super) starts: Vec<(u32, String)>,
}

impl LineMap {
    pub(super) fn locate(&self, line: u32) -> Option<(&str, u32)> {
        let (start, name) = self.starts.iter().rev().find(|(start, _)| *start <= line)?;
        Some((name, line - start + 1))
    }

    pub fn restore(&self, mut failure: Failure) -> Failure {
        for finding in &mut failure.findings {
            // A finding that has a file is in a stored layer.
            if let Some((file, line)) =
                finding.line.filter(|_| finding.file.is_none()).and_then(|line| self.locate(line))
            {
                (finding.file, finding.line) = (Some(file.to_owned()), Some(line));
            }
            finding.message = self.restore_text(&finding.message);
        }
        failure.message = self.restore_text(&failure.message);
        failure
    }

    /// A warning starts with its position, as "line 12: ".
    pub fn restore_warning(&self, warning: &str) -> String {
        let located = warning.strip_prefix("line ").and_then(|rest| rest.split_once(": "));
        match located.and_then(|(line, rest)| Some((self.locate(line.parse().ok()?)?, rest))) {
            Some(((file, line), rest)) => format!("{file}:{line}: {}", self.restore_text(rest)),
            None => self.restore_text(warning),
        }
    }

    /// A message may point at a second position, as "line 12".
    pub(super) fn restore_text(&self, text: &str) -> String {
        if self.starts.len() == 1 {
            return text.to_owned();
        }
        let mut parts = text.split("line ");
        let mut restored = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (digits, rest) =
                part.split_at(part.find(|c: char| !c.is_ascii_digit()).unwrap_or(part.len()));
            let is_word = !restored.ends_with(char::is_alphanumeric);
            match digits.parse().ok().filter(|_| is_word).and_then(|line| self.locate(line)) {
                Some((file, line)) => restored.push_str(&format!("line {line} of {file}{rest}")),
                None => restored.push_str(&format!("line {part}")),
            }
        }
        restored
    }
}
