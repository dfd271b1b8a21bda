//! Snapshots that are composed from layers and patches. `model::snapshot` says how they are stored.
//!
//! | Module | Job |
//! |---|---|
//! | `expand` | A `layers` list to its layers |
//! | `team`, `compose` | Layers and patches to resources |
//! | `stack`, `check`, `resolve` | What each snapshot serves after a write, checked |
//! | `release` | Whether the write goes out in waves, or has to wait for a rollout |
//! | `plan` | All of that as one transaction |
//! | `write` | Put, patch, delete and undo |

mod check;
mod compose;
mod expand;
mod plan;
mod release;
mod resolve;
mod stack;
mod team;
mod write;

use std::collections::HashSet;
use std::sync::Arc;

use chancery_api::snapshots::Origin;
use chancery_proto::Schema;
use chancery_store::{Record, View};

use self::compose::{Composed, Composition};
pub use self::expand::Changes;
use self::expand::Library;
pub use self::plan::plan;
pub use self::write::{define, delete, patch, put, undo, write};
use crate::model::applied::SnapshotChange;
use crate::model::definition::Definition;
use crate::model::{Error, layout, snapshot};

/// The snapshots that use a layer, directly or through another, sorted by name.
pub fn users<'a>(
    view: &'a View,
    layer: &'a str,
    after: Option<&str>,
) -> impl Iterator<Item = (&'a str, &'a Arc<Record>)> + use<'a> {
    let has_layer = |(_, stack): &(&str, &Arc<Record>)| {
        layout::meta(stack).layers.iter().any(|name| name == layer)
    };
    let stacks: HashSet<_> =
        snapshot::stacks(view).filter(has_layer).map(|(name, _)| name).collect();
    snapshot::all(view, after).filter(move |(_, own)| {
        layout::meta(own).link.is_some_and(|link| stacks.contains(link.stack.as_str()))
    })
}

/// The users as they are now, for a repeated request. Its stored reply leaves them out, or the log would grow with
/// the fleet.
pub fn users_after(view: &View, layer: &str, revision: u64) -> Vec<SnapshotChange> {
    let describe = |(name, own): (&str, &Arc<Record>)| {
        let info = snapshot::version(view, own)?;
        let (name, version, changed) = (name.to_owned(), info.version, info.revision >= revision);
        Some(SnapshotChange {
            name,
            version,
            changed,
            hash: info.hash,
            ..SnapshotChange::default()
        })
    };
    users(view, layer, None).filter_map(describe).collect()
}

/// The teams' layers within a `layers` list that name the secret.
pub fn teams_naming(view: &View, list: &[String], secret: &str) -> Result<Vec<String>, Error> {
    let mut user = Definition::default();
    user.head.layering.layers = list.to_vec();
    let layers = Library::new(view, &Changes::new()).expand(&user)?;
    let named = team::named_secrets(&layers).into_iter().filter(|(.., to)| to.name == secret);
    Ok(named.map(|(team, ..)| team.name.clone()).collect())
}

/// Who made each resource that the snapshot serves now.
pub fn origins(view: &View, schema: &Schema, name: &str) -> Result<Vec<Origin>, Error> {
    let definition = Arc::new(Definition::of(name, snapshot::existing(view, name)?)?);
    let layers = Library::new(view, &Changes::new()).expand(&definition)?;
    let composition =
        Composition::of_layers(schema, &layers)?.with_snapshot(schema, &definition)?;
    let origin = |composed: &Arc<Composed>| {
        let mut patched_by: Vec<_> =
            composed.patches.iter().map(|(by, _)| by.name.clone()).collect();
        patched_by.dedup();
        Origin {
            kind: composed.resource.kind.label().to_owned(),
            name: composed.resource.name.clone(),
            from: composed.owner.definition.name.clone(),
            patched_by,
            hosts_from: composed.teams.iter().map(|team| team.name.clone()).collect(),
        }
    };
    Ok(composition.resources.values().map(origin).collect())
}
