//! Accelerators and machine shapes.

use std::borrow::Cow;
use std::fmt;

use base::{Error, Result};
use serde::{Deserialize, Serialize};

const GPUS: [&str; 5] = ["T4", "L4", "G4", "A100", "H100"];
const TPUS: [&str; 2] = ["V5E1", "V6E1"];

/// An accelerator's model, or `NONE`. It is open-ended because a provider may
/// list or deliver a model that is newer than this program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accelerator(Cow<'static, str>);

impl Accelerator {
    pub const NONE: Self = Self(Cow::Borrowed("NONE"));
    /// Requested when the caller names no accelerator and the provider's own options decide.
    pub const ANY: Self = Self(Cow::Borrowed("ANY"));
    pub const T4: Self = Self(Cow::Borrowed("T4"));

    /// The names that a caller may ask for.
    pub fn names() -> impl Iterator<Item = &'static str> {
        std::iter::once("CPU").chain(GPUS).chain(TPUS)
    }

    /// Parses a caller's choice, refusing a name that we do not know.
    pub fn requested(name: &str) -> Result<Self> {
        let accelerator = Self::reported(name);
        if Self::names().any(|known| known == accelerator.name()) {
            return Ok(accelerator);
        }
        let known = Self::names().collect::<Vec<_>>().join(", ");
        Err(Error::invalid(format!("unknown accelerator `{name}`; choose from {known}")))
    }

    /// Normalises a name that a provider reported, accepting names that we do not know.
    pub fn reported(name: &str) -> Self {
        match name.trim().to_ascii_uppercase().replace('-', "") {
            name if name == "CPU" => Self::NONE,
            name => Self(name.into()),
        }
    }

    /// The model, or `NONE`.
    pub fn model(&self) -> &str {
        &self.0
    }

    /// The model, or `CPU`: the name that a caller would ask for it by.
    pub fn name(&self) -> &str {
        if *self == Self::NONE { "CPU" } else { self.model() }
    }

    /// `DEFAULT`, `GPU` or `TPU`.
    pub fn variant(&self) -> &'static str {
        match self.model() {
            "NONE" => "DEFAULT",
            model if TPUS.contains(&model) => "TPU",
            _ => "GPU",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    pub accelerator: Accelerator,
    pub high_memory: bool,
}

impl Hardware {
    pub const CPU: Self = Self { accelerator: Accelerator::NONE, high_memory: false };

    /// Whether the `given` hardware satisfies this request.
    pub fn is_met_by(&self, given: &Self) -> bool {
        [&given.accelerator, &Accelerator::ANY].contains(&&self.accelerator)
            && (given.high_memory || !self.high_memory)
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = if self.high_memory { " (high memory)" } else { "" };
        write!(f, "{}{shape}", self.accelerator.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_in_any_case_and_unknown_ones_refused() {
        let variant = |name| Accelerator::requested(name).unwrap().variant();
        assert_eq!(
            ["cpu", "none", "a100", "v5e-1"].map(variant),
            ["DEFAULT", "DEFAULT", "GPU", "TPU"]
        );
        assert!(Accelerator::requested("K80").unwrap_err().message().contains("`K80`"));
    }
}
