//! The measurements that a runtime takes of a run while it goes on. Each line of the run's
//! `samples` file is one [`Sample`] in JSON. Files written by older versions must stay readable, so
//! these types only gain fields.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    /// When the sample was taken, in milliseconds since the epoch by the runtime's clock.
    pub time: i64,
    /// The lengths of the journal's `text` and `events` files then, which place the sample in the
    /// run's output.
    pub text: u64,
    #[serde(default)]
    pub events: u64,
    /// When the run last printed or displayed anything, by the same clock as `time`.
    #[serde(default)]
    pub output_at: Option<i64>,
    #[serde(default)]
    pub usage: Option<Usage>,
    /// The values that the run has added to TensorBoard and CSV logs since the previous sample.
    #[serde(default)]
    pub scalars: Vec<Scalars>,
}

/// What a run's processes use. A figure that could not be measured is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Usage {
    /// CPU use since the previous sample, where 100 is one whole core.
    pub cpu_percent: Option<f64>,
    pub memory_bytes: Option<u64>,
    /// The memory that the runtime has in all, within any container's or Slurm job's limit.
    pub memory_total_bytes: Option<u64>,
    /// The GPUs that the run can see. Their figures include other programs' use.
    pub gpus: Vec<GpuUsage>,
    /// The free and the total space of the disk that holds the run's working directory.
    pub disk_free_bytes: Option<u64>,
    pub disk_total_bytes: Option<u64>,
    /// For how long the run has been seen to show no sign of life: no output, file or network
    /// traffic, and no CPU or accelerator use. A measurement that is missing counts as life.
    pub quiet_seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuUsage {
    /// The share of the time since the previous sample in which the GPU was working, from 0 to 100.
    pub percent: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
}

/// New points of one series in a TensorBoard event file or in Lightning's `metrics.csv`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Scalars {
    /// The folder that holds the log file, relative to the run's working directory if it is inside.
    pub folder: String,
    /// The TensorBoard tag, or the CSV column's heading.
    pub name: String,
    /// The points in base64: for each, a little-endian `i64` step and then an `f64` value. JSON
    /// numbers could not hold NaN or infinity.
    pub points: String,
}
