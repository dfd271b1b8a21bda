//! Passes an `h2` request to the axum router, and its response back.

use std::future::poll_fn;
use std::task::{Poll, ready};

use axum::body::Body;
use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::ServiceExt;

use crate::hub::Connection;

/// Serves a request that is neither a discovery stream nor a stream of load reports.
pub async fn route(
    router: axum::Router,
    client: &Connection,
    mut request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) {
    if let Some(identity) = &client.identity {
        request.extensions_mut().insert(identity.clone());
    }
    let request = request.map(|mut body| {
        Body::from_stream(futures_util::stream::poll_fn(move |task| {
            let chunk = ready!(body.poll_data(task));
            let release =
                |chunk: Bytes| body.flow_control().release_capacity(chunk.len()).map(|()| chunk);
            Poll::Ready(chunk.map(|chunk| chunk.and_then(release)))
        }))
    });
    tokio::select! {
        Ok(response) = router.oneshot(request) => drop(relay(response, respond).await),
        _ = poll_fn(|task| respond.poll_reset(task)) => {}
    }
}

async fn relay(response: Response<Body>, mut respond: SendResponse<Bytes>) -> Option<()> {
    let (head, mut body) = response.into_parts();
    let is_empty = http_body::Body::is_end_stream(&body);
    let send = respond.send_response(Response::from_parts(head, ()), is_empty);
    let mut send = send.ok().filter(|_| !is_empty)?;
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame,
            _ = poll_fn(|task| send.poll_reset(task)) => return None,
        };
        let Some(frame) = frame else { return send.send_data(Bytes::new(), true).ok() };
        match frame.ok()?.into_data() {
            Ok(data) => {
                send.reserve_capacity(1);
                while send.capacity() == 0 {
                    poll_fn(|task| send.poll_capacity(task)).await?.ok()?;
                }
                send.send_data(data, false).ok()?;
            }
            Err(frame) => return send.send_trailers(frame.into_trailers().ok()?).ok(),
        }
    }
}
