use super::Variables;
use crate::Result;

#[derive(Clone, Debug)]
pub struct Slurm {}

impl Slurm {
    pub(super) fn parse(_variables: &Variables) -> Result<Self> {
        Ok(Self {})
    }
}
