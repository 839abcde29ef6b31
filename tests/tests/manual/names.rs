//! Settings, and names in `snake_case`: tools, fields, error codes, causes and tests.

use std::collections::BTreeSet;
use std::fs;
use std::sync::LazyLock;

use colab_mcp_tests::checkout;
use regex::Regex;

use super::page::{self, Page};
use super::reference::TOPICS;

static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^([a-z][a-z0-9]*(?:_[a-z0-9]+)+)(_\.\.\.)?$").unwrap());
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"COLAB_MCP_([A-Z_]*)").unwrap());

/// Pages about other programs, whose names they must use.
const ABOUT_OTHERS: [&str; 2] = ["migration.md", "assumptions.md"];

/// Every word of the code.
pub struct Vocabulary(BTreeSet<String>);

impl Vocabulary {
    pub fn read() -> Self {
        let folders = ["protocol", "scripts", "supervisor", "tests", "worker"];
        let mut paths: Vec<_> = folders.map(|name| page::files(&checkout().join(name))).concat();
        // These hold names that are wrong on purpose.
        paths.retain(|path| !path.starts_with(checkout().join("tests/tests/manual")));
        let mut words = BTreeSet::new();
        for text in paths.iter().filter_map(|path| fs::read_to_string(path).ok()) {
            let all = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
            words.extend(all.map(str::to_owned));
        }
        Self(words)
    }

    pub fn faults(&self, page: &Page) -> Vec<String> {
        if ABOUT_OTHERS.iter().any(|name| page.path.ends_with(name)) {
            return Vec::new();
        }
        let mut faults = Vec::new();
        for found in VARIABLE.captures_iter(&page.text) {
            let is_prefix = found[0].ends_with('_');
            let fits = |name: &str| name == &found[1] || is_prefix && name.starts_with(&found[1]);
            // The rest are set for code on a runtime, or are the tests' own.
            let mut settings = TOPICS.iter().flat_map(|topic| &topic.settings);
            if !settings.any(|setting| fits(&setting.name)) && !self.0.contains(&found[0]) {
                faults.push(format!("{} is not a setting", &found[0]));
            }
        }
        for found in page.spans.iter().filter_map(|span| NAME.captures(span)) {
            let is_known = match found.get(2) {
                Some(_) => {
                    self.0.iter().any(|word| word.starts_with(found[0].trim_end_matches('.')))
                }
                None => self.0.contains(&found[1]) || self.0.contains(&as_variant(&found[1])),
            };
            if !is_known {
                faults.push(format!("`{}` is not in the code", &found[0]));
            }
        }
        faults
    }
}

/// The enum variant that serde would give this name.
fn as_variant(name: &str) -> String {
    name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}
