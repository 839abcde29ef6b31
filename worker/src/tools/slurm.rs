#[derive(Clone, serde::Deserialize, schemars::JsonSchema)]
pub struct Slurm {}

impl Slurm {
    pub fn options(self) -> base::Result<providers::slurm::Options> {
        Ok(Default::default())
    }
}
