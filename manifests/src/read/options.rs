//! What the caller of `read` can choose.

#[derive(Clone, Copy, Debug)]
pub struct ReadOptions<'a> {
    /// The namespace of the objects that name none.
    pub namespace: &'a str,
    /// Kinds to leave out, by name or label and in any case. Nothing else lets a policy be skipped.
    pub skip_kinds: &'a [String],
    /// Accepts whatever fits the schema, and so all that any release has stored, and skips every unknown kind.
    pub for_deletion: bool,
}

impl Default for ReadOptions<'_> {
    fn default() -> Self {
        ReadOptions { namespace: "default", skip_kinds: &[], for_deletion: false }
    }
}
