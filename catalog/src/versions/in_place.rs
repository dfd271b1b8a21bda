//! What a new version means for the proxies that are running.

use std::collections::HashMap;

use chancery_proto::{Kind, Resource, Schema, Update};
use chancery_store::{Record, View};

use crate::model::{layout, rejections};

/// The kinds that a proxy may refuse for what it held before.
const KINDS: [Kind; 3] = [Kind::Cluster, Kind::Listener, Kind::Extension];

pub(crate) fn update(
    view: &View,
    schema: &Schema,
    snapshot: &str,
    current: &Record,
    resources: &[Resource],
) -> Update {
    // Proxies do not hold a version that they have rejected, and nothing may stand in the way of mending it.
    let version = current.version.as_ref().map_or(0, |info| info.version);
    if rejections::mark(view, snapshot, version).is_some() {
        return Update::default();
    }
    let given = resources.iter().filter(|it| KINDS.contains(&it.kind));
    let mut new: HashMap<_, _> = given.map(|it| ((it.kind, it.name.as_str()), it)).collect();
    let mut old = Vec::new();
    for kind in KINDS {
        for (name, item) in layout::items(current, kind.label()) {
            if new.get(&(kind, name)).is_some_and(|it| it.body == item.body) {
                new.remove(&(kind, name));
            } else {
                old.push(layout::resource(kind, name, item));
            }
        }
    }
    schema.update(&Vec::from_iter(&old), &Vec::from_iter(new.into_values()))
}
