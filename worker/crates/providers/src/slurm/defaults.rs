//! Fills in Slurm options that a caller left out: from those last used in the project, then from
//! the settings.

use std::path::{Path, PathBuf};

use base::{Error, Result, Settings};
use model::{Accelerator, AllocationRequest};
use sha2::{Digest, Sha256};

use super::NAME;
use super::options::{NO_GRES, SlurmOptions};
use super::settings::SlurmSettings;
use crate::records;

impl SlurmOptions {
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

    /// Fills in every option that `given` lacks, without regard to the requested hardware.
    pub fn filled(given: Self, project: &Path, settings: &Settings) -> Result<Self> {
        let configured: &SlurmSettings = settings.section();
        let defaults = Self {
            partition: Some(configured.partition.clone().unwrap_or_default()),
            gres: Some(configured.gres.clone().unwrap_or_else(|| NO_GRES.to_owned())),
            cpus: Some(configured.cpus),
            mem_mb: Some(configured.mem_mb),
            nodes: Some(1),
            time_limit: Some(configured.time_limit.clone()),
            account: Some(String::new()),
            qos: Some(String::new()),
            modules: Some(configured.modules.clone()),
            pinned: false,
        };
        Ok(given.or(recall(&last_options_path(project, settings))?).or(defaults))
    }

    /// The options to submit for this request: with defaults, and `gres` fitted to the wanted GPU.
    pub fn for_request(request: &AllocationRequest, settings: &Settings) -> Result<Self> {
        let given: Self = request.options.get(NAME)?;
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

    /// Saves the options that the caller gave, as defaults for the project's next Slurm job.
    pub fn remember(request: &AllocationRequest, settings: &Settings) -> Result<()> {
        let given: Self = request.options.get(NAME)?;
        if !request.options.has(NAME) || given.pinned {
            return Ok(());
        }
        let path = last_options_path(&request.project, settings);
        records::write(&path, &given.or(recall(&path)?))
    }
}

/// Rewrites `gres` to ask for the wanted accelerator. `None` if it needs no change.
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

/// The file of a project's last-used options. Each ssh host has its own, as clusters differ.
fn last_options_path(project: &Path, settings: &Settings) -> PathBuf {
    let host = settings.section::<SlurmSettings>().host.as_deref().unwrap_or_default();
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
