//! The settings of Colab, and of the sign-in to Google.

use std::hash::{DefaultHasher, Hash};
use std::path::PathBuf;
use std::sync::Arc;

use base::Result;
use base::settings::{Section, Topic, Variables};
use url::Url;

pub const TOPICS: &[Topic] = base::settings_table! {
    ["Colab"]
    AUTH = "oauth2": "How to sign in to Google: `oauth2`, or `adc` to use only [application default credentials](sign-in.md#sign-ins-that-you-already-have)",
    CREDENTIALS = "": "A Google authorized-user JSON file, used in place of any other sign-in",
    OAUTH_CONFIG = "": "The JSON file of an [OAuth client](sign-in.md#the-oauth-client)",
    COLAB_URL = "https://colab.research.google.com": "The base URL of the Colab service that allocates runtimes",
};

#[derive(Debug)]
pub struct ColabSettings {
    pub auth: AuthMode,
    pub credentials: Option<PathBuf>,
    pub oauth_config: Option<PathBuf>,
    pub url: Url,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthMode {
    Oauth2,
    Adc,
}

pub fn parse(variables: &Variables) -> Result<Arc<dyn Section>> {
    Ok(Arc::new(ColabSettings {
        auth: variables.choice("AUTH", &[("oauth2", AuthMode::Oauth2), ("adc", AuthMode::Adc)])?,
        credentials: variables.path("CREDENTIALS"),
        oauth_config: variables.path("OAUTH_CONFIG"),
        url: variables.url("COLAB_URL")?,
    }))
}

impl Section for ColabSettings {
    fn private_files(&self) -> Vec<PathBuf> {
        self.credentials.iter().chain(&self.oauth_config).cloned().collect()
    }

    fn hash_access(&self, hasher: &mut DefaultHasher) {
        (&self.url, &self.credentials, self.auth as u8).hash(hasher);
    }
}
