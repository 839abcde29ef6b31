//! The files that may hold a Google sign-in, and their order of precedence.
//!
//! They are read afresh for every request, so a new sign-in needs no restart. Other programs' files
//! are never written.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use base::files::path_variable;
use base::{Code, Error, Result, Secret, Settings, files};
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::client::Client;
use super::file::{in_home, read_json, text};
use crate::colab::settings::{AuthMode, ColabSettings};

pub const DEFAULT_SELECTION: &str = "default";

const GCLOUD_LOGIN: &str = "gcloud auth application-default login --scopes=openid,\
    https://www.googleapis.com/auth/cloud-platform,\
    https://www.googleapis.com/auth/userinfo.email,\
    https://www.googleapis.com/auth/colaboratory";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Named by `COLAB_MCP_CREDENTIALS`.
    Setting,
    /// Application default credentials, demanded by `COLAB_MCP_AUTH=adc`.
    AdcOnly,
    /// Saved by `colab-mcp auth`.
    Saved,
    ColabCli,
    Adc,
}

impl Origin {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Setting => "named by COLAB_MCP_CREDENTIALS",
            Self::Saved => "saved by `colab-mcp auth`",
            Self::ColabCli => "Google's Colab CLI",
            Self::Adc | Self::AdcOnly => "application default credentials",
        }
    }

    /// An error whose hint says how to get a good sign-in from this source.
    pub(crate) fn error(self, code: Code, message: String) -> Error {
        let error = Error::new(code, message);
        match self {
            Self::Setting => error.with_hint(
                "Put a working sign-in at COLAB_MCP_CREDENTIALS, or unset it and run `colab-mcp auth`.",
            ),
            Self::AdcOnly => error.with_hint(format!(
                "Run `{GCLOUD_LOGIN}`, or unset COLAB_MCP_AUTH and run `colab-mcp auth`."
            )),
            Self::Saved | Self::ColabCli | Self::Adc => error,
        }
    }

    /// Whether this is another program's file, which we use only if we have no sign-in of our own.
    fn is_borrowed(self) -> bool {
        matches!(self, Self::ColabCli | Self::Adc)
    }
}

/// A sign-in's OAuth client and refresh token, in Google's "authorized user" file format.
#[derive(Clone, Debug, Serialize)]
pub struct Grant {
    #[serde(flatten)]
    pub client: Client,
    pub refresh_token: Secret,
}

impl Grant {
    /// A hash that identifies this sign-in without revealing its refresh token.
    pub fn fingerprint(&self) -> String {
        let parts =
            [self.client.token_uri.as_str(), &self.client.client_id, self.refresh_token.expose()];
        hex::encode(&Sha256::digest(parts.join("\n"))[..16])
    }
}

#[derive(Clone, Debug)]
pub struct Source {
    pub origin: Origin,
    pub path: PathBuf,
    pub grant: Grant,
}

/// The available sign-ins, in order of precedence. Each file is read only when
/// iteration reaches it.
pub fn all(settings: &Settings) -> impl Iterator<Item = Result<Source>> {
    let is_declined = |source: &Source| {
        source.origin.is_borrowed() && declined(settings).contains(&source.grant.fingerprint())
    };
    let candidates = candidates(settings).into_iter();
    let found = candidates.filter_map(|(origin, path)| load(origin, &path).transpose());
    found.filter(move |source| !source.as_ref().is_ok_and(is_declined))
}

/// The sign-in with the highest precedence, whichever account it belongs to.
pub fn first(settings: &Settings) -> Result<Source> {
    all(settings).next().unwrap_or_else(|| Err(none_found(settings)))
}

/// A key for how the settings select a sign-in: one named file only, or the default search.
pub fn selection(settings: &Settings) -> String {
    match candidates(settings).first() {
        Some((Origin::Setting | Origin::AdcOnly, path)) => format!("only {}", path.display()),
        _ => DEFAULT_SELECTION.to_owned(),
    }
}

pub fn none_found(settings: &Settings) -> Error {
    match candidates(settings).first() {
        Some((origin @ (Origin::Setting | Origin::AdcOnly), path)) => {
            let message = format!("{} ({}) does not exist", path.display(), origin.describe());
            origin.error(Code::NotSignedIn, message)
        }
        _ => Error::new(Code::NotSignedIn, "not signed in to Google; run `colab-mcp auth`"),
    }
}

pub fn save(settings: &Settings, grant: &Grant) -> Result<Source> {
    let mut json = serde_json::to_value(grant).map_err(Error::internal)?;
    json["type"] = "authorized_user".into();
    let path = saved_path(settings);
    files::write_private(&path, format!("{json:#}\n").as_bytes())?;
    Ok(Source { origin: Origin::Saved, path, grant: grant.clone() })
}

