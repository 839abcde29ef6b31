//! What a job asks Slurm for: the caller's word, then the project's, then the settings.

use std::path::{Path, PathBuf};

use base::settings::Slurm as Rules;
use base::{Error, Result, Settings};
use model::{Accelerator, AllocationRequest, SlurmOptions};
use sha2::{Digest, Sha256};

use crate::records;

const NO_GRES: &str = SlurmOptions::NO_GRES;

/// Where the options come from when a caller leaves them out.
pub trait Defaults: Sized {
    /// One task on each node, so that a bare `srun` runs once on each.
    fn flags(&self) -> Vec<String>;

    fn seconds(&self) -> Option<u64>;

    fn or(self, other: Self) -> Self;

    /// Every option set, whatever the hardware.
    fn filled(given: Self, project: &Path, settings: &Settings) -> Result<Self>;

    /// What to submit for this request.
    fn for_request(request: &AllocationRequest, settings: &Settings) -> Result<Self>;

    /// Keeps what the caller gave for the project's next start.
    fn remember(request: &AllocationRequest, settings: &Settings) -> Result<()>;
}

impl Defaults for SlurmOptions {
    fn flags(&self) -> Vec<String> {
        let names = self.names().map(|(name, value)| format!("--{name}={value}"));
        let counts = [("cpus-per-task", self.cpus), ("mem", self.mem_mb), ("nodes", self.nodes)];
        let counts = counts.into_iter().filter_map(|(name, it)| Some(format!("--{name}={}", it?)));
        let time = self.time_limit.iter().map(|limit| format!("--time={limit}"));
        names.chain(counts).chain(time).chain(["--ntasks-per-node=1".to_owned()]).collect()
    }

    fn seconds(&self) -> Option<u64> {
        Some(Rules::walltime(self.time_limit.as_deref()?)?.as_secs())
    }

    fn or(self, other: Self) -> Self {
        Self {
            partition: self.partition.or(other.partition),
            gres: self.gres.or(other.gres),
            cpus: self.cpus.or(other.cpus),
            mem_mb: self.mem_mb.or(other.mem_mb),
            nodes: self.nodes.or(other.nodes),
            time_limit: self.time_limit.or(other.time_limit),
            account: self.account.or(other.account),
            qos: self.qos.or(other.qos),
            modules: self.modules.or(other.modules),
            pinned: self.pinned,
        }
    }

    fn filled(given: Self, project: &Path, settings: &Settings) -> Result<Self> {
        let rules = &settings.slurm;
        let defaults = Self {
            partition: Some(rules.partition.clone().unwrap_or_default()),
            gres: Some(rules.gres.clone().unwrap_or_else(|| NO_GRES.to_owned())),
            cpus: Some(rules.cpus),
            mem_mb: Some(rules.mem_mb),
            nodes: Some(1),
            time_limit: Some(rules.time_limit.clone()),
            account: Some(String::new()),
            qos: Some(String::new()),
            modules: Some(rules.modules.clone()),
            pinned: false,
        };
        Ok(given.or(recall(&memory(project, settings))?).or(defaults))
    }

    fn for_request(request: &AllocationRequest, settings: &Settings) -> Result<Self> {
        let given = request.options.slurm.clone().unwrap_or_default();
        given.check()?;
        let is_explicit = given.gres.is_some() && !given.pinned;
        let filled = Self::filled(given, &request.project, settings)?;
        let (gres, wanted) =
            (filled.gres.as_deref().unwrap_or_default(), &request.hardware.accelerator);
        let gres = match fitted(gres, wanted) {
            None => gres.to_owned(),
            Some(fitted) if !is_explicit => fitted,
            Some(_) => {
                let message = format!("`gpu` is {}, but `slurm.gres` is `{gres}`", wanted.name());
                return Err(Error::invalid(message).with_hint("Give only one of the two."));
            }
        };
        Ok(Self { gres: Some(gres), pinned: false, ..filled })
    }

    fn remember(request: &AllocationRequest, settings: &Settings) -> Result<()> {
        let Some(given) = request.options.slurm.clone().filter(|it| !it.pinned) else {
            return Ok(());
        };
        let path = memory(&request.project, settings);
        records::write(&path, &given.or(recall(&path)?))
    }
}

/// The `gres` that gives this accelerator, if `gres` itself would not.
fn fitted(gres: &str, wanted: &Accelerator) -> Option<String> {
    let (gpus, others): (Vec<&str>, Vec<&str>) =
        gres.split(',').partition(|item| item.split(':').next() == Some("gpu"));
    let model = wanted.model().to_ascii_lowercase();
    let names_model =
        |item: &&str| item.split([':', '_', '-']).any(|word| word.eq_ignore_ascii_case(&model));
    let gpu = match wanted {
        _ if *wanted == Accelerator::ANY || gpus.iter().any(names_model) => return None,
        _ if *wanted == Accelerator::NONE && gpus.is_empty() => return None,
        _ if *wanted == Accelerator::NONE => None,
        _ => {
            let count = gpus.first().and_then(|item| item.rsplit(':').next()?.parse::<u32>().ok());
            Some(format!("gpu:{model}:{}", count.unwrap_or(1)))
        }
    };
    let others =
        others.into_iter().filter(|it| !it.is_empty() && !it.eq_ignore_ascii_case(NO_GRES));
    let items: Vec<&str> = gpu.as_deref().into_iter().chain(others).collect();
    Some(if items.is_empty() { NO_GRES.to_owned() } else { items.join(",") })
}

/// A project may use several clusters, whose partitions have nothing in common.
fn memory(project: &Path, settings: &Settings) -> PathBuf {
    let host = settings.slurm.host.as_deref().unwrap_or_default();
    let name = Sha256::digest(format!("{host}\n{}", project.display()));
    settings.state_dir.join("slurm/projects").join(hex::encode(&name[..8]) + ".json")
}

fn recall(path: &Path) -> Result<SlurmOptions> {
    let checked = records::read(path).and_then(|found| {
        let options: SlurmOptions = found.unwrap_or_default();
        options.check().map(|()| options).map_err(|_| records::damaged(path))
    });
    let hint = "Delete it; it only holds this project's last `slurm` options.";
    checked.map_err(|error| error.with_hint(hint))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_accelerator_changes_only_the_gpus_of_a_gres() {
        for (gres, wanted, expected) in [
            ("gpu:2", "ANY", None),
            ("none", "CPU", None),
            ("gpu:nvidia_a100_80gb:4", "A100", None),
            ("gpu:1", "CPU", Some("none")),
            ("gpu:a100:2,lscratch:10", "CPU", Some("lscratch:10")),
            ("gpu:a100:2,lscratch:10", "H100", Some("gpu:h100:2,lscratch:10")),
            ("gpu:l40:1", "L4", Some("gpu:l4:1")),
            ("none", "T4", Some("gpu:t4:1")),
        ] {
            let fitted = fitted(gres, &Accelerator::reported(wanted));
            assert_eq!(fitted.as_deref(), expected, "{gres} for {wanted}");
        }
    }
}
