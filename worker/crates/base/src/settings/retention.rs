//! The `KEEP_OUTPUT_` settings.

use std::time::Duration;

use super::Variables;
use crate::Result;

/// How long the output of finished runs is kept, and how much of it. `None` means no limit.
#[derive(Clone, Debug)]
pub struct Retention {
    pub age: Option<Duration>,
    pub bytes: Option<u64>,
}

impl Retention {
    pub(super) fn parse(variables: &Variables) -> Result<Self> {
        let days = variables.number("KEEP_OUTPUT_DAYS", 0.0..=36_500.0)?;
        let gigabytes = variables.number("KEEP_OUTPUT_GB", 0.0..=1e6)?;
        Ok(Self {
            age: (days > 0.0).then(|| Duration::from_secs_f64(days * 86_400.0)),
            bytes: (gigabytes > 0.0).then_some((gigabytes * 1e9) as u64),
        })
    }
}
