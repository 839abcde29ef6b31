//! The `COLAB_MCP_` environment variables, parsed once.

mod retention;
mod table;
mod variables;
mod webrtc;

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use self::retention::Retention;
pub use self::table::{Setting, TOPICS, Topic};
pub use self::variables::{Variables, invalid};
pub use self::webrtc::*;
use crate::roots::Roots;
use crate::{Code, Error, Result, Secret, files};

pub const PREFIX: &str = "COLAB_MCP_";

/// Settings that another crate declares and parses, such as a provider's own.
pub trait Section: Any + Debug + Send + Sync {
    /// The files that these settings name and that no tool may read.
    fn private_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Hashes the settings that decide which runtimes a process can reach.
    fn hash_access(&self, _hasher: &mut DefaultHasher) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepAlive {
    /// Ping the provider and, while work runs, also execute code on the runtime's control kernel.
    Execute,
    Ping,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub state_dir: PathBuf,
    pub wait: Duration,
    /// The providers that tools may use; the first is the default.
    pub providers: Vec<String>,
    /// The Python interpreter: a path, or a bare name to look up on `PATH`.
    pub python: Option<PathBuf>,
    pub keepalive: KeepAlive,
    pub keepalive_interval: Duration,
    /// How long a runtime may sit idle before it is released, unless a call says otherwise. If
    /// `None`, that depends on the runtime.
    pub idle_minutes: Option<f64>,
    /// How long a run may show no sign of life or progress before it counts as stalled.
    pub stall: Option<Duration>,
    /// Where runs' ends and alerts are posted.
    pub notify_url: Option<Secret>,
    pub detach: bool,
    local_roots: Vec<PathBuf>,
    /// Where downloads go by default.
    pub save_dir: PathBuf,
    /// The pause before a failed export is first retried.
    pub export_retry: Duration,
    pub download_lanes: usize,
    /// How many runtimes jobs may hold at once.
    pub max_runtimes: usize,
    /// How long to keep a runtime whose results could not be downloaded.
    pub hold: Duration,
    /// The most bytes of a runtime's unsaved files that are downloaded when no files were named.
    pub rescue_bytes: u64,
    pub retention: Retention,
    pub webrtc: Webrtc,
    /// The environment variables that tools may pass to a runtime, each with its value if it is
    /// set.
    pub secrets: BTreeMap<String, Option<Secret>>,
    sections: Vec<Arc<dyn Section>>,
}

impl Settings {
    /// Reads the general settings from `lookup`, which gives an environment variable by its full
    /// name. `state_dir` and `wait` are already parsed, as the supervisor shares their parsing.
    pub fn parse(
        state_dir: PathBuf,
        wait: Duration,
        lookup: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let variables = Variables::new(TOPICS, lookup);
        let mut providers = variables.list("PROVIDERS");
        if providers.is_empty() {
            providers.push(variables.default_of("PROVIDERS").to_owned());
        }
        let secrets = variables.list("SECRETS").into_iter().map(|name| {
            let value = lookup(&name).map(Secret::pinned);
            (name, value)
        });
        Ok(Self {
            state_dir,
            wait,
            providers,
            secrets: secrets.collect(),
            python: variables.text("PYTHON").map(|name| program(Path::new(&name))),
            keepalive: variables.choice(
                "KEEPALIVE",
                &[("execute", KeepAlive::Execute), ("ping", KeepAlive::Ping)],
            )?,
            keepalive_interval: Duration::from_secs_f64(
                variables.number("KEEPALIVE_SECONDS", 0.1..=3600.0)?,
            ),
            idle_minutes: variables
                .text("IDLE_MINUTES")
                .map(|_| variables.number("IDLE_MINUTES", 0.0..=10080.0))
                .transpose()?,
            stall: idle_limit(variables.number("STALL_MINUTES", 0.0..=10080.0)?),
            notify_url: variables.secret_url("NOTIFY_URL")?,
            rescue_bytes: (1e9 * variables.number("RESCUE_GB", 0.0..=1000.0)?) as u64,
            detach: variables.choice("DETACH", &[("on", true), ("off", false)])?,
            local_roots: variables.paths("LOCAL_ROOTS"),
            save_dir: files::absolute(Path::new(&variables.value("SAVE_DIR"))),
            export_retry: Duration::from_secs_f64(
                variables.number("EXPORT_POLL_SECONDS", 0.05..=3600.0)?,
            ),
            download_lanes: variables.count("PROXY_DOWNLOAD_LANES", 1..=16)?,
            max_runtimes: variables.count("MAX_RUNTIMES", 1..=1000)?,
            hold: Duration::from_secs_f64(
                60.0 * variables.number("JOB_HOLD_MINUTES", 0.0..=10080.0)?,
            ),
            webrtc: Webrtc::parse(&variables)?,
            sections: Vec::new(),
            retention: Retention::parse(&variables)?,
        })
    }

