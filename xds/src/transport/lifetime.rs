//! Ends a connection that is idle, or whose client's certificate is about to expire.
//!
//! A proxy shows a renewed certificate only on its next connection. Unless it is made to reconnect, a fleet that has
//! renewed cannot be told from one that is about to be locked out.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use chancery_net::{Identity, Port, Stage};
use tokio::time::Sleep;

/// One day more than the threshold of the expiry alert, so that the alert does not fire for a proxy that has renewed.
const LAST_DAYS: Duration = Duration::from_secs(15 * 86_400);
const INTERVAL: Duration = Duration::from_secs(3600);

/// A connection is idle while it has no discovery stream and no new request.
pub struct Lifetime {
    expiry: Option<Pin<Box<Sleep>>>,
    pub idle: Option<Pin<Box<Sleep>>>,
}

impl Lifetime {
    pub fn of(identity: Option<&Identity>) -> Lifetime {
        let lasts =
            identity.map(|identity| connection_lifetime(identity.time_left(), fastrand::f64()));
        let expiry = lasts.map(|duration| Box::pin(tokio::time::sleep(duration)));
        Lifetime { expiry, idle: None }
    }

    pub fn poll_end(&mut self, port: &Port, has_streams: bool, task: &mut Context<'_>) -> Poll<()> {
        if !has_streams {
            let idle = self.idle.get_or_insert_with(|| Box::pin(tokio::time::sleep(port.idle())));
            if idle.as_mut().poll(task).is_ready() {
                port.count_timeout(Stage::Idle);
                return Poll::Ready(());
            }
        }
        self.expiry.as_mut().map_or(Poll::Pending, |expiry| expiry.as_mut().poll(task))
    }
}

/// How long a connection lasts if its certificate has `time_left`. `chance`, from 0 to 1, is jitter, so that proxies
/// which share a certificate do not all reconnect at once.
fn connection_lifetime(time_left: Duration, chance: f64) -> Duration {
    let spread = INTERVAL.mul_f64(0.5 + chance / 2.0);
    (time_left.saturating_sub(LAST_DAYS) + spread).min(time_left)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_made_anew_hourly_in_the_last_days_and_never_outlasts_its_certificate() {
        let minutes = |left: u64, chance| {
            connection_lifetime(Duration::from_secs(left * 60), chance).as_secs() / 60
        };
        let day = 24 * 60;
        assert_eq!(minutes(365 * day, 1.0), 350 * day + 60);
        assert_eq!([minutes(3 * day, 0.0), minutes(3 * day, 1.0)], [30, 60]);
        assert_eq!([minutes(10, 0.0), minutes(0, 1.0)], [10, 0]);
    }
}
