//! Where in a resource a value lies.

use std::fmt;

use crate::problem::quote;

#[derive(Clone, Copy)]
pub(crate) enum Step<'a> {
    Field(&'a str),
    Index(usize),
    Key(&'a str),
}

/// Shown as `filters[0].typed_per_filter_config["a.b"].name`.
#[derive(Clone, Default, derive_more::Deref, derive_more::DerefMut)]
pub(crate) struct Path<'a>(Vec<Step<'a>>);

impl Path<'_> {
    /// The path of something within, as text.
    pub fn join(&self, rest: impl fmt::Display) -> String {
        if self.0.is_empty() { rest.to_string() } else { format!("{self}.{rest}") }
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Field(name) if position == 0 => f.write_str(name)?,
                Step::Field(name) => write!(f, ".{name}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Key(key) => write!(f, "[{}]", quote(key))?,
            }
        }
        Ok(())
    }
}
