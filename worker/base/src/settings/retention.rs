use super::Variables;
use crate::Result;

#[derive(Clone, Debug)]
pub struct Retention {}

impl Retention {
    pub(super) fn parse(_variables: &Variables) -> Result<Self> {
        Ok(Self {})
    }
}
