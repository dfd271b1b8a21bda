//! A rollout's policy: its waves and times. Their text form is used both in the API and in the store.

use std::str::FromStr;
use std::time::Duration;

use derive_more::{Deref, Display};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MAX_WAVES: usize = 16;
const MAX_REGION_BYTES: usize = 253;
const DEFAULT_BAKE: Span = Span(30_000);
/// Envoy holds its answer for up to 15 seconds while a cluster warms.
const DEFAULT_PATIENCE: (Span, Span) = (Span(20_000), Span(120_000));

macro_rules! as_text {
    ($($name:ident),+) => {$(
        impl TryFrom<String> for $name {
            type Error = String;
            fn try_from(text: String) -> Result<$name, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> String {
                value.to_string()
            }
        }
    )+};
}
as_text!(Span, Share, Wave, Stages);

/// A duration in milliseconds, written as in `1m30s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[display("{}", humantime::format_duration(Duration::from_millis(*_0)).to_string().replace(' ', ""))]
pub struct Span(pub u64);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Span, String> {
        Ok(Span(crate::duration::parse(text)?.as_millis() as u64))
    }
}

/// A percentage, held in hundredths of a percent.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize,
)]
#[serde(try_from = "String", into = "String")]
#[display("{}%", f64::from(*_0) / 100.0)]
pub struct Share(u16);

impl Share {
    const ALL: Share = Share(10_000);

    pub fn at_least(self, of: usize) -> usize {
        (of * usize::from(self.0)).div_ceil(Share::ALL.0.into())
    }

    pub fn at_most(self, of: usize) -> usize {
        of * usize::from(self.0) / usize::from(Share::ALL.0)
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Share, String> {
        let hundredths = |number: &str| {
            let (whole, part) = number.split_once('.').unwrap_or((number, ""));
            let digits = format!("{whole}{part:0<2}");
            let is_plain = !whole.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
            digits.parse().ok().filter(|_| is_plain && part.len() <= 2)
        };
        let share = text.strip_suffix('%').and_then(hundredths).map(Share);
        share.filter(|share| *share <= Share::ALL).ok_or_else(|| {
            format!("{text:?} is not a share from 0% to 100% with at most two decimals")
        })
    }
}

/// A count or a share is cumulative: it includes the proxies of the earlier waves.
#[derive(Clone, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Wave {
    Count(usize),
    Share(Share),
    #[display("region:{_0}")]
    Region(String),
}

impl Wave {
    pub const EVERYONE: Wave = Wave::Share(Share::ALL);

    fn may_follow(&self, earlier: &Wave) -> bool {
        match (earlier, self) {
            (Wave::Share(Share::ALL), _) => false,
            (Wave::Count(earlier), Wave::Count(this)) => earlier < this,
            (Wave::Share(earlier), Wave::Share(this)) => earlier < this,
            _ => earlier != self,
        }
    }
}

impl FromStr for Wave {
    type Err = String;

    fn from_str(text: &str) -> Result<Wave, String> {
        let is_region = |name: &str| {
            let has_separator = name.contains(|c: char| c.is_control() || c == ',');
            (1..=MAX_REGION_BYTES).contains(&name.len()) && !has_separator
        };
        let wave = match text.strip_prefix("region:") {
            Some(name) => is_region(name).then(|| Wave::Region(name.to_owned())),
            None if text.ends_with('%') => {
                Some(text.parse()?).filter(|share| *share > Share(0)).map(Wave::Share)
            }
            None => text.parse().ok().filter(|count| *count > 0).map(Wave::Count),
        };
        let forms = "a count (1), a share (25%) or a region (region:eu)";
        wave.ok_or_else(|| format!("{text:?} is not a wave: give {forms}"))
    }
}

/// The last wave is always `100%`.
#[derive(Clone, Debug, PartialEq, Eq, Deref, Display, Serialize, Deserialize)]
#[serde(try_from = "Vec<Wave>")]
#[display("{}", _0.iter().map(Wave::to_string).collect::<Vec<_>>().join(","))]
pub struct Waves(Vec<Wave>);

impl TryFrom<Vec<Wave>> for Waves {
    type Error = String;

    fn try_from(mut waves: Vec<Wave>) -> Result<Waves, String> {
        if waves.is_empty() {
            return Err("there must be a wave".to_owned());
        }
        if !waves.contains(&Wave::EVERYONE) {
            waves.push(Wave::EVERYONE);
        }
        if waves.len() > MAX_WAVES {
            return Err(format!("there are {} waves; the limit is {MAX_WAVES}", waves.len()));
        }
        for (index, wave) in waves.iter().enumerate() {
            if let Some(earlier) = waves[..index].iter().find(|earlier| !wave.may_follow(earlier)) {
                return Err(format!("{wave} adds no proxy after {earlier}: waves must grow"));
            }
        }
        Ok(Waves(waves))
    }
}

impl FromStr for Waves {
    type Err = String;

