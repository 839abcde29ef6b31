//! Turns the samples' figures into series of resource use, and keeps their peaks.

use model::{Resource, Usage};
use serde::{Deserialize, Serialize};

use crate::Axis;
use crate::series::Table;
use crate::syntax::names::{Meaning, Role, Split};

const MEMORY: &str = "memory_gib";
const GPU_MEMORY: &str = "gpu_memory_gib";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resources {
    began_at: Option<i64>,
    figures: Vec<Resource>,
    memory_total: Option<u64>,
    gpu_memory_total: Option<u64>,
}

/// The most memory that was seen in use, and how much there is, in GiB.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Peak {
    pub used: f64,
    pub total: Option<f64>,
}

impl Resources {
    pub fn read(&mut self, time: i64, usage: &Usage, series: &mut Table) {
        let milliseconds = time.saturating_sub(*self.began_at.get_or_insert(time)).max(0);
        let seconds = milliseconds.saturating_add(500) / 1000;
        let percents: Vec<f64> = usage.gpus.iter().filter_map(|gpu| gpu.percent).collect();
        let gpu_percent = percents.iter().sum::<f64>() / percents.len() as f64;
        let fullest = usage.gpus.iter().max_by_key(|gpu| gpu.memory_bytes);
        let disk = usage.disk_total_bytes.zip(usage.disk_free_bytes);
        self.memory_total = usage.memory_total_bytes.or(self.memory_total);
        self.gpu_memory_total =
            fullest.and_then(|gpu| gpu.memory_total_bytes).or(self.gpu_memory_total);

        for (name, value) in [
            ("cpu_percent", usage.cpu_percent.map(tenths)),
            (MEMORY, usage.memory_bytes.map(gib)),
            ("gpu_percent", Some(tenths(gpu_percent))),
            (GPU_MEMORY, fullest.and_then(|gpu| gpu.memory_bytes).map(gib)),
            ("disk_used_gib", disk.map(|(total, free)| gib(total.saturating_sub(free)))),
        ] {
            let Some(value) = value.filter(|value| value.is_finite()) else { continue };
            match self.figures.iter_mut().find(|figure| figure.name == name) {
                Some(figure) => (figure.latest, figure.peak) = (value, figure.peak.max(value)),
                None => {
                    self.figures.push(Resource { name: name.into(), latest: value, peak: value })
                }
            }
            let meaning = Meaning { role: Role::Timing, split: Split::Unknown, is_plain: false };
            if let Some(index) = series.open(name, None, meaning, Axis::Seconds) {
                series.plot(index, seconds, value);
            }
        }
    }

    pub fn summary(&self) -> Vec<Resource> {
        self.figures.clone()
    }

    fn figure(&self, name: &str) -> Option<&Resource> {
        self.figures.iter().find(|figure| figure.name == name)
    }

    pub fn memory_peak(&self) -> Option<Peak> {
        Some(Peak { used: self.figure(MEMORY)?.peak, total: self.memory_total.map(gib) })
    }

    pub fn gpu_memory_peak(&self) -> Option<Peak> {
        Some(Peak { used: self.figure(GPU_MEMORY)?.peak, total: self.gpu_memory_total.map(gib) })
    }

    /// The share of the runtime's memory that the run held at its last sample.
    pub fn memory_share(&self) -> Option<f64> {
        Some(self.figure(MEMORY)?.latest / gib(self.memory_total?))
    }
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

/// Bytes as GiB, to three decimals.
pub fn gib(bytes: u64) -> f64 {
    (bytes as f64 / f64::from(1 << 30) * 1000.0).round() / 1000.0
}
