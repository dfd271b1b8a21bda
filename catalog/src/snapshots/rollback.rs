//! Chooses the version that a rollback returns to.

use chancery_store::{Store, View};

use crate::model::rollouts::{self, ReleaseState};
use crate::model::{Error, layout, rejections, snapshot};

const NAME_ONE: &str = "to go to that or any other, name it (`--to`, or `version` in the body)";

pub fn rejected(view: &View, name: &str, version: u64) -> Option<String> {
    let rejections::Mark { proxy, message } = rejections::mark(view, name, version)?;
    Some(format!("proxy {proxy:?} has rejected version {version}: {message}"))
}

/// Where a rollback goes by default, and why that is not the version before, if it passes one over.
pub async fn default_target(
    store: &Store,
    view: &View,
    name: &str,
) -> Result<(u64, Option<String>), Error> {
    let current = snapshot::existing(view, name)?.version.as_ref().map_or(1, |info| info.version);
    let invalid = |message| Error::Invalid { field: "version", message };
    let before = match rollouts::way_back(view, name) {
        Some(version) => version,
        None if current == 1 => {
            return Err(invalid(format!(
                "snapshot {name:?} has no version before its current one"
            )));
        }
        // That would give all proxies the version that has just been kept from them.
        None if matches!(
            rollouts::release_state(view, name),
            Some(ReleaseState::Undone { .. })
        ) =>
        {
            let undone = current - 1;
            return Err(Error::Rollout(format!(
                "version {current} of snapshot {name:?} has undone version {undone} already; {NAME_ONE}"
            )));
        }
        None => current - 1,
    };
    let history = store.history(&layout::snapshot_key(name), None, usize::MAX).await?;
    if history.iter().all(|info| info.version != before) {
        return Ok((before, None));
    }
    let is_marked = |version| rejections::mark(view, name, version).is_some();
    let sound = rejections::newest_sound(&history, before, is_marked).ok_or_else(|| {
        invalid(format!(
            "proxies have rejected every earlier version of snapshot {name:?} that is kept; {NAME_ONE}"
        ))
    })?;
    let passed_over =
        format!("this returns to version {sound}, since proxies have rejected what came after it");
    Ok((sound, (sound != before).then_some(passed_over)))
}
