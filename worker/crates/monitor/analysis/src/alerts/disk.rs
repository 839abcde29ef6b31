//! Detects a disk that will soon be full. Low free space alone says little, as a shared disk may be
//! nearly full for years, so the free space must also be falling.

use std::time::Duration;

use model::{AlertKind, Usage};
use serde::{Deserialize, Serialize};

use super::{Findings, span};
use crate::resources::gib;

/// The trend in free space is measured over the last one to two windows of this length.
const WINDOW_SECONDS: f64 = 300.0;
const SHORTEST_TREND_SECONDS: f64 = 10.0;
/// Free space counts as low when it is under both this and a tenth of the disk.
const LOW_BYTES: u64 = 20 << 30;
/// The disk is nearly full when its free space is under both this and 2% of its size.
const LAST_BYTES: u64 = 256 << 20;
const SOON_SECONDS: f64 = 600.0;
const SOON_WHEN_LOW_SECONDS: f64 = 1800.0;
pub const ADVICE: &str = "Delete files that are not needed, or keep fewer checkpoints.";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Mark {
    time: i64,
    free: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Disk {
    /// The reading from which the trend is measured, and the newer reading that will replace it.
    marks: Option<[Mark; 2]>,
    previous: Option<Mark>,
    most_free: u64,
}

impl Disk {
    pub fn check(&mut self, time: i64, usage: &Usage, out: &mut Findings) {
        let (Some(free), Some(total)) = (usage.disk_free_bytes, usage.disk_total_bytes) else {
            return;
        };
        let now = Mark { time, free };
        let seconds_since = |mark: &Mark| time.saturating_sub(mark.time) as f64 / 1000.0;
        let [old, newer] = self.marks.get_or_insert([now; 2]);
        if seconds_since(newer) >= WINDOW_SECONDS {
            (*old, *newer) = (*newer, now);
        }
        self.most_free = self.most_free.max(free);

        let (seconds, written) = (seconds_since(old), old.free.saturating_sub(free));
        let seconds_left = (written > 0 && seconds >= SHORTEST_TREND_SECONDS)
            .then(|| free as f64 / written as f64 * seconds);
        // A finished download leaves a steep trend behind, so require that free space has also
        // fallen since the previous sample, at half the trend's rate or more.
        let is_still_falling = self.previous.replace(now).is_some_and(|previous| {
            let fall = previous.free.saturating_sub(free) as f64;
            fall * seconds >= written as f64 * seconds_since(&previous) / 2.0
        });
        let is_sustained = seconds >= WINDOW_SECONDS && is_still_falling;
        let is_low = free < LOW_BYTES.min(total / 10);
        let is_soon_full = seconds_left.is_some_and(|left| {
            (is_low && left < SOON_WHEN_LOW_SECONDS) || (is_sustained && left < SOON_SECONDS)
        });
        let is_nearly_full = free < LAST_BYTES.min(total / 50) && free < self.most_free / 2;
        if is_soon_full || is_nearly_full {
            out.add(AlertKind::DiskLow, || {
                let left = seconds_left.and_then(|left| Duration::try_from_secs_f64(left).ok());
                let trend = left.filter(|_| is_soon_full && free > 0);
                let trend =
                    trend.map(|it| format!(", and at this rate it is full in {}", span(it)));
                let (free, total, trend) = (gib(free), gib(total), trend.unwrap_or_default());
                format!("The disk has {free:.2} of {total:.1} GiB free{trend}. {ADVICE}")
            });
        }
    }
}
