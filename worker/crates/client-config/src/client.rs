//! The supported MCP clients, and where each keeps its program and its list of servers.

use std::path::{Path, PathBuf};

use base::files::path_variable;
use base::{Code, Error, Result};

use crate::config::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Codex,
    Claude,
    ClaudeDesktop,
    Grok,
}

impl Client {
    pub const ALL: [Self; 4] = [Self::Codex, Self::Claude, Self::ClaudeDesktop, Self::Grok];

    /// The client's name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::Claude => "claude",
            Self::ClaudeDesktop => "claude-desktop",
            Self::Grok => "grok",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|client| client.name() == name)
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Codex => "Codex",
            Self::Claude => "Claude Code",
            Self::ClaudeDesktop => "Claude Desktop",
            Self::Grok => "Grok",
        }
    }

    /// The client's command-line program, if it has one and that is installed.
    pub fn program(self) -> Option<PathBuf> {
        let bundled = match self {
            Self::ClaudeDesktop => return None,
            Self::Codex if cfg!(windows) => {
                path_variable("CODEX_CLI_PATH").filter(|path| path.is_file()).or_else(|| {
                    newest(
                        &path_variable("LOCALAPPDATA")?.join("OpenAI/Codex/bin"),
                        "",
                        "codex.exe",
                    )
                })
            }
            _ => None,
        };
        bundled.or_else(|| crate::find_program(self.name()))
    }

    /// The client's user-wide configuration file, which lists its MCP servers. It may not exist.
    pub fn config(self) -> Result<PathBuf> {
        let folder = |name, usual| path_variable(name).or_else(|| in_home(usual));
        let path = match self {
            Self::Codex => folder("CODEX_HOME", ".codex").map(|it| it.join("config.toml")),
            Self::Claude => folder("CLAUDE_CONFIG_DIR", "").map(|it| it.join(".claude.json")),
            Self::Grok => folder("GROK_HOME", ".grok").map(|it| it.join("config.toml")),
            Self::ClaudeDesktop => desktop_config(),
        };
        path.ok_or_else(|| {
            Error::new(Code::InvalidSetting, "the home folder is unknown").with_hint("Set HOME.")
        })
    }

    pub(crate) fn format(self) -> Format {
        match self {
            Self::Codex | Self::Grok => Format::Toml,
            // To Claude Code, a file with a comment is corrupt.
            Self::Claude => Format::Json { comments: false },
            Self::ClaudeDesktop => Format::Json { comments: true },
        }
    }

    /// Fails unless the client seems to be installed. Its program or its configuration file is
    /// enough, as an editor extension shares the file but has no program on `PATH`. Claude Desktop
    /// always passes, as it has neither until it is first configured.
    pub(crate) fn check_installed(self) -> Result<()> {
        let config = self.config()?;
        if self == Self::ClaudeDesktop || self.program().is_some() || config.exists() {
            return Ok(());
        }
        let (title, name) = (self.title(), self.name());
        Err(Error::invalid(format!(
            "{title} was not found: `{name}` is not on PATH, and {} does not exist",
            config.display()
        ))
        .with_hint(format!(
            "Install {title} first. `colab-mcp install json` prints an entry for any other client."
        )))
    }
}

fn desktop_config() -> Option<PathBuf> {
    const FILE: &str = "Claude/claude_desktop_config.json";
    if cfg!(windows) {
        // The Microsoft Store build of Claude Desktop uses a private copy of the roaming folder.
        let private = format!("LocalCache/Roaming/{FILE}");
        path_variable("LOCALAPPDATA")
            .and_then(|local| newest(&local.join("Packages"), "Claude_", &private))
            .or_else(|| {
                Some(path_variable("APPDATA").or_else(|| in_home("AppData/Roaming"))?.join(FILE))
            })
    } else if cfg!(target_os = "macos") {
        Some(in_home("Library/Application Support")?.join(FILE))
    } else {
        Some(path_variable("XDG_CONFIG_HOME").or_else(|| in_home(".config"))?.join(FILE))
    }
}

/// The most recently modified of the files that match `parent/PREFIX*/file`.
fn newest(parent: &Path, prefix: &str, file: &str) -> Option<PathBuf> {
    let folders = parent.read_dir().ok()?.flatten();
    let folders = folders.filter(|it| it.file_name().to_string_lossy().starts_with(prefix));
    let dated = |path: PathBuf| Some((path.metadata().ok()?.modified().ok()?, path));
    folders.filter_map(|folder| dated(folder.path().join(file))).max().map(|(_, path)| path)
}

fn in_home(path: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(path))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn of_several_installed_versions_the_last_written_counts() {
        let parent = tempfile::tempdir().unwrap();
        for (folder, second) in [("Claude_a", 2), ("Claude_b", 1), ("Other", 3)] {
            let file = base::files::open_private(&parent.path().join(folder).join("file")).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(second)).unwrap();
        }
        std::fs::create_dir(parent.path().join("Claude_empty")).unwrap();
        let found = newest(parent.path(), "Claude_", "file");
        assert_eq!(found, Some(parent.path().join("Claude_a/file")));
    }
}
