//! The stream of changes, as server-sent events.
//!
//! A watcher has a position and no queue: it reads on from the audit trails when its client can take more. A stream
//! that cannot go on just ends. The client asks again with its last id, and the status of that reply says why.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_TYPE, HeaderName};
use axum::response::IntoResponse;
use chancery_api::watch::{Change, KEEP_ALIVE, MEDIA_TYPE, Position, WatchParams};
use chancery_catalog::audit::Changes;
use chancery_catalog::{Caller, Error};
use chancery_store::View;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use crate::api::error::ApiError;
use crate::api::extract::Query;
use crate::api::reply::Reply;
use crate::api::state::App;

/// How long a client may leave a batch unread.
const MAX_STALL: Duration = Duration::from_secs(30);
/// How often an idle stream checks its token's expiry, and the quorum.
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// The least time between two reads, so that the cost of a watcher does not grow with the rate of writes.
const PAUSE: Duration = Duration::from_millis(20);

/// Follow changes as they are committed
///
/// Each event's data is one change. A limited token sees those of its snapshots and of their layers, and freezes. Only
/// an admin sees those of tokens and members.
#[utoipa::path(get, path = "/v1/watch", tag = "access",
    params(WatchParams, ("Last-Event-ID" = Option<String>, Header, description = "Resume after the event with this id")),
    responses(
        (status = 200, description = "Server-sent events", body = Change, content_type = "text/event-stream"),
        (status = 410, description = "The changes since then are not all kept, or were those of another cluster"),
    ),
)]
pub async fn watch_changes(
    app: App,
    caller: Caller,
    headers: HeaderMap,
    Query(params, _): Query<WatchParams>,
) -> Reply {
    let resumed = headers.get("last-event-id").filter(|id| !id.is_empty());
    let resumed = resumed.map(|id| id.to_str().unwrap_or_default().parse::<Position>());
    let resumed = resumed.transpose().map_err(|why| ApiError::bad_request("Last-Event-ID", why))?;
    let permit = app.watchers.clone().try_acquire_owned();
    let permit = permit.map_err(|_| ApiError::Overloaded("watchers"))?;
    let blockers = app.readiness.blockers();
    if !blockers.is_empty() {
        return Err(ApiError::NotReady(blockers));
    }
    app.catalog.runner().confirm_caller(&caller).await?;

    let view = app.store.view();
    let after = resumed.or(params.after);
    if let Some(after) = after
        && (after.revision > view.revision || after.epoch.is_some_and(|it| it != view.epoch))
    {
        return Err(gone(
            &view,
            after,
            "is not in the history of this cluster, which may have been restored",
        ));
    }
    let mut watcher = Watcher { app, caller, after: after.map_or(view.revision, |it| it.revision) };
    let first = keep_alive(&view, watcher.after) + &watcher.read(&view).await?;

    let (sender, mut batches) = mpsc::channel(1);
    tokio::spawn(async move {
        let (_permit, readiness) = (permit, watcher.app.readiness.clone());
        let why = tokio::select! {
            biased;
            () = sender.closed() => return,
            Err(why) = watcher.follow(first, &sender) => why.to_string(),
            () = readiness.blocked() => "this replica is shutting down".to_owned(),
        };
        _ = sender.try_send(format!(": ended: {}\n\n", why.replace(char::is_control, " ")));
    });
    let next = move |task: &mut std::task::Context<'_>| {
        batches.poll_recv(task).map(|batch| batch.map(Ok::<String, Infallible>))
    };
    // nginx holds a reply back until its buffer is full, unless it is told not to.
    let headers =
        [(CONTENT_TYPE, MEDIA_TYPE), (HeaderName::from_static("x-accel-buffering"), "no")];
    Ok((headers, Body::from_stream(futures_util::stream::poll_fn(next))).into_response())
}

struct Watcher {
    app: App,
    caller: Caller,
    /// Everything up to this revision has been read.
    after: u64,
}

impl Watcher {
    /// Sends `text`, and then every later change, until that fails.
    async fn follow(
        &mut self,
        mut text: String,
        sender: &mpsc::Sender<String>,
    ) -> Result<Infallible, ApiError> {
        let (mut views, mut last_sent) = (self.app.store.watch(), Instant::now());
        loop {
            if !text.is_empty() {
                let sent = sender.send_timeout(text, MAX_STALL).await;
                sent.map_err(|_| ApiError::Overloaded("unread events"))?;
                last_sent = Instant::now();
            }
            tokio::time::sleep(PAUSE).await;
            _ = timeout(CHECK_EVERY, views.wait_for(|view| view.revision > self.after)).await;
            if !self.app.store.in_touch() {
                let why = "this replica has lost touch with the quorum";
                return Err(Error::Unavailable(why.to_owned()).into());
            }
            let view = self.app.store.view();
            text = self.read(&view).await?;
            if text.is_empty() && last_sent.elapsed() + CHECK_EVERY + PAUSE >= KEEP_ALIVE {
                text = keep_alive(&view, self.after);
            }
        }
    }

    /// The next batch of events. The caller is checked on the same view, so it gets none from after its revocation.
    async fn read(&mut self, view: &View) -> Result<String, ApiError> {
        let Watcher { app, caller, after } = self;
        caller.check(view, app.store.clock().now_ms())?;
        if *caller == Caller::Anonymous && !app.authenticator.is_open(&app.store) {
            return Err(Error::no_token().into());
        }
        let Some(Changes { changes, through }) =
            app.catalog.audit().changes(caller, view, *after).await?
        else {
            let after = Position { epoch: None, revision: *after };
            return Err(gone(view, after, "is too old: the changes since are not all kept"));
        };
        let mut text = String::new();
        for (index, change) in changes.iter().enumerate() {
            // An id stands for a whole revision, so only the last of its events has one.
            if changes.get(index + 1).is_none_or(|next| next.revision > change.revision) {
                text += &id(view, change.revision);
            }
            let mut data = serde_json::to_value(change).map_err(ApiError::internal)?;
            chancery_proto::hide_keys(&mut data);
            text += &format!("data: {data}\n\n");
        }
        *after = through;
        Ok(text)
    }
}

fn id(view: &View, revision: u64) -> String {
    format!("id: {}\n", Position { epoch: Some(view.epoch), revision })
}

/// It has an id, so that the position of a client which sees few changes does not grow too old.
fn keep_alive(view: &View, revision: u64) -> String {
    format!(": keep-alive\n{}\n", id(view, revision))
}

fn gone(view: &View, after: Position, why: &str) -> ApiError {
    let now = view.revision;
    ApiError::Gone(format!(
        "revision {after} {why}; read what you need again, and watch after {now}"
    ))
}
