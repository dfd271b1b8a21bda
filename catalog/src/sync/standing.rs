//! Which snapshots tell whether all that an owner has is live, and what the store knows against that.

use std::collections::{BTreeMap, BTreeSet};

use chancery_api::sync::SyncRollout;
use chancery_store::View;

use super::snapshots::undone;
use crate::manifests::Manifests;
use crate::model::token::Scope;
use crate::model::{Error, layout, ownership, rejections, rollouts, snapshot};

pub struct Standing {
    pub revision: u64,
    /// That of the owner's latest sync which stored something, or 0.
    pub owner_revision: u64,
    /// The snapshots that serve something of the owner's, or that its latest sync changed. Each has the name of the
    /// proxy that is known to have rejected its current version, with the error.
    pub snapshots: BTreeMap<String, Option<rejections::Mark>>,
    /// The same snapshots under few names: a layer stands for its users, and none is there twice.
    pub names: Vec<String>,
    /// Of the owner's snapshots and layers.
    pub rollouts: BTreeSet<SyncRollout>,
    pub undone: Vec<String>,
}

impl Standing {
    /// Call it off the async threads.
    pub(super) fn of(
        view: &View,
        manifests: &Manifests,
        owner: &str,
        scope: &Scope,
    ) -> Result<Standing, Error> {
        let mut owned = ownership::snapshots(view, owner)?;
        owned.retain(|(name, _)| scope.covers(name));
        let is_owned = |name: &str| owned.binary_search_by(|(other, _)| (*other).cmp(name)).is_ok();
        let owner_revision = ownership::last_sync(view, owner).unwrap_or(0);
        let compiled = manifests.serving(view, owner)?;

        let layers_of: BTreeMap<_, _> = snapshot::stacks(view)
            .map(|(name, stack)| (name, layout::meta(stack).layers))
            .collect();
        let (mut snapshots, mut users) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (name, record) in snapshot::all(view, None) {
            let (meta, info) =
                (layout::meta(record), snapshot::version(view, record).unwrap_or_default());
            let layers =
                meta.link.and_then(|link| layers_of.get(&*link.stack)).into_iter().flatten();
            let layers: Vec<_> = layers.filter(|layer| is_owned(layer)).collect();
            let is_concerned = is_owned(name)
                || !layers.is_empty()
                || compiled.contains(name)
                || info.revision == owner_revision;
            if is_concerned && !meta.is_layer {
                snapshots.insert(name.to_owned(), rejections::mark(view, name, info.version));
                layers.into_iter().for_each(|layer| users.entry(layer).or_default().push(name));
            }
        }

        let mut users = Vec::from_iter(users);
        users.sort_by_key(|(_, users)| std::cmp::Reverse(users.len()));
        let (mut names, mut rest) =
            (Vec::new(), BTreeSet::from_iter(snapshots.keys().map(String::as_str)));
        for (layer, users) in users {
            if users.iter().all(|user| rest.contains(user)) {
                users.iter().for_each(|user| _ = rest.remove(user));
                names.push(layer.clone());
            }
        }
        names.extend(rest.into_iter().map(str::to_owned));

        let rollout = |name: &str| {
            let part =
                rollouts::governing(view, name).filter(|part| part.rollout.phase.is_active())?;
            let leader = part.rollout.led_by.as_deref().unwrap_or(name);
            let version = rollouts::read(view, leader).ok()??.rollout.version;
            let name = if scope.covers(leader) { leader } else { name }.to_owned();
            Some(SyncRollout { name, version })
        };
        Ok(Standing {
            revision: view.revision,
            owner_revision,
            snapshots,
            names,
            rollouts: owned.iter().filter_map(|(name, _)| rollout(name)).collect(),
            undone: owned.iter().filter_map(|(name, mark)| undone(view, name, mark)).collect(),
        })
    }
}
