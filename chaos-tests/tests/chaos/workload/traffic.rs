//! Requests through a real Envoy, on one connection and never retried. Each answer tells its routes' generation.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use chancery_chaos_tests::Connection;

use super::sites::GENERATION_HEADER;
use super::{Shared, parse_marker};
use crate::history::Observation;

const PAUSE: Duration = Duration::from_millis(20);

/// The Envoy's id is its site's name.
pub async fn send(shared: Arc<Shared>, envoy: String, port: u16) {
    let (mut connection, mut routed) = (None, None);
    for path in ["/", "/", "/live"].into_iter().cycle() {
        let outcome = request(port, path, &mut connection).await;
        {
            let (history, at) = (&mut *shared.history.lock(), shared.now());
            let traffic = history.traffic.entry(envoy.clone()).or_default();
            traffic.sent += 1;
            match outcome {
                Err(error) => traffic.failures.push((at, format!("{path}: {error:#}"))),
                Ok(generation) if routed.replace(generation) != Some(generation) => {
                    history.observations.push(Observation {
                        proxy: envoy.clone(),
                        subject: envoy.clone(),
                        part: "routes",
                        member: String::new(),
                        at,
                        generation: Some(generation),
                    });
                }
                Ok(_) => {}
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn request(port: u16, path: &str, kept: &mut Option<Connection>) -> Result<u64> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => Connection::open(port).await?,
    };
    let answer = connection.get(path, &[]).await?;
    *kept = Some(connection);
    answer.backend()?;
    answer.header(GENERATION_HEADER).and_then(parse_marker).context("no generation")
}