/// Deletes our sign-in, and records that the sign-ins which other programs hold now must not be
/// used as a fallback. Any that they get later will be used. Returns the other programs' sign-ins.
pub fn forget(settings: &Settings) -> Result<Vec<Source>> {
    let loaded = borrowed().filter_map(|(origin, path)| load(origin, &path).ok().flatten());
    let theirs: Vec<Source> = loaded.collect();
    let mut fingerprints = declined(settings);
    fingerprints.extend(theirs.iter().map(|source| source.grant.fingerprint()));
    fingerprints.sort();
    fingerprints.dedup();
    files::write_private(&declined_path(settings), fingerprints.join("\n").as_bytes())?;
    let path = saved_path(settings);
    match std::fs::remove_file(&path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::io("delete", &path, cause)),
        _ => Ok(theirs),
    }
}

fn candidates(settings: &Settings) -> Vec<(Origin, PathBuf)> {
    let colab: &ColabSettings = settings.section();
    match (&colab.credentials, colab.auth) {
        (Some(path), _) => vec![(Origin::Setting, path.clone())],
        (None, AuthMode::Adc) => vec![(Origin::AdcOnly, adc_path())],
        (None, AuthMode::Oauth2) => {
            std::iter::once((Origin::Saved, saved_path(settings))).chain(borrowed()).collect()
        }
    }
}

fn borrowed() -> impl Iterator<Item = (Origin, PathBuf)> {
    [(Origin::ColabCli, in_home(".config/colab-cli/token.json")), (Origin::Adc, adc_path())]
        .into_iter()
}

/// The file of application default credentials. The metadata server is never asked, as it holds a
/// machine's identity and not a person's.
fn adc_path() -> PathBuf {
    path_variable("GOOGLE_APPLICATION_CREDENTIALS").unwrap_or_else(|| {
        let roaming = path_variable("APPDATA").filter(|_| cfg!(windows));
        let usual = roaming.unwrap_or_else(|| in_home(".config")).join("gcloud");
        path_variable("CLOUDSDK_CONFIG")
            .unwrap_or(usual)
            .join("application_default_credentials.json")
    })
}

fn saved_path(settings: &Settings) -> PathBuf {
    settings.state_dir.join("google").join("sign-in.json")
}

fn declined_path(settings: &Settings) -> PathBuf {
    settings.state_dir.join("google").join("signed-out")
}

fn declined(settings: &Settings) -> Vec<String> {
    let text = std::fs::read_to_string(declined_path(settings)).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

/// Loads a sign-in. A damaged file is an error and is not skipped, since the next source may be
/// another account's.
fn load(origin: Origin, path: &Path) -> Result<Option<Source>> {
    let unusable = |cause: String| {
        origin.error(
            Code::NotSignedIn,
            format!("{} is not a usable sign-in: {cause}", path.display()),
        )
    };
    let Some(json) = read_json(path).map_err(unusable)? else { return Ok(None) };
    match json["type"].as_str() {
        None | Some("authorized_user") => {}
        // Skip a service account, which was put there for some other program.
        Some(_) if origin.is_borrowed() => return Ok(None),
        Some(kind) => return Err(unusable(format!("Colab needs a person's, not a `{kind}`"))),
    }
    let grant = parse_grant(&json).map_err(unusable)?;
    Ok(Some(Source { origin, path: path.to_owned(), grant }))
}

fn parse_grant(json: &Value) -> Result<Grant, String> {
    let refresh_token = Secret::pinned(text(json, "refresh_token")?);
    Ok(Grant { client: Client::parse(json)?, refresh_token })
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRANT: &str = "{\r\n\"client_id\": \"id\", \"refresh_token\": \"one\"\r\n}\r\n";

    fn load_bytes(origin: Origin, bytes: impl AsRef<[u8]>) -> Result<Option<Source>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        load(origin, file.path())
    }

    #[test]
    fn files_saved_on_windows_are_read() {
        let marked = format!("\u{feff}{GRANT}");
        let wide: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [GRANT.as_bytes(), marked.as_bytes(), &wide] {
            let grant = load_bytes(Origin::Setting, bytes).unwrap().unwrap().grant;
            assert_eq!(grant.refresh_token.expose(), "one");
            assert_eq!(grant.client.token_uri.as_str(), "https://oauth2.googleapis.com/token");
        }
    }

    #[test]
    fn a_bad_file_is_refused_with_its_cause() {
        let plain_http = GRANT.replace('{', r#"{"token_uri": "http://example.com/token","#);
        for (content, cause) in [
            ("", "EOF"),
            ("[]", "no `refresh_token`"),
            (r#"{"refresh_token": "one"}"#, "no `client_id`"),
            (&plain_http, "`token_uri` must be an https URL"),
        ] {
            let error = load_bytes(Origin::ColabCli, content).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }

    #[test]
    fn a_service_account_is_passed_over_unless_it_was_asked_for() {
        let robot = r#"{"type": "service_account"}"#;
        assert!(load_bytes(Origin::Adc, robot).unwrap().is_none());
        assert!(load_bytes(Origin::AdcOnly, robot).unwrap_err().hint().contains("gcloud"));
    }
}
