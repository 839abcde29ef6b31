//! Reads settings from environment variables, with errors that name the variable.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use url::Url;

use super::{PREFIX, Topic, items};
use crate::{Code, Error, Result, Secret, files, http};

const CONFIDENTIAL_URL: &str = "an https URL, or an http URL on loopback";

/// A reader of environment variables. Its methods take a setting's name without [`PREFIX`].
pub struct Variables<'a> {
    topics: &'static [Topic],
    lookup: &'a dyn Fn(&str) -> Option<String>,
}

impl<'a> Variables<'a> {
    /// `topics` has the defaults, and `lookup` gives an environment variable by its full name.
    pub fn new(topics: &'static [Topic], lookup: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { topics, lookup }
    }

    pub fn default_of(&self, name: &str) -> &'static str {
        let mut settings = self.topics.iter().flat_map(|topic| topic.settings);
        settings.find(|setting| setting.name == name).map_or("", |setting| setting.default)
    }

    /// The variable's trimmed value. An empty variable counts as unset, as client configs often
    /// leave variables empty.
    pub fn text(&self, name: &str) -> Option<String> {
        let value = (self.lookup)(&format!("{PREFIX}{name}"))?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// The variable's value, or the setting's default if the variable is unset.
    pub fn value(&self, name: &str) -> String {
        self.text(name).unwrap_or_else(|| self.default_of(name).to_owned())
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        items(&self.text(name).unwrap_or_default()).map(str::to_owned).collect()
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.text(name).map(|text| files::absolute(Path::new(&text)))
    }

    /// Parses a list of paths, separated as in `PATH`.
    pub fn paths(&self, name: &str) -> Vec<PathBuf> {
        let text = self.text(name).unwrap_or_default();
        let listed = std::env::split_paths(&text).filter(|path| !path.as_os_str().is_empty());
        listed.map(|path| files::absolute(&path)).collect()
    }

    pub fn count(&self, name: &str, range: RangeInclusive<usize>) -> Result<usize> {
        let text = self.value(name);
        let wanted = format!("a whole number from {} to {}", range.start(), range.end());
        let count = text.parse().ok().filter(|count| range.contains(count));
        count.ok_or_else(|| invalid(name, &text, &wanted))
    }

    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.value(name);
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&text));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
            invalid(name, &text, &words.join(" or "))
        })
    }

    pub fn number(&self, name: &str, range: RangeInclusive<f64>) -> Result<f64> {
        let text = self.value(name);
        let wanted = format!("a number from {} to {}", range.start(), range.end());
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| invalid(name, &text, &wanted))
    }

    pub fn url(&self, name: &str) -> Result<Url> {
        let text = self.value(name);
        let url = Url::parse(&text).ok().filter(http::is_confidential);
        url.ok_or_else(|| invalid(name, &text, CONFIDENTIAL_URL))
    }

    /// Like [`Self::url`], for an optional URL that is itself a credential. No error quotes it.
    pub fn secret_url(&self, name: &str) -> Result<Option<Secret>> {
        let Some(text) = self.text(name) else { return Ok(None) };
        if self.url(name).is_err() {
            let message = format!("{PREFIX}{name} must be {CONFIDENTIAL_URL}");
            return Err(Error::new(Code::InvalidSetting, message));
        }
        Ok(Some(Secret::pinned(text)))
    }
}

pub fn invalid(name: &str, value: &str, wanted: &str) -> Error {
    Error::new(Code::InvalidSetting, format!("{PREFIX}{name} is `{value}`; it must be {wanted}"))
}
