//! Decides how a change of layers reaches the proxies: at once, or in one rollout over all the snapshots that it changes.

use std::collections::BTreeSet;

use chancery_store::View;

use super::stack::{Edit, Stack, User};
use crate::model::{Error, Intent, rollouts, snapshot};
use crate::versions::Planner;
use crate::versions::staging::SharedRollout;

/// The snapshots whose proxies get something new because of a changed layer. A new snapshot has nothing to fall back on.
fn affected<'s>(
    stacks: &'s [Stack],
    changed: &'s BTreeSet<&str>,
) -> impl Iterator<Item = (&'s Stack, &'s User)> {
    let concerned = stacks.iter().filter(|stack| stack.has_any(changed));
    let users = concerned.flat_map(|stack| stack.users.iter().map(move |user| (stack, user)));
    users.filter(|(_, user)| user.serves_change && user.own.is_some())
}

/// `changed` are the layers that get a version or are deleted, and `deleted` the latter.
pub fn shared_rollout(
    planner: &Planner<'_>,
    stacks: &[Stack],
    changed: &BTreeSet<&str>,
    deleted: &BTreeSet<&str>,
) -> Result<Option<SharedRollout>, Error> {
    let Planner { view, options, .. } = *planner;
    let caller = &options.conditions.caller;
    let names = || affected(stacks, changed).map(|(_, user)| user.definition.name.as_str());
    if !options.rollout.is_empty() && !names().all(|name| caller.scope().covers(name)) {
        let (name, limits) = (caller.name().unwrap_or_default(), caller.limits());
        return Err(Error::Forbidden(format!(
            "the token {name:?} {limits}, and waves of its own would bear on snapshots that others share"
        )));
    }
    let is_used = |layer: &&&str| {
        affected(stacks, changed).any(|(stack, _)| stack.concerns.contains(**layer))
    };
    let leader = changed.difference(deleted).find(is_used);
    let Some(leader) =
        leader.filter(|_| options.intent == Intent::Release || !options.rollout.is_empty())
    else {
        return Ok(None);
    };
    // A snapshot whose versions all go out in waves must not get one at once through its layers.
    let mut defaults =
        changed.iter().copied().chain(names()).map(|name| rollouts::policy(view, name));
    let default = defaults.find_map(Result::transpose).transpose()?;
    let policy =
        options.rollout.over(default.as_ref()).map_err(|why| Error::invalid("rollout", why))?;
    if let Some(layer) = deleted.iter().find(is_used).filter(|_| policy.is_some()) {
        let why = format!(
            "an undo could not bring back layer {layer:?}; delete it in a write of its own"
        );
        return Err(Error::invalid("rollout", why));
    }
    Ok(policy.map(|policy| SharedRollout { leader: (*leader).to_owned(), policy }))
}

/// Why the write has to wait for a rollout. While one is under way, both of its sides must stay as they are.
pub fn obstacle(view: &View, stacks: &[Stack], changed: &BTreeSet<&str>) -> Option<String> {
    let in_stack = |stack: &Stack| {
        let has_changed_layer = stack.has_any(changed);
        let gets_version = |user: &&User| {
            user.own.is_some() && (stack.is_changed || !matches!(user.edit, Edit::None))
        };
        let mut users = stack.users.iter().filter(gets_version).peekable();
        users.peek()?;
        // A snapshot's own rollout has its own rules for a write of just that snapshot.
        let is_held = |name: &&str| {
            has_changed_layer
                || rollouts::governing(view, name)
                    .is_some_and(|stored| stored.rollout.led_by.is_some())
        };
        let names = users.map(|user| user.definition.name.as_str()).filter(is_held);
        stack.concerns.iter().map(String::as_str).chain(names).find_map(|name| busy(view, name))
    };
    changed.iter().find_map(|layer| busy(view, layer)).or_else(|| stacks.iter().find_map(in_stack))
}

/// Says which rollout holds the snapshot or layer, if one does.
pub fn busy(view: &View, name: &str) -> Option<String> {
    let stored =
        rollouts::governing(view, name).filter(|stored| stored.rollout.phase.is_active())?;
    let leader = stored.rollout.led_by.as_deref().unwrap_or(name);
    let what = if snapshot::is_layer(view, leader) { "layer" } else { "snapshot" };
    Some(format!("a rollout of {what} {leader:?} is under way; let it end, or promote or abort it"))
}
