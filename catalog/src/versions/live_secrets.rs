//! Checks that live secrets supply the names which a version uses and does not hold.

use std::collections::HashSet;

use chancery_proto::reading::{Report, quote};
use chancery_proto::{Document, Kind, Problem, Problems, Reference, Resource, Schema, SecretUse};
use chancery_store::{Txn, View};

use crate::model::feature::{self, Feature};
use crate::model::{Intent, WriteOptions, layout, secrets, snapshot};
use crate::transaction::if_unchanged;

/// A resource, and a place where it names a secret.
pub type Use = (Reference, SecretUse);

/// For the other checks, which leave missing secrets to this module.
pub fn is_secret(to: &Reference) -> bool {
    to.kind == Kind::Secret
}

/// Where `users` name a secret that the version does not hold.
pub fn uses<'a>(
    schema: &Schema,
    users: impl IntoIterator<Item = &'a Resource>,
    input: Option<&Document>,
    is_held: impl Fn(&str) -> bool,
) -> Vec<Use> {
    let mut uses = Vec::new();
    for user in users {
        if user.references.iter().any(|to| is_secret(to) && !is_held(&to.name)) {
            let named = schema.secret_uses(user, input).into_iter();
            uses.extend(named.filter(|it| !is_held(&it.name)).map(|it| (user.reference(), it)));
        }
    }
    uses
}

/// [`uses`], for all resources of a version.
pub fn uses_of_version(schema: &Schema, all: &[Resource], input: Option<&Document>) -> Vec<Use> {
    let held = all.iter().filter(|resource| resource.kind == Kind::Secret);
    let held: HashSet<_> = held.map(|secret| secret.name.as_str()).collect();
    uses(schema, all, input, |name| held.contains(name))
}

/// Returns the warnings.
pub fn check<'a>(
    view: &View,
    snapshot: &str,
    options: &WriteOptions,
    uses: impl IntoIterator<Item = &'a Use>,
) -> Result<Vec<String>, Problems> {
    let is_limited = options.conditions.caller.scope().is_limited()
        && !matches!(options.intent, Intent::Undo(..));
    let mut report = Report::default();
    for (user, SecretUse { name, needs, optional, place }) in uses {
        let problem = |rest: &str| Problem {
            message: format!("secret {} {rest}", quote(name)),
            ..place.clone()
        };
        let missing = "is not in the snapshot, and no live secret of that name is for it";
        let unsupplied = || {
            problem(&format!(
                "{missing}; add it, or write it first with `chancery secrets set` and --snapshot or --for"
            ))
        };
        match secrets::find(view, snapshot, name) {
            None if *optional => report.warn(|| problem(missing)),
            None => report.error(unsupplied),
            Some(live)
                if is_limited
                    && live.is_shared
                    && live.meta.prefixes.is_empty()
                    && !gets_already(view, snapshot, user, name) =>
            {
                report.error(unsupplied)
            }
            Some(live) => {
                if let Some(needs) = needs.filter(|needs| *needs != live.meta.holds) {
                    let holds = live.meta.holds;
                    report.error(|| {
                        problem(&format!("holds a {holds}, and a {needs} is needed here"))
                    });
                }
            }
        }
    }
    report.finish()
}

/// Whether `user` names the secret in the current version, and that does not hold it.
fn gets_already(view: &View, snapshot: &str, user: &Reference, secret: &str) -> bool {
    let Ok(own) = snapshot::existing(view, snapshot) else { return false };
    let stack = snapshot::stack(view, own);
    let item = |kind: Kind, name| {
        own.item(kind.label(), name).or_else(|| stack.as_ref()?.1.item(kind.label(), name))
    };
    let names_it = |item| {
        let references = layout::resource(user.kind, &user.name, item).references;
        references.iter().any(|to| is_secret(to) && to.name == secret)
    };
    item(Kind::Secret, secret).is_none() && item(user.kind, &user.name).is_some_and(names_it)
}

/// Makes the transaction conflict with a write that would take a secret away from the snapshot, whichever is first.
pub fn hold(view: &View, snapshot: &str, txn: &mut Txn) {
    txn.conditions.push(if_unchanged(view, secrets::supply_key()));
    if !txn.ops.is_empty() && feature::supports(view, Feature::LiveSecrets) {
        // No two writes of one snapshot commit from one view, so this differs from what is there.
        let meta = format!("{}/{snapshot}", view.revision).into();
        txn.ops.push(layout::set_meta(secrets::use_key(), meta));
    }
}
