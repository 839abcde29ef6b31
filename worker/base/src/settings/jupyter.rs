use super::Variables;
use crate::Result;

#[derive(Clone, Debug)]
pub struct Jupyter {}

impl Jupyter {
    pub(super) fn parse(_variables: &Variables) -> Result<Self> {
        Ok(Self {})
    }
}
