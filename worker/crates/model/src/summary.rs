//! How far a run has got and what it last reported, as its status shows it.

use base::time::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub steps: Option<Steps>,
    /// The latest values of the run's main metrics, the most informative first.
    pub metrics: Vec<Latest>,
    pub resources: Vec<Resource>,
    pub last_output_at: Option<Timestamp>,
}

impl Summary {
    /// Merges the summaries of a job's attempts, given oldest first. Anything that a later attempt
    /// has not reported yet keeps its value from the attempt before.
    pub fn of_attempts(attempts: impl IntoIterator<Item = Self>) -> Option<Self> {
        attempts.into_iter().reduce(|earlier, mut later| {
            for resource in earlier.resources {
                match later.resources.iter_mut().find(|it| it.name == resource.name) {
                    Some(same) => same.peak = same.peak.max(resource.peak),
                    None => later.resources.push(resource),
                }
            }
            if later.metrics.is_empty() {
                later.metrics = earlier.metrics;
            }
            let earlier_steps = earlier.steps.map(|steps| Steps { seconds_left: None, ..steps });
            later.steps = later.steps.or(earlier_steps);
            later.last_output_at = later.last_output_at.or(earlier.last_output_at);
            later
        })
    }
}

/// The progress of a run's main loop.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steps {
    pub step: i64,
    pub total: Option<i64>,
    pub seconds_left: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latest {
    pub name: String,
    pub value: Number,
}

/// The latest and the peak use of one resource, such as `memory_gib`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub name: String,
    pub latest: f64,
    pub peak: f64,
}

/// A metric's value. JSON has no NaN or infinity, so those are written as the strings `NaN`, `inf`
/// and `-inf`. Unlike an `f64`, a NaN equals itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Number(pub f64);

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || (self.0.is_nan() && other.0.is_nan())
    }
}

/// Shows a value with at most five significant digits, for a person.
impl std::fmt::Display for Number {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let rounded = format!("{:.4e}", self.0).parse().unwrap_or(self.0);
        if rounded == 0.0 || (1e-3..1e6).contains(&f64::abs(rounded)) {
            write!(f, "{rounded}")
        } else {
            write!(f, "{rounded:e}")
        }
    }
}

impl Serialize for Number {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_finite() {
            serializer.serialize_f64(self.0)
        } else {
            serializer.collect_str(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Finite(f64),
            Word(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Finite(value) => Ok(Self(value)),
            Written::Word(word) => word.parse().map(Self).map_err(serde::de::Error::custom),
        }
    }
}