    fn from_str(text: &str) -> Result<Waves, String> {
        text.split(',').map(|wave| wave.trim().parse()).collect::<Result<Vec<_>, _>>()?.try_into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Display, Serialize, Deserialize, ToSchema)]
#[schema(as = RolloutPolicy)]
#[display("waves {waves} (bake {bake}, patience {patience}, tolerate {tolerate})")]
pub struct Policy {
    /// Each is a count, a share or `region:NAME`. The last is `100%`.
    #[schema(value_type = Vec<String>)]
    pub waves: Waves,
    /// How long a wave must stay healthy.
    #[schema(value_type = String)]
    pub bake: Span,
    /// How long a proxy may be silent.
    #[schema(value_type = String)]
    pub patience: Span,
    /// The share of the proxies reached so far that may fail, rounded down.
    #[schema(value_type = String)]
    pub tolerate: Share,
}

/// A write's `rollout` parameter.
#[derive(Clone, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Stages {
    /// To all proxies at once, whatever the snapshot's policy.
    #[display("none")]
    None,
    In(Waves),
}

impl FromStr for Stages {
    type Err = String;

    fn from_str(text: &str) -> Result<Stages, String> {
        if text == "none" { Ok(Stages::None) } else { text.parse().map(Stages::In) }
    }
}

/// A write's rollout parameters. What it leaves out comes from the snapshot's policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Request {
    pub stages: Option<Stages>,
    pub bake: Option<Span>,
    pub patience: Option<Span>,
    pub tolerate: Option<Share>,
}

/// Asks for just that policy.
impl From<Policy> for Request {
    fn from(Policy { waves, bake, patience, tolerate }: Policy) -> Request {
        let (bake, patience, tolerate) = (Some(bake), Some(patience), Some(tolerate));
        Request { stages: Some(Stages::In(waves)), bake, patience, tolerate }
    }
}

impl Request {
    pub fn is_empty(&self) -> bool {
        *self == Request::default()
    }

    /// Merges the request over the snapshot's default policy. `None` if the version is to go to all proxies at once.
    pub fn over(&self, default: Option<&Policy>) -> Result<Option<Policy>, &'static str> {
        let waves = match (&self.stages, default) {
            (Some(Stages::In(waves)), _) | (None, Some(Policy { waves, .. })) => waves.clone(),
            _ if (Request { stages: None, ..*self }).is_empty() => return Ok(None),
            _ => return Err("bake, patience and tolerate need waves, and there are none"),
        };
        let bake = self.bake.or(default.map(|policy| policy.bake)).unwrap_or(DEFAULT_BAKE);
        let patience = self.patience.or(default.map(|policy| policy.patience));
        let patience = patience.unwrap_or(bake.clamp(DEFAULT_PATIENCE.0, DEFAULT_PATIENCE.1));
        let tolerate = self.tolerate.or(default.map(|policy| policy.tolerate)).unwrap_or_default();
        if patience < Span(1000) {
            return Err("patience must be at least 1s");
        }
        if tolerate == Share::ALL {
            return Err("tolerate must be below 100%");
        }
        Ok(Some(Policy { waves, bake, patience, tolerate }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waves_read_back_as_written_and_end_with_everyone() {
        for (written, read) in [
            ("1,25%,100%", "1,25%,100%"),
            ("1, 0.5% ,region:eu-west", "1,0.5%,region:eu-west,100%"),
            ("100%", "100%"),
            ("10%,3,12.34%", "10%,3,12.34%,100%"),
        ] {
            assert_eq!(written.parse::<Waves>().unwrap().to_string(), read);
        }
        for text in ["0s", "1m30s", "250ms", "1day"] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn waves_that_cannot_be_meant_are_refused() {
        let many = (1..20).map(|n| n.to_string()).collect::<Vec<_>>().join(",");
        let malformed = [
            "", "0", "0%", "101%", "-1", "1,,2", "%", ".5%", "+5%", "0.001%", "1e1%", "eu",
            "region:",
        ];
        let shrinking = ["5,2", "50%,25%", "100%,1", "region:a,region:a", "1,1", "9999999%", &many];
        for text in malformed.into_iter().chain(shrinking) {
            assert!(text.parse::<Waves>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_request_overrides_the_default_field_by_field() {
        let waves = |text: &str| Request { stages: text.parse().ok(), ..Request::default() };
        let default = Request { bake: Some(Span(600_000)), ..waves("1") }.over(None).unwrap();
        let policy = |request: Request| request.over(default.as_ref()).unwrap();
        assert_eq!(default.as_ref().unwrap().patience, Span(120_000));
        assert_eq!(policy(Request::default()), default);
        assert_eq!(policy(waves("none")), None);
        assert_eq!(
            policy(waves("2")).map(|policy| (policy.waves[0].clone(), policy.bake)),
            Some((Wave::Count(2), Span(600_000)))
        );
        assert_eq!(Request::default().over(None), Ok(None));
        assert!(Request { bake: Some(Span(1)), ..Request::default() }.over(None).is_err());
    }
}
