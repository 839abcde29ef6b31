//! The `colab` provider: runtimes assigned by Google Colab.

pub mod auth;
mod refusal;
mod settings;
mod transport;
mod tunnel;
mod web;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
use base::{Code, Error, Result, Settings};
use model::{Accelerator, AllocationRequest, Hardware, Owner, Runtime};
use uuid::Uuid;

use self::auth::{Bearer, SignIn};
use crate::settings::Declaration;
use crate::{
    AllocateError, Capacity, Consent, Credentials, Definition, Facts, Listing, Provider, Report,
    key,
};

const NAME: &str = "colab";

pub static DEFINITION: Definition = Definition {
    facts: Facts {
        name: NAME,
        default_hardware: Hardware { accelerator: Accelerator::T4, high_memory: false },
        allocates: true,
        rents_runtimes: true,
        reclaims_idle: true,
        shares_disk: false,
        uses_sign_in: true,
        // Drive's mount point, gcloud's settings, and Colab's example data.
        image_folders: &["drive", ".config", "sample_data"],
    },
    open,
    arguments: None,
    settings: Some(Declaration { topics: settings::TOPICS, parse: settings::parse }),
    variables: &["GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"],
};

/// The requests that we make of Colab, independent of which Google API carries them. The methods
/// mean what their namesakes in [`Provider`] and [`Credentials`] do.
#[async_trait]
trait ControlPlane: Send + Sync {
    async fn allocate(&self, key: Uuid, hardware: &Hardware) -> Result<Runtime, AllocateError>;
    async fn find(&self, key: Uuid, hardware: &Hardware) -> Result<Option<Runtime>>;
    async fn list(&self) -> Result<Listing>;
    async fn release(&self, endpoint: &str) -> Result<()>;
    async fn capacity(&self) -> Result<Capacity>;
    async fn ping(&self, endpoint: &str) -> Result<()>;
    async fn authorize(&self, endpoint: &str, kind: &str) -> Result<Consent>;
}

struct Colab {
    settings: Arc<Settings>,
    plane: Box<dyn ControlPlane>,
}

fn open(settings: &Arc<Settings>) -> Arc<dyn Provider> {
    Arc::new(Colab { settings: settings.clone(), plane: Box::new(tunnel::Tunnel::new(settings)) })
}

#[async_trait]
impl Provider for Colab {
    fn facts(&self) -> &'static Facts {
        &DEFINITION.facts
    }

    fn check(&self, request: &AllocationRequest) -> Result<()> {
        match request.root {
            None => Ok(()),
            Some(_) => {
                Err(Error::new(Code::NotSupported, "Colab cannot use a local folder as `root`"))
            }
        }
    }

    async fn owner(&self) -> Result<Owner> {
        Ok(Bearer::current(&self.settings).await?.owner)
    }

    async fn allocate(
        &self,
        key: &str,
        request: &AllocationRequest,
        report: Report<'_>,
    ) -> Result<Runtime, AllocateError> {
        let key = self.check(request).and(key::parse(key)).map_err(AllocateError::Refused)?;
        report(&format!("asking Colab for a runtime: {}", request.hardware));
        self.plane.allocate(key, &request.hardware).await
    }

    async fn find(&self, key: &str, request: &AllocationRequest) -> Result<Option<Runtime>> {
        self.plane.find(key::parse(key)?, &request.hardware).await
    }

    async fn list(&self) -> Result<Listing> {
        self.plane.list().await
    }

    async fn release(&self, endpoint: &str) -> Result<()> {
        self.plane.release(endpoint).await
    }

    async fn capacity(&self) -> Result<Capacity> {
        self.plane.capacity().await
    }

    async fn ping(&self, endpoint: &str) -> Result<()> {
        self.plane.ping(endpoint).await
    }

    /// Reports a missing sign-in or OAuth client. With no sign-in, neither check contacts Google.
    async fn diagnose(&self) -> Vec<Error> {
        let mut problems = Vec::new();
        if !auth::signed_in(&self.settings) {
            problems.extend(auth::status(&self.settings).await.err());
            if auth::overriding_setting(&self.settings).is_none() {
                problems.extend(SignIn::begin(&self.settings).await.err());
            }
        }
        problems
    }

    fn credentials(&self) -> Option<&dyn Credentials> {
        Some(self)
    }

    /// Compute units per hour, as users have reported them. Google publishes no rates,
    /// and they drift.
    fn units_per_hour(&self, hardware: &Hardware) -> Option<f64> {
        match hardware.accelerator.name() {
            "CPU" => Some(0.08),
            "T4" => Some(1.07),
            "L4" => Some(1.54),
            // The highest of the reports, so that a budget errs on the safe side.
            "A100" if hardware.high_memory => Some(7.5),
            "A100" => Some(5.3),
            "G4" => Some(8.9),
            _ => None,
        }
    }
}

#[async_trait]
impl Credentials for Colab {
    async fn authorize(&self, endpoint: &str, kind: &str) -> Result<Consent> {
        if !["dfs_ephemeral", "auth_user_ephemeral"].contains(&kind) {
            return Err(Error::new(Code::NotSupported, format!("Colab cannot grant `{kind}`")));
        }
        self.plane.authorize(endpoint, kind).await
    }
}
