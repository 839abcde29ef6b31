//! The `slurm` provider's options.

use std::ops::RangeInclusive;

use base::settings::Slurm as Rules;
use base::{Error, Result};
use serde::{Deserialize, Serialize};

const MOST_MODULES: usize = 100;

/// An empty name asks for the cluster's own default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SlurmOptions {
    pub partition: Option<String>,
    pub gres: Option<String>,
    pub cpus: Option<u64>,
    pub mem_mb: Option<u64>,
    pub nodes: Option<u64>,
    pub time_limit: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub modules: Option<Vec<String>>,
    /// The defaults have been filled in, so these are not all the caller's own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
}

impl SlurmOptions {
    /// The `gres` that asks for none.
    pub const NO_GRES: &str = "none";

    pub fn check(&self) -> Result<()> {
        let bad = |name: &str, value: &str, wanted: &str| {
            let value: String = value.chars().take(80).collect();
            Err(Error::invalid(format!("`slurm.{name}` is `{value}`; it must be {wanted}")))
        };
        let modules = self.modules.as_deref().unwrap_or_default();
        if modules.len() > MOST_MODULES {
            return Err(Error::invalid(format!("`slurm.modules` has over {MOST_MODULES} items")));
        }
        for (name, value) in self.names().chain(modules.iter().map(|it| ("modules", it.as_str()))) {
            if !Rules::is_word(value) {
                return bad(name, value, Rules::WORD);
            }
        }
        let counts: [(_, _, RangeInclusive<usize>); 3] = [
            ("cpus", self.cpus, Rules::CPUS),
            ("mem_mb", self.mem_mb, Rules::MEM_MB),
            ("nodes", self.nodes, Rules::NODES),
        ];
        for (name, count, range) in counts {
            let (least, most) = (*range.start() as u64, *range.end() as u64);
            if let Some(count) = count.filter(|count| !(least..=most).contains(count)) {
                return bad(name, &count.to_string(), &format!("from {least} to {most}"));
            }
        }
        match &self.time_limit {
            Some(text) if Rules::walltime(text).is_none() => bad("time_limit", text, Rules::TIME),
            _ => Ok(()),
        }
    }

    /// The options that are names and are not left to the cluster, as sbatch calls them.
    pub fn names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let gres = self.gres.as_deref().filter(|gres| !gres.eq_ignore_ascii_case(Self::NO_GRES));
        let all = [
            ("partition", self.partition.as_deref()),
            ("gres", gres),
            ("account", self.account.as_deref()),
            ("qos", self.qos.as_deref()),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value.filter(|it| !it.is_empty())?)))
    }
}
