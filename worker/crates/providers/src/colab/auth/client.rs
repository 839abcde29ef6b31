//! The OAuth client to sign in with. We ship none: it is the user's own, or
//! that of a Colab CLI which the user has installed.

use std::path::{Path, PathBuf};

use base::files::path_variable;
use base::{Code, Error, Result, Secret, Settings};
use serde::Serialize;
use serde_json::Value;
use url::Url;

use super::file::{in_home, read_json, text};
use crate::colab::settings::ColabSettings;
use crate::programs;

const USUAL_FILE: &str = ".colab-cli-oauth-config.json";
const CLI_PACKAGE: &str = "google-colab-cli";
const HOW_TO_GET_ONE: &str = "Install Google's Colab CLI (`uv tool install google-colab-cli`), whose \
    client is then used. Or make your own at https://console.cloud.google.com/auth/clients \
    (Create client, type Desktop app, Download JSON) and save it as ~/.colab-cli-oauth-config.json \
    or name it in COLAB_MCP_OAUTH_CONFIG. Then run `colab-mcp auth` again.";

#[derive(Clone, Debug, Serialize)]
pub struct Client {
    pub client_id: String,
    pub client_secret: Option<Secret>,
    #[serde(skip)]
    pub auth_uri: Url,
    pub token_uri: Url,
}

impl Client {
    /// Parses the OAuth client's fields, which both a client file and a sign-in file have.
    pub fn parse(json: &Value) -> Result<Self, String> {
        let url = |field: &str, default: &str| {
            let url = Url::parse(text(json, field).unwrap_or(default)).ok();
            url.filter(base::http::is_confidential).ok_or_else(|| {
                format!("`{field}` must be an https URL, or an http URL on loopback")
            })
        };
        Ok(Self {
            client_id: text(json, "client_id")?.to_owned(),
            client_secret: text(json, "client_secret").ok().map(Secret::pinned),
            auth_uri: url("auth_uri", "https://accounts.google.com/o/oauth2/auth")?,
            token_uri: url("token_uri", "https://oauth2.googleapis.com/token")?,
        })
    }

    /// Finds the first OAuth client on this machine, and returns it with the path of its file.
    pub fn find(settings: &Settings) -> Result<(Self, PathBuf)> {
        let missing =
            |message| Error::new(Code::OauthClientMissing, message).with_hint(HOW_TO_GET_ONE);
        let configured = &settings.section::<ColabSettings>().oauth_config;
        let paths = match configured {
            Some(path) => vec![path.clone()],
            None => std::iter::once(in_home(USUAL_FILE)).chain(packaged()).collect(),
        };
        for path in paths {
            let client = Self::read(&path).map_err(|cause| {
                missing(format!("{} is not an OAuth client's file: {cause}", path.display()))
            })?;
            if let Some(client) = client {
                return Ok((client, path));
            }
        }
        Err(match configured {
            Some(path) => {
                missing(format!("{} (COLAB_MCP_OAUTH_CONFIG) does not exist", path.display()))
            }
            None => missing("signing in needs an OAuth client, and this machine has none".into())
                .with("none_installed", true),
        })
    }

    fn read(path: &Path) -> Result<Option<Self>, String> {
        let Some(json) = read_json(path)? else { return Ok(None) };
        if json.get("web").is_some() {
            // Google lets only a desktop client redirect to any loopback port.
            return Err("its type is Web application, not Desktop app".to_owned());
        }
        Self::parse(json.get("installed").unwrap_or(&json)).map(Some)
    }
}

/// The paths at which an installed Colab CLI might keep its OAuth client file.
fn packaged() -> Vec<PathBuf> {
    let data = path_variable("XDG_DATA_HOME").unwrap_or_else(|| in_home(".local/share"));
    let tool_folders = [
        path_variable("UV_TOOL_DIR"),
        Some(data.join("uv/tools")),
        path_variable("APPDATA").map(|roaming| roaming.join("uv/tools")),
        path_variable("APPDATA").map(|roaming| roaming.join("uv/data/tools")),
        path_variable("PIPX_HOME").map(|home| home.join("venvs")),
        Some(data.join("pipx/venvs")),
        Some(in_home(".local/pipx/venvs")),
        Some(in_home("Library/Application Support/pipx/venvs")),
        Some(in_home("pipx/venvs")),
        path_variable("LOCALAPPDATA").map(|local| local.join("pipx/pipx/venvs")),
    ];
    // The `colab` command is PREFIX/bin/colab, or a link to that, which gives the install prefix.
    let on_path = programs::find("colab")
        .and_then(|command| Some(command.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let tools = tool_folders.into_iter().flatten().map(|folder| folder.join(CLI_PACKAGE));
    let prefixes = on_path.into_iter().chain(tools).chain([in_home(".local")]);
    prefixes
        .flat_map(|prefix| package_folders(&prefix))
        .map(|packages| packages.join("colab_cli").join("oauth_config.json"))
        .collect()
}

fn package_folders(prefix: &Path) -> Vec<PathBuf> {
    let entries = prefix.join("lib").read_dir().into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("python"));
    let libraries = pythons.map(|entry| entry.path()).chain([prefix.join("Lib")]);
    libraries
        .flat_map(|lib| ["site-packages", "dist-packages"].map(|name| lib.join(name)))
        .collect()
}
