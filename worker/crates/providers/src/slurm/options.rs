//! What a job asks Slurm for. One struct serves as the tools' `slurm` argument, the command-line
//! flags and the stored options.

use std::ops::RangeInclusive;

use base::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values;
use crate::arguments::Declared;

/// The `gres` value that asks for no generic resources.
pub const NO_GRES: &str = "none";
const MOST_MODULES: usize = 100;

#[derive(Deserialize, Serialize, JsonSchema, clap::Args)]
pub struct SlurmArguments {
    /// What to request from Slurm. Default: what this project last used.
    #[command(flatten)]
    slurm: Option<SlurmOptions>,
}

impl Declared for SlurmArguments {
    type Options = SlurmOptions;

    fn into_options(self) -> Result<Option<SlurmOptions>> {
        if let Some(options) = &self.slurm {
            options.check()?;
        }
        Ok(self.slurm)
    }
}

// A field's doc comment describes the tool argument, and its `help` describes the flag. An empty
// partition, account or qos asks for the cluster's own default.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, clap::Args)]
#[command(next_help_heading = "Slurm options, remembered for this project")]
pub struct SlurmOptions {
    /// A partition listed by colab_capacity.
    #[arg(long, help = "The partition to queue in")]
    pub partition: Option<String>,
    /// Slurm's --gres for each node, such as gpu:1 or gpu:a100:2. Pass "none" for no GPU.
    #[arg(long, help = "Generic resources, such as gpu:a100:2")]
    pub gres: Option<String>,
    /// CPUs per node.
    #[arg(long, help = "CPUs on each node")]
    pub cpus: Option<u64>,
    /// Memory per node, in MB.
    #[arg(long, help = "Memory on each node, in MB")]
    pub mem_mb: Option<u64>,
    /// Number of nodes; srun runs on all.
    #[arg(long, help = "How many nodes")]
    pub nodes: Option<u64>,
    /// Walltime, in minutes or as [D-]H:MM:SS.
    #[arg(long, visible_alias = "time", help = "The walltime, such as 4:00:00")]
    pub time_limit: Option<String>,
    /// The account to charge.
    #[arg(long, help = "The account to charge")]
    pub account: Option<String>,
    /// The quality of service.
    #[arg(long, help = "The quality of service")]
    pub qos: Option<String>,
    /// Environment modules to load.
    #[arg(long = "module", value_name = "MODULE")]
    #[arg(help = "An environment module to load; may be repeated")]
    pub modules: Option<Vec<String>>,
    /// Whether the defaults have been filled in, so that these are not all the caller's own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    #[arg(skip)]
    pub pinned: bool,
}

impl SlurmOptions {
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
            if !values::is_word(value) {
                return bad(name, value, values::WORD);
            }
        }
        let counts: [(_, _, RangeInclusive<usize>); 3] = [
            ("cpus", self.cpus, values::CPUS),
            ("mem_mb", self.mem_mb, values::MEM_MB),
            ("nodes", self.nodes, values::NODES),
        ];
        for (name, count, range) in counts {
            let (least, most) = (*range.start() as u64, *range.end() as u64);
            if let Some(count) = count.filter(|count| !(least..=most).contains(count)) {
                return bad(name, &count.to_string(), &format!("from {least} to {most}"));
            }
        }
        match &self.time_limit {
            Some(text) if values::walltime(text).is_none() => bad("time_limit", text, values::TIME),
            _ => Ok(()),
        }
    }

    /// The flags for sbatch. They ask for one task per node, so that a bare `srun` runs
    /// once on each.
    pub fn flags(&self) -> Vec<String> {
        let names = self.names().map(|(name, value)| format!("--{name}={value}"));
        let counts = [("cpus-per-task", self.cpus), ("mem", self.mem_mb), ("nodes", self.nodes)];
        let counts = counts.into_iter().filter_map(|(name, it)| Some(format!("--{name}={}", it?)));
        let time = self.time_limit.iter().map(|limit| format!("--time={limit}"));
        names.chain(counts).chain(time).chain(["--ntasks-per-node=1".to_owned()]).collect()
    }

    /// The time limit, in seconds.
    pub fn seconds(&self) -> Option<u64> {
        Some(values::walltime(self.time_limit.as_deref()?)?.as_secs())
    }

    /// The text options (partition, gres, account, qos) that are set, under sbatch's
    /// names for them.
    fn names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let gres = self.gres.as_deref().filter(|gres| !gres.eq_ignore_ascii_case(NO_GRES));
        let all = [
            ("partition", self.partition.as_deref()),
            ("gres", gres),
            ("account", self.account.as_deref()),
            ("qos", self.qos.as_deref()),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value.filter(|it| !it.is_empty())?)))
    }
}
