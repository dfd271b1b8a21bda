//! Quantiles of millions of delays in constant memory.

use std::time::Duration;

/// Each power of two is cut into 2^7 buckets, so a quantile is at most 0.8% too high.
const PRECISION: u32 = 7;
const BUCKETS: usize = ((u64::BITS - PRECISION + 1) as usize) << PRECISION;

#[derive(Clone)]
pub struct Histogram {
    counts: Vec<u64>,
}

impl Default for Histogram {
    fn default() -> Histogram {
        Histogram { counts: vec![0; BUCKETS] }
    }
}

impl FromIterator<Duration> for Histogram {
    fn from_iter<I: IntoIterator<Item = Duration>>(delays: I) -> Histogram {
        let mut histogram = Histogram::default();
        for delay in delays {
            histogram.record(delay.as_micros() as u64, 1);
        }
        histogram
    }
}

impl Histogram {
    pub fn record(&mut self, micros: u64, times: u64) {
        let shift = (u64::BITS - micros.leading_zeros()).saturating_sub(PRECISION + 1);
        self.counts[((shift as usize) << PRECISION) + (micros >> shift) as usize] += times;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// By nearest rank, as the upper end of its bucket. `None` if nothing was recorded.
    pub fn quantile(&self, fraction: f64) -> Option<Duration> {
        let rank = ((self.count() as f64 * fraction).ceil() as u64).max(1);
        let mut below = 0;
        let bucket = self.counts.iter().position(|count| {
            below += count;
            below >= rank
        })?;
        let shift = (bucket >> PRECISION).saturating_sub(1);
        let start = ((bucket - (shift << PRECISION)) as u64) << shift;
        Some(Duration::from_micros(start + ((1 << shift) - 1)))
    }

    /// A quantile in milliseconds; not a number if nothing was recorded.
    pub fn millis(&self, fraction: f64) -> f64 {
        self.quantile(fraction).map_or(f64::NAN, |delay| delay.as_secs_f64() * 1e3)
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some((values[(values.len() - 1) / 2] + upper) / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_never_low_and_under_one_percent_high() {
        for micros in (0..64).flat_map(|bit| [(1u64 << bit) - 1, 1 << bit]).chain([999, u64::MAX]) {
            let mut histogram = Histogram::default();
            histogram.record(micros, 1);
            let found = histogram.quantile(0.5).unwrap().as_micros() as u64;
            assert!(found >= micros && found - micros <= micros / 128, "{micros} gave {found}");
        }
    }

    #[test]
    fn quantiles_go_by_rank() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.quantile(0.99), None);
        histogram.record(10, 99);
        histogram.record(200, 1);
        assert_eq!(histogram.quantile(0.99), Some(Duration::from_micros(10)));
        histogram.record(200, 1);
        assert_eq!(histogram.quantile(0.99), Some(Duration::from_micros(200)));
    }

    #[test]
    fn medians() {
        assert_eq!(median([]), None);
        assert_eq!(median([9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median([4.0, 1.0]), Some(2.5));
    }
}
