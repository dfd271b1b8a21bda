//! Changes the members or the leader, and records the change in the audit trail.

use chancery_api::cluster::ClusterChanged;
use chancery_catalog::Caller;
use chancery_catalog::audit::{Action, Event};
use chancery_store::Change;

use crate::api::error::ApiError;
use crate::api::state::App;

pub async fn change(app: &App, caller: Caller, change: Change) -> Result<ClusterChanged, ApiError> {
    app.catalog.runner().confirm_caller(&caller).await?;
    let moves_leader = matches!(change, Change::Lead { .. });
    let task_app = app.clone();
    // This runs on a task of its own, so that a client which hangs up cannot keep its change out of the audit trail.
    let work = tokio::spawn(async move {
        let app = task_app;
        let event = audit_event(&change);
        if matches!(&change, Change::Remove { name } if name == app.store.name()) {
            // A removed member cannot write, so the audit entry comes first.
            let note = "asked of the member itself, and recorded before the outcome was known";
            let recorded = app.catalog.audit().record(&event.with_message(note), &caller).await;
            return Ok((app.store.change(change).await?, recorded));
        }
        match app.store.change(change).await? {
            true => Ok((true, app.catalog.audit().record(&event, &caller).await)),
            false => Ok((false, Ok(()))),
        }
    });
    let (changed, recorded) =
        work.await.map_err(ApiError::internal)?.map_err(ApiError::MemberChange)?;
    let warnings = Vec::from_iter(recorded.err().map(|error| {
        tracing::warn!(%error, "a change of the members is missing from the audit trail");
        format!("the change is made, but may be missing from the audit trail: {error}")
    }));
    let leader = if moves_leader { app.store.status().await.leader } else { None };
    Ok(ClusterChanged { changed, leader, warnings })
}

fn audit_event(change: &Change) -> Event {
    match change {
        Change::Add { name, peer_addr, learner } => {
            let message = format!("at {peer_addr}{}", if *learner { ", as a learner" } else { "" });
            Event::named(Action::MemberAdd, Some(name)).with_message(&message)
        }
        Change::Promote { name } => Event::named(Action::MemberPromote, Some(name)),
        Change::Remove { name } => Event::named(Action::MemberRemove, Some(name)),
        Change::Lead { name } => Event::named(Action::MemberLead, name.as_deref()),
        Change::PreferRegion(region) => Event::named(Action::PreferRegion, region.as_deref()),
    }
}
