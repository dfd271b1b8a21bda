//! Chooses the version that is safe to start a proxy on.

use chancery_api::client::{Client, routes};
use chancery_api::common::{ListParams, ReadParams};
use chancery_api::rollouts::{Rollout, RolloutState};
use chancery_api::snapshots::ListedVersion;
use chancery_api::unknown::OrUnknown;

use crate::failure::Failure;
use crate::term;

const NAME_ONE: &str = "name one with --version";

/// The newest version that is past its rollout, and that no proxy has rejected.
pub async fn choose(client: &Client, name: &str, stale: bool) -> Result<u64, Failure> {
    // The rollout is read after the versions, so that none of them can belong to a rollout that is not seen.
    let versions = history(client, name, stale).await?;
    let rollout = match client.send(&routes::get_rollout(name, &ReadParams { stale })).await {
        Err(error) if error.code() == Some("not-found") => None,
        reply => Some(reply?.body),
    };
    let newest =
        versions.first().ok_or_else(|| Failure::negative(format!("{name} has no version")))?;
    let is_unreleased = |rollout: &Rollout| {
        let is_completed = matches!(rollout.state, OrUnknown::Known(RolloutState::Completed));
        rollout.state.is_active() || (!is_completed && rollout.revision > newest.version.revision)
    };
    let mut released = u64::MAX;
    if let Some(rollout) = rollout.filter(is_unreleased) {
        released = last_good(client, name, &versions, &rollout, stale).await?;
        term::warn(&format!(
            "a rollout is under way, so this is the side that it has not reached; --version {} gives the new one",
            newest.version.version
        ));
    }
    for ListedVersion { version, rejected } in
        versions.iter().filter(|listed| listed.version.version <= released)
    {
        let Some(rejected) = rejected else { return Ok(version.version) };
        term::warn(&format!(
            "version {} is passed over, since {} rejected it",
            version.version, rejected.proxy
        ));
    }
    Err(Failure::negative(format!(
        "each kept version of {name} is rejected, or still in its rollout"
    ))
    .hint(NAME_ONE))
}

/// Newest first.
async fn history(client: &Client, name: &str, stale: bool) -> Result<Vec<ListedVersion>, Failure> {
    let request = routes::list_versions(name, &ListParams { stale, ..ListParams::default() });
    Ok(client.list(&request, None).await?.body.versions)
}

/// The snapshot's last version from before the rollout. A layer's rollout counts in the layer's versions.
async fn last_good(
    client: &Client,
    name: &str,
    versions: &[ListedVersion],
    rollout: &Rollout,
    stale: bool,
) -> Result<u64, Failure> {
    if rollout.name == name {
        return Ok(rollout.last_good_version);
    }
    let of_layer = history(client, &rollout.name, stale).await.map_err(|failure| {
        failure
            .context(format!(
                "cannot tell which version the rollout of {} has not reached",
                rollout.name
            ))
            .hint(NAME_ONE)
    })?;
    let first_tried =
        of_layer.iter().rfind(|listed| listed.version.version > rollout.last_good_version);
    let began = first_tried.map_or(0, |listed| listed.version.revision);
    let before = versions.iter().find(|listed| listed.version.revision < began);
    Ok(before.map_or(0, |listed| listed.version.version))
}
