//! Recognises the files that must never leave this machine, by name and by content.

use std::path::{MAIN_SEPARATOR, Path};
use std::sync::LazyLock;

use regex::RegexSet;
use regex::bytes::Regex;
use serde_json::Value;

use crate::glob::translate;

/// A file up to this size is searched whole. A larger one is data, in which some third party's key
/// may turn up, so it counts as a key only if it starts like one.
pub const EXAMINED_BYTES: usize = 256 << 10;
/// Change this whenever [`is_in`] changes, so that cached results are discarded.
pub const CONTENT_RULES_VERSION: &str = "credentials 1";
/// The rule name that tool results show for a file skipped because its content is a credential.
pub const BY_CONTENT: &str = "a private key or an account's credentials, by content";

/// Lower-case globs that match the end of a credential file's path. No argument overrides them, so
/// a name that ordinary data may have, such as `token.json`, is left to the content check.
const NAMES: &[&str] = &[
    // Environment variables
    ".env",
    "*.env",
    ".env.*",
    ".envrc",
    ".streamlit/secrets.toml",
    // Coding agents' settings, which hold the tokens that their servers are given
    ".mcp.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".claude/settings.local.json",
    ".codex/auth.json",
    ".codex/config.toml",
    // Keys and key stores
    ".ssh/",
    ".gnupg/",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ecdsa_sk",
    "id_ed25519",
    "id_ed25519_sk",
    "*.key",
    "*.pem",
    "*.ppk",
    "*.p12",
    "*.pfx",
    "*.jks",
    "*.keystore",
    "*.kdbx",
    "*.keytab",
    // Passwords for hosts, registries and databases
    ".netrc",
    "_netrc",
    ".git-credentials",
    ".pypirc",
    ".npmrc",
    ".cargo/credentials*",
    ".config/gh/hosts.yml",
    ".docker/config.json",
    ".dockercfg",
    ".pgpass",
    ".my.cnf",
    ".vault-token",
    // Google
    "credentials.json",
    ".credentials.json",
    "application_default_credentials.json",
    "client_secret*.json",
    "service[-_]account.json",
    "service[-_]account[-_]key.json",
    "token.pickle",
    ".config/gcloud/",
    "gcloud/access_tokens.db",
    "gcloud/credentials.db",
    "gcloud/legacy_credentials/",
    ".config/colab-cli/",
    // Other clouds
    ".aws/",
    ".azure/credentials",
    ".azure/*token*",
    ".kube/",
    ".boto",
    ".s3cfg",
    "rclone.conf",
    "credentials.tfrc.json",
    // Machine learning services
    "kaggle.json",
    ".kaggle/",
    ".huggingface/token",
    "huggingface/token",
    "huggingface/stored_tokens",
    ".databrickscfg",
    ".modal.toml",
];

static NAME_PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    let patterns = NAMES.iter().map(|glob| match glob.strip_suffix('/') {
        Some(folder) => format!("/{}/", translate(folder)),
        None => format!("/{}/?$", translate(glob)),
    });
    RegexSet::new(patterns).expect("the names are valid globs")
});

/// The first line of a PEM, OpenSSH, SSH2 or PGP private key.
const HEADER: &str = "-{4,5} ?BEGIN [A-Z0-9 ]{0,30}(?:PRIVATE|SECRET) KEY(?: BLOCK)? ?-{4,5}";

/// Matches a file that starts with a private key, perhaps after certificates or parameters.
static KEY_FILE: LazyLock<Regex> = LazyLock::new(|| {
    let preamble = r"(?:-----BEGIN |Bag Attributes)(?s:.*)\n";
    let pattern = format!(r"(?-u)\A\s*(?:PuTTY-User-Key-File-\d|(?:{preamble})?{HEADER})");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Matches a private key inside other text. A line of key material is required, so code that only
/// mentions the header does not match.
static EMBEDDED_KEY: LazyLock<Regex> = LazyLock::new(|| {
    // Line ends may be escaped, and lines quoted, as in JSON or in a program's string.
    let gap = r#"(?:[\s"',+]|\\+[rn"]?)+"#;
    let field = r"(?:Proc-Type|DEK-Info|Version|Comment): [^\r\n\\]*";
    let pem = format!("{HEADER}{gap}(?:{field}{gap})*[A-Za-z0-9+/]{{60}}");
    let pattern = format!("(?-u){pem}|AGE-SECRET-KEY-1[A-Z0-9]{{58}}");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// The glob that marks this as a well-known credential file or folder. The path is absolute, so
/// that a source which is itself such a folder is caught too.
pub fn matching_name(path: &Path, is_folder: bool) -> Option<&'static str> {
    let mut path = path.to_string_lossy().replace(MAIN_SEPARATOR, "/");
    path.make_ascii_lowercase();
    if is_folder {
        path.push('/');
    }
    if !NAME_PATTERNS.is_match(&path) {
        return None;
    }
    NAME_PATTERNS.matches(&path).into_iter().next().map(|index| NAMES[index])
}

/// Whether a file's name alone keeps it from being sent.
pub fn is_credential_file(path: &Path) -> bool {
    matching_name(path, false).is_some()
}

/// Whether a file with this content would be kept from being sent.
pub fn holds_credential(content: &[u8]) -> bool {
    is_in(&content[..content.len().min(EXAMINED_BYTES)], content.len() as u64)
}

/// Whether a file of `size` bytes that begins with `start` holds a private key or an account's
/// credentials. `start` is the whole file, or its first [`EXAMINED_BYTES`].
pub fn is_in(start: &[u8], size: u64) -> bool {
    let narrowed: Vec<u8>;
    let text = match start {
        [0xEF, 0xBB, 0xBF, rest @ ..] => rest,
        // UTF-16, as Windows PowerShell writes it. The patterns are all ASCII, so keep only ASCII.
        [0xFF, 0xFE, rest @ ..] | [0xFE, 0xFF, rest @ ..] => {
            narrowed = rest.iter().copied().filter(|byte| (1..0x80).contains(byte)).collect();
            &narrowed
        }
        _ => start,
    };
    if KEY_FILE.is_match(text) {
        return true;
    }
    let is_whole = start.len() as u64 == size;
    is_whole && (EMBEDDED_KEY.is_match(text) || is_google_account(text) || is_der_key(start))
}

fn is_google_account(text: &[u8]) -> bool {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:private_key|refresh_token|client_secret)""#).expect("it is valid")
    });
    if !text.trim_ascii_start().starts_with(b"{") || !FIELD.is_match(text) {
        return false;
    }
    let Ok(file) = serde_json::from_slice::<Value>(text) else { return false };
    let has = |object: &Value, field: &str| object[field].as_str().is_some_and(|it| !it.is_empty());
    for account in [&file, &file["source_credentials"]] {
        let is_service_account = has(account, "private_key")
            && (account["type"] == "service_account" || has(account, "client_email"));
        let is_user = has(account, "refresh_token")
            && (account["type"] == "authorized_user" || has(account, "client_id"));
        if is_service_account || is_user {
            return true;
        }
    }
    has(&file["installed"], "client_secret") || has(&file["web"], "client_secret")
}

