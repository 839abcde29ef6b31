//! The settings that both supervisor and worker read. An empty variable counts as unset.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt};

/// The allowed range, in seconds, of how long a tool call may wait.
pub const WAIT_BOUNDS: std::ops::RangeInclusive<f64> = 0.1..=21_600.0;

const DEFAULT_WAIT: Duration = Duration::from_secs(50);
const STATE_DIR: &str = "COLAB_MCP_STATE_DIR";
const WAIT_SECONDS: &str = "COLAB_MCP_WAIT_SECONDS";

/// A variable whose value cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    pub variable: &'static str,
    pub problem: String,
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.variable, self.problem)
    }
}

impl std::error::Error for Invalid {}

/// `COLAB_MCP_STATE_DIR`, or `~/.config/colab-mcp`, as an absolute path. It is not created.
///
/// The supervisor keeps the binaries it builds in its `workers` folder.
pub fn state_dir() -> Result<PathBuf, Invalid> {
    let given = variable(STATE_DIR).unwrap_or_else(|| "~/.config/colab-mcp".into());
    let invalid = |problem| Invalid { variable: STATE_DIR, problem };
    let path = expand_home(Path::new(&given))
        .ok_or_else(|| invalid("must be set, as the home folder is unknown".into()))?;
    std::path::absolute(path).map_err(|error| invalid(format!("is not a usable path: {error}")))
}

/// `COLAB_MCP_WAIT_SECONDS`, or 50: how long a call waits when it names no `timeout`.
pub fn wait() -> Result<Duration, Invalid> {
    variable(WAIT_SECONDS).map_or(Ok(DEFAULT_WAIT), |text| parse_wait(&text.to_string_lossy()))
}

/// Replaces a leading `~` with the home folder. `None` if there is a `~` and the home is unknown.
pub fn expand_home(path: &Path) -> Option<PathBuf> {
    match path.strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.components().chain(rest.components()).collect()),
        Err(_) => Some(path.to_owned()),
    }
}

/// The variable's value, unless it is unset or empty.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// Parses a value of `COLAB_MCP_WAIT_SECONDS`.
pub fn parse_wait(text: &str) -> Result<Duration, Invalid> {
    match text.trim().parse() {
        Ok(seconds) if WAIT_BOUNDS.contains(&seconds) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(Invalid {
            variable: WAIT_SECONDS,
            problem: format!(
                "must be a number of seconds from {} to {}, not {text:?}",
                WAIT_BOUNDS.start(),
                WAIT_BOUNDS.end()
            ),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_a_number_within_bounds() {
        assert_eq!(parse_wait(" 2.5 "), Ok(Duration::from_millis(2500)));
        for text in ["0", "-1", "nan", "inf", "21601", "soon"] {
            let error = parse_wait(text).unwrap_err().to_string();
            assert!(error.starts_with(WAIT_SECONDS) && error.contains(text), "{error}");
        }
    }

    #[test]
    fn only_a_leading_tilde_means_home() {
        let home = env::home_dir().unwrap();
        assert_eq!(expand_home(Path::new("~")), Some(home.clone()));
        assert_eq!(expand_home(Path::new("~/a b")), Some(home.join("a b")));
        for path in ["~other/a", "a/~", "/~"] {
            assert_eq!(expand_home(Path::new(path)), Some(path.into()));
        }
    }
}