    pub fn add_section(&mut self, section: Arc<dyn Section>) {
        self.sections.push(section);
    }

    /// The [`Section`] of type `T`. Panics if none was added, which would be a bug.
    pub fn section<T: Section>(&self) -> &T {
        let mut sections = self.sections.iter().map(|section| section.as_ref() as &dyn Any);
        sections.find_map(<dyn Any>::downcast_ref).expect("the providers' settings were parsed")
    }

    /// Hashes the settings that decide which background tasks this process can run: how it reaches
    /// each provider, which secrets it has, and whether it posts notices.
    pub fn hash_access(&self, hasher: &mut DefaultHasher) {
        for section in &self.sections {
            section.hash_access(hasher);
        }
        for (name, value) in &self.secrets {
            if value.is_some() {
                name.hash(hasher);
            }
        }
        if self.notify_url.is_some() {
            "notices".hash(hasher);
        }
    }

    /// Whether tools may use this provider.
    pub fn enables(&self, provider: &str) -> bool {
        self.providers.iter().any(|name| name == provider)
    }

    /// The local folders that tools may use. Symbolic links are resolved afresh on each call.
    pub fn roots(&self) -> Roots {
        let mut private = vec![self.state_dir.clone()];
        private.extend(self.sections.iter().flat_map(|section| section.private_files()));
        let (home, project) = (std::env::home_dir(), std::env::current_dir().ok());
        Roots::new(&self.local_roots, &private, home.as_deref(), project.as_deref())
    }

    /// The values of the named secrets.
    pub fn secrets_named(&self, names: &[String]) -> Result<BTreeMap<String, Secret>> {
        let value = |name: &String| match self.secrets.get(name) {
            Some(Some(value)) => Ok((name.clone(), value.clone())),
            Some(None) => Err(format!("secret `{name}` is not set in the server's environment")),
            None => Err(format!("secret `{name}` is not listed in {PREFIX}SECRETS")),
        };
        let values: Result<_, String> = names.iter().map(value).collect();
        values.map_err(|message| Error::new(Code::SecretNotAvailable, message))
    }

    /// The path of the lock file with this name.
    pub fn lock_path(&self, name: &str) -> PathBuf {
        self.state_dir.join("locks").join(name)
    }

    /// The path of the lock file `name` for the session, run or job with this `id`.
    pub fn lock_of(&self, id: &str, name: &str) -> PathBuf {
        self.lock_path(&format!("{id}.{name}"))
    }
}

/// An idle limit given in minutes, where zero means none.
pub fn idle_limit(minutes: f64) -> Option<Duration> {
    (minutes > 0.0).then(|| Duration::from_secs_f64(minutes * 60.0))
}

/// Splits a list setting at commas and spaces.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|item| !item.is_empty())
}

fn program(name: &Path) -> PathBuf {
    if name.components().count() > 1 { files::absolute(name) } else { name.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> Result<Settings> {
        let lookup = |name: &str| pairs.iter().find(|pair| pair.0 == name).map(|p| p.1.to_owned());
        Settings::parse(PathBuf::new(), Duration::ZERO, &lookup)
    }

    #[test]
    fn only_colab_is_enabled_by_default() {
        assert_eq!(parse(&[("COLAB_MCP_PROVIDERS", " ")]).unwrap().providers, ["colab"]);
        let listed = parse(&[("COLAB_MCP_PROVIDERS", "local, colab")]).unwrap();
        assert_eq!(listed.providers, ["local", "colab"]);
    }

    #[test]
    fn a_bad_value_is_named() {
        for (name, value) in [
            ("COLAB_MCP_KEEPALIVE_SECONDS", "NaN"),
            ("COLAB_MCP_IDLE_MINUTES", "-1"),
            ("COLAB_MCP_DETACH", "maybe"),
            ("COLAB_MCP_PROXY_DOWNLOAD_LANES", "1.5"),
            ("COLAB_MCP_EXPORT_POLL_SECONDS", "0"),
        ] {
            let error = parse(&[(name, value)]).unwrap_err();
            assert_eq!(error.code(), Code::InvalidSetting);
            assert!(error.message().starts_with(&format!("{name} is `{value}`")), "{error}");
        }
    }

    #[test]
    fn only_listed_secrets_are_passed_on() {
        let settings =
            parse(&[("COLAB_MCP_SECRETS", "A,B"), ("A", "value-a"), ("C", "value-c")]).unwrap();
        let named = |name: &str| settings.secrets_named(&[name.to_owned()]);
        assert_eq!(named("A").unwrap()["A"].expose(), "value-a");
        assert!(named("B").unwrap_err().message().contains("is not set"));
        assert!(named("C").unwrap_err().message().contains("is not listed"));
    }
}
