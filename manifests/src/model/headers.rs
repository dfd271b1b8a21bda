//! Header edits, and the headers that Envoy lets a route match and edit. Any other makes it reject the whole table.

use chancery_proto::reading::quote;

/// Whether a header of this name can be matched on.
pub fn is_header_name(name: &str) -> bool {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !name.is_empty() && name.bytes().all(is_token)
}

/// Whether Envoy lets a route set, add or remove this header. For a removal the value is empty.
pub fn check_header_edit(name: &str, value: &str) -> Result<(), String> {
    const MAX_VALUE_BYTES: usize = 8000;
    if name.eq_ignore_ascii_case("host") || name.starts_with(':') {
        Err(format!("the header {} can be changed only by a rewrite", quote(name)))
    } else if !is_header_name(name) {
        Err(format!("{} is not a header's name", quote(name)))
    } else if value.len() > MAX_VALUE_BYTES || value.contains(['\0', '\r', '\n']) {
        let name = quote(name);
        Err(format!("the value of {name} must be one line of at most {MAX_VALUE_BYTES} bytes"))
    } else {
        Ok(())
    }
}

/// The names for [`HeaderEdits::remove`].
pub fn header_removals(names: &[String]) -> Result<Vec<String>, String> {
    let removal = |name: &String| check_header_edit(name, "").map(|()| name.to_ascii_lowercase());
    names.iter().map(removal).collect()
}

/// Names are in lower case, and pass [`check_header_edit`]. Removals apply first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HeaderEdits {
    pub set: Vec<(String, String)>,
    pub add: Vec<(String, String)>,
    pub remove: Vec<String>,
    /// Whether `%...%` in a value is one of Envoy's substitutions. If so the translator has checked them all.
    pub substitutes: bool,
}

/// What a rule, or one of its backends, does to headers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HeaderChanges {
    pub request: HeaderEdits,
    pub response: HeaderEdits,
    /// The new `Host` of the request, which Envoy can set only as a rewrite.
    pub host: Option<String>,
}

impl HeaderChanges {
    pub fn is_empty(&self) -> bool {
        let is_empty = |edits: &HeaderEdits| {
            edits.set.is_empty() && edits.add.is_empty() && edits.remove.is_empty()
        };
        self.host.is_none() && is_empty(&self.request) && is_empty(&self.response)
    }
}
