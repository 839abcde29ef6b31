//! The `slurm` argument, which a session and a job share.

use base::Result;
use model::SlurmOptions;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Slurm {
    /// From colab_capacity.
    partition: Option<String>,
    /// Per node: gpu:1, gpu:a100:2 or none.
    gres: Option<String>,
    /// Per node.
    cpus: Option<u64>,
    /// Per node.
    mem_mb: Option<u64>,
    /// srun spans them.
    nodes: Option<u64>,
    /// Minutes or [D-]H:MM:SS.
    time_limit: Option<String>,
    /// To charge.
    account: Option<String>,
    /// Quality of service.
    qos: Option<String>,
    /// To load.
    modules: Option<Vec<String>>,
}

impl Slurm {
    pub fn options(self) -> Result<SlurmOptions> {
        let Self { partition, gres, cpus, mem_mb, nodes, time_limit, account, qos, modules } = self;
        let options = SlurmOptions {
            partition,
            gres,
            cpus,
            mem_mb,
            nodes,
            time_limit,
            account,
            qos,
            modules,
            pinned: false,
        };
        options.check().map(|()| options)
    }
}