/// Whether the file is a binary (DER) key: one ASN.1 sequence that fills the file and starts with a
/// version number.
fn is_der_key(file: &[u8]) -> bool {
    let (length, body) = match file {
        [0x30, 0x82, high, low, body @ ..] => (u16::from_be_bytes([*high, *low]), body),
        [0x30, 0x81, length, body @ ..] | [0x30, length @ 0x2E..=0x7F, body @ ..] => {
            (u16::from(*length), body)
        }
        _ => return false,
    };
    let is_key = matches!(
        body,
        [2, 1, 0, 0x02 | 0x30, ..] // PKCS #1 and PKCS #8
            | [2, 1, 1, 0x04, 32 | 48 | 66, ..] // SEC 1
            | [2, 1, 3, 0x30, ..] // PKCS #12
    );
    is_key && body.len() == usize::from(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds_key(content: impl AsRef<[u8]>) -> bool {
        is_in(content.as_ref(), content.as_ref().len() as u64)
    }

    fn armoured(kind: &str, body: &str) -> String {
        format!("-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n")
    }

    #[test]
    fn a_key_is_recognised_in_each_format_and_encoding() {
        let material = "FAKE".repeat(16);
        let pem = armoured("PRIVATE KEY", &material);
        let encrypted = format!("Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n{material}");
        for text in [
            armoured("OPENSSH PRIVATE KEY", "fake"),
            armoured("PGP PRIVATE KEY BLOCK", "\nfake"),
            armoured("CERTIFICATE", "fake") + &armoured("EC PRIVATE KEY", "fake"),
            format!("# my key\n{}", armoured("RSA PRIVATE KEY", &encrypted)),
            format!("tls:\n  key: |\n    {}", pem.replace('\n', "\n    ")),
            format!("KEY = {pem:?}"),
            "---- BEGIN SSH2 ENCRYPTED PRIVATE KEY ----\nfake".into(),
            "PuTTY-User-Key-File-3: ssh-ed25519\n".into(),
            r#"{"type": "service_account", "private_key": "fake"}"#.into(),
            r#"{"type": "authorized_user", "refresh_token": "fake"}"#.into(),
            r#"{"installed": {"client_secret": "fake"}}"#.into(),
        ] {
            assert!(holds_key(&text), "{text}");
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            assert!(holds_key(&windows), "{text}");
            assert!(holds_key(Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes))));
        }
        assert!(holds_key([&[0x30, 0x2E, 2, 1, 0, 0x30][..], &[0; 42]].concat()));
    }

    #[test]
    fn text_that_only_speaks_of_keys_is_not_one() {
        let material = "FAKE".repeat(16);
        for text in [
            "if line == '-----BEGIN RSA PRIVATE KEY-----':\n    parse(line)".to_owned(),
            format!("A key looks like this:\n\n{}", armoured("PRIVATE KEY", "MIIE...")),
            armoured("CERTIFICATE", &material) + &armoured("PUBLIC KEY", &material),
            r#"assert info == {"type": "service_account", "private_key": key}"#.into(),
            r#"{"properties": {"private_key": {"type": "string"}}, "web": 1}"#.into(),
            r#"{"private_key": 7, "refresh_token": 8, "client_id": 9}"#.into(),
        ] {
            assert!(!holds_key(&text), "{text}");
        }
        let corpus = format!("{{\"text\": {:?}}}\n", armoured("PRIVATE KEY", &material));
        assert!(!is_in(corpus.as_bytes(), 1 << 30));
    }
}
