//! The hardware and set-up options, which a session and a job share.

use base::Result;
use model::{Accelerator, Hardware, Options, SessionSpec};
use providers::Provider;
use providers::arguments::MachineArguments;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::arguments::{check_argv, refuse};

#[derive(Deserialize, JsonSchema)]
pub struct Machine {
    /// A provider that colab_health lists. Default: the first.
    pub provider: Option<String>,
    /// The accelerator: CPU, T4, L4, G4, A100, H100, V5E1 or V6E1. Default T4 on Colab, CPU
    /// elsewhere.
    #[serde(default, deserialize_with = "null_is_cpu")]
    pub gpu: Option<String>,
    /// Accelerators to try in order if the provider refuses `gpu`. No others are tried.
    #[serde(default)]
    #[schemars(length(max = 8))]
    pub fallback: Vec<String>,
    /// Ask for a high-RAM machine.
    #[serde(default)]
    high_memory: bool,
    #[serde(flatten)]
    of_providers: MachineArguments,
    /// Packages to pip install.
    #[schemars(length(max = 500))]
    packages: Option<Vec<String>>,
    /// Commands to run after installing `packages`, each an argv list. A failure releases the
    /// runtime.
    #[schemars(length(max = 50))]
    setup: Option<Vec<Vec<String>>>,
}

fn null_is_cpu<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::deserialize(deserializer)?.or_else(|| Some("CPU".to_owned())))
}

impl Machine {
    pub fn has_setup(&self) -> bool {
        self.packages.is_some() || self.setup.is_some()
    }

    pub fn spec(&self, provider: &dyn Provider) -> Result<SessionSpec> {
        let hardware = self.hardware(provider)?;
        Ok(SessionSpec { hardware, ..self.spec_without_hardware()? })
    }

    /// Returns a spec with only `packages` and `setup`, for work on an existing runtime. Fails if
    /// any provider or hardware option was given.
    pub fn setup_only(&self, why: &str) -> Result<SessionSpec> {
        let spec = self.spec_without_hardware()?;
        refuse("provider", self.provider.is_some(), why)?;
        refuse("gpu", self.gpu.is_some(), why)?;
        refuse("fallback", !self.fallback.is_empty(), why)?;
        refuse("high_memory", self.high_memory, why)?;
        if let Some(provider) = spec.options.providers().next() {
            refuse(provider, true, why)?;
        }
        Ok(spec)
    }

    fn spec_without_hardware(&self) -> Result<SessionSpec> {
        let packages = self.packages.clone().unwrap_or_default();
        let setup = self.setup.clone().unwrap_or_default();
        if !packages.is_empty() {
            check_argv("packages", &packages)?;
        }
        setup.iter().try_for_each(|argv| check_argv("setup", argv))?;
        let options = self.of_providers.add_to(Options::default())?;
        Ok(SessionSpec { packages, setup, options, ..SessionSpec::default() })
    }

    fn hardware(&self, provider: &dyn Provider) -> Result<Vec<Hardware>> {
        let default = || Ok(provider.facts().default_hardware.accelerator.clone());
        let first = self.gpu.as_deref().map_or_else(default, Accelerator::requested);
        let mut wanted = Vec::new();
        for accelerator in
            std::iter::once(first).chain(self.fallback.iter().map(|it| Accelerator::requested(it)))
        {
            let hardware = Hardware { accelerator: accelerator?, high_memory: self.high_memory };
            if !wanted.contains(&hardware) {
                wanted.push(hardware);
            }
        }
        Ok(wanted)
    }
}
