//! Reads and discards the rest of the body of a request that was refused early.
//!
//! Closing a connection with unread data resets it. Most clients send their whole body before they read, so they would
//! see a broken pipe where a 413 or a 429 was meant, and could not know that the write was not applied.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::EXPECT;
use bytes::Bytes;
use futures_util::StreamExt;
use http_body::{Body as _, Frame, SizeHint};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

const MAX_TIME: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 4 * chancery_proto::MAX_INPUT_BYTES;
/// Beyond this many bodies at once, connections are just closed.
static DRAINING: Semaphore = Semaphore::const_new(1024);

pub async fn drain_on_drop(request: Request) -> Request {
    if request.body().is_end_stream() {
        return request;
    }
    // A client that waits for "100 Continue" has sent nothing, and reading would tell it to.
    let is_arriving = !request.headers().contains_key(EXPECT);
    request.map(|body| Body::new(DrainOnDrop { body, is_arriving }))
}

struct DrainOnDrop {
    body: Body,
    is_arriving: bool,
}

impl http_body::Body for DrainOnDrop {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        self.is_arriving = matches!(frame, Some(Ok(_)));
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for DrainOnDrop {
    fn drop(&mut self) {
        if self.is_arriving
            && let (Ok(permit), Ok(runtime)) = (DRAINING.try_acquire(), Handle::try_current())
        {
            let body = std::mem::take(&mut self.body);
            runtime.spawn(async move {
                _ = tokio::time::timeout(MAX_TIME, discard(body)).await;
                drop(permit);
            });
        }
    }
}

async fn discard(body: Body) {
    let (mut chunks, mut bytes) = (body.into_data_stream(), 0);
    while bytes < MAX_BYTES
        && let Some(Ok(chunk)) = chunks.next().await
    {
        bytes += chunk.len();
        tokio::task::consume_budget().await;
    }
}
