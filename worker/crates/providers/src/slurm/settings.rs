//! The `SLURM_` settings.

use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;

use base::Result;
use base::settings::{Section, Topic, Variables, invalid};

use super::values;

pub const TOPICS: &[Topic] = base::settings_table! {
    ["Slurm"]
    SLURM_HOST = "": "An [ssh](slurm.md#through-ssh) alias of a login node. If unset, Slurm's commands run on this machine",
    SLURM_DIR = "": "The folder for colab-mcp's files on the cluster. If unset, it is `slurm` in the state directory, or `~/.colab-mcp` when using ssh",
    SLURM_PARTITION = "": "The default partition to queue in (the `partition` [option](slurm.md#options)). If unset, the cluster chooses",
    SLURM_GRES = "": "The default generic resources per node (`gres`), such as `gpu:1`. If unset, none are requested",
    SLURM_CPUS = "4": "The default number of CPUs per node (`cpus`)",
    SLURM_MEM = "32000": "The default memory per node, in MB (`mem_mb`)",
    SLURM_TIME = "4:00:00": "The default walltime (`time_limit`)",
    SLURM_MODULES = "": "The default environment modules to load (`modules`), separated by commas",
    SLURM_READY_SECONDS = "120": "Seconds that a running Slurm job has to start its Jupyter server before it is cancelled",
};

#[derive(Debug)]
pub struct SlurmSettings {
    /// The ssh destination of the login node. If unset, Slurm's commands run on this machine.
    pub host: Option<String>,
    /// Our folder on the cluster, as given: a `~` in it is the home there.
    pub folder: Option<String>,
    pub partition: Option<String>,
    pub gres: Option<String>,
    pub cpus: u64,
    pub mem_mb: u64,
    pub time_limit: String,
    pub modules: Vec<String>,
    /// How long a running job has to start its Jupyter server.
    pub ready_seconds: usize,
}

pub fn parse(variables: &Variables) -> Result<Arc<dyn Section>> {
    let check = |name: &str, text: String| match values::is_word(&text) {
        true => Ok(text),
        false => Err(invalid(name, &text, values::WORD)),
    };
    let word = |name: &str| variables.text(name).map(|text| check(name, text)).transpose();
    let modules = variables.list("SLURM_MODULES").into_iter();
    let time_limit = variables.value("SLURM_TIME");
    if values::walltime(&time_limit).is_none() {
        return Err(invalid("SLURM_TIME", &time_limit, values::TIME));
    }
    let folder = variables.text("SLURM_DIR");
    if let Some(folder) = folder.as_ref().filter(|folder| !folder.starts_with(['/', '~'])) {
        return Err(invalid("SLURM_DIR", folder, "a path that starts with / or ~"));
    }
    Ok(Arc::new(SlurmSettings {
        host: word("SLURM_HOST")?,
        folder,
        partition: word("SLURM_PARTITION")?,
        gres: word("SLURM_GRES")?,
        cpus: variables.count("SLURM_CPUS", values::CPUS)? as u64,
        mem_mb: variables.count("SLURM_MEM", values::MEM_MB)? as u64,
        time_limit,
        ready_seconds: variables.count("SLURM_READY_SECONDS", 1..=3600)?,
        modules: modules.map(|name| check("SLURM_MODULES", name)).collect::<Result<_>>()?,
    }))
}

impl Section for SlurmSettings {
    fn hash_access(&self, hasher: &mut DefaultHasher) {
        (&self.host, &self.folder).hash(hasher);
    }
}
