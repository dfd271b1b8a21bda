//! Waiting for a condition, with a deadline that only a hang reaches.

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub const DEADLINE: Duration = Duration::from_secs(60);

/// The result of checking a condition once: `bool`, `Option`, or a `Result` whose error says what was seen instead.
pub trait Outcome {
    type Value;
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn into_result(self) -> Result<(), String> {
        if self { Ok(()) } else { Err("false".into()) }
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(|| "nothing".into())
    }
}

impl<T, E: Debug> Outcome for Result<T, E> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

pub async fn eventually<O: Outcome>(what: &str, mut check: impl AsyncFnMut() -> O) -> O::Value {
    let start = Instant::now();
    loop {
        match check().await.into_result() {
            Ok(value) => return value,
            Err(seen) => assert!(
                start.elapsed() < DEADLINE,
                "waited {DEADLINE:?} until {what}; last saw {seen}"
            ),
        }
        tokio::time::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(200)),
        )
        .await;
    }
}

pub async fn eventually_eq<T, E>(what: &str, expected: E, mut check: impl AsyncFnMut() -> T)
where
    T: Debug + PartialEq<E>,
    E: Debug,
{
    let what = format!("{what} is {expected:?}");
    eventually(&what, async || {
        let seen = check().await;
        if seen == expected { Ok(()) } else { Err(seen) }
    })
    .await;
}

/// Checks that something does not happen. A slow machine can only make this miss a fault, never invent one.
pub async fn stays_eq<T, E>(
    what: &str,
    expected: E,
    period: Duration,
    mut check: impl AsyncFnMut() -> T,
) where
    T: Debug + PartialEq<E>,
    E: Debug,
{
    let start = Instant::now();
    loop {
        assert_eq!(check().await, expected, "{what} changed after {:?}", start.elapsed());
        if start.elapsed() >= period {
            return;
        }
        tokio::time::sleep(period / 10).await;
    }
}
