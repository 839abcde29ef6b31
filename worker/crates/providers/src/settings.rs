//! The general settings and each provider's own, as one set.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base::settings::{Section, Topic, Variables};
use base::{Result, Settings};

use crate::ALL;

/// A provider's own settings.
pub(crate) struct Declaration {
    /// The settings' names, defaults and meanings.
    pub topics: &'static [Topic],
    /// Parses the settings. The provider gets the result back from [`Settings::section`].
    pub parse: fn(&Variables) -> Result<Arc<dyn Section>>,
}

fn declarations() -> impl Iterator<Item = &'static Declaration> {
    ALL.iter().filter_map(|definition| definition.settings.as_ref())
}

/// Like [`Settings::parse`], but also parses every provider's settings. That includes providers not
/// enabled for tools, since a person may use any of them from the command line.
pub fn parse(
    state_dir: PathBuf,
    wait: Duration,
    lookup: &dyn Fn(&str) -> Option<String>,
) -> Result<Settings> {
    let mut settings = Settings::parse(state_dir, wait, lookup)?;
    for declaration in declarations() {
        settings.add_section((declaration.parse)(&Variables::new(declaration.topics, lookup))?);
    }
    let known = crate::names();
    if let Some(name) = settings.providers.iter().find(|name| !known.contains(&name.as_str())) {
        let wanted = format!("a list of {}", known.join(", "));
        return Err(base::settings::invalid("PROVIDERS", name, &wanted));
    }
    Ok(settings)
}

/// Every setting, by topic.
pub fn topics() -> impl Iterator<Item = &'static Topic> {
    base::settings::TOPICS.iter().chain(declarations().flat_map(|declaration| declaration.topics))
}

/// The environment variables that providers need besides their settings.
pub fn other_variables() -> impl Iterator<Item = &'static str> {
    ALL.iter().flat_map(|definition| definition.variables).copied()
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::BTreeSet;

    use base::settings::PREFIX;

    use super::*;

    /// Read by the supervisor, or by the `protocol` crate for both sides.
    const READ_ELSEWHERE: [&str; 5] =
        ["STATE_DIR", "WAIT_SECONDS", "LOG_LEVEL", "HOT_RELOAD", "HOT_RELOAD_ROOT"];

    #[test]
    fn the_tables_list_exactly_the_settings_that_are_read() {
        let read = RefCell::new(BTreeSet::from(READ_ELSEWHERE.map(str::to_owned)));
        let lookup = |name: &str| {
            read.borrow_mut().extend(name.strip_prefix(PREFIX).map(str::to_owned));
            None
        };
        parse(PathBuf::new(), Duration::ZERO, &lookup).unwrap();
        let mut listed: Vec<_> = topics().flat_map(|it| it.settings).map(|it| it.name).collect();
        listed.sort_unstable();
        assert_eq!(Vec::from_iter(read.into_inner()), listed);
    }

    #[test]
    fn a_bad_setting_of_any_provider_is_named() {
        for (name, value) in [
            ("COLAB_MCP_PROVIDERS", "cloud"),
            ("COLAB_MCP_COLAB_URL", "http://colab.example"),
            ("COLAB_MCP_SLURM_HOST", "-oProxyCommand=x"),
            ("COLAB_MCP_SLURM_MODULES", "$(x)"),
            ("COLAB_MCP_SLURM_MEM", "32G"),
            ("COLAB_MCP_SLURM_TIME", "4h"),
            ("COLAB_MCP_SLURM_DIR", "scratch"),
        ] {
            let lookup = |asked: &str| (asked == name).then(|| value.to_owned());
            let error = parse(PathBuf::new(), Duration::ZERO, &lookup).unwrap_err();
            assert_eq!(error.code(), base::Code::InvalidSetting);
            assert!(error.message().starts_with(&format!("{name} is `{value}`")), "{error}");
        }
    }
}
