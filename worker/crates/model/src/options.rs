//! The options that a caller gave to providers. What they mean is up to each provider.

use std::collections::BTreeMap;
use std::fmt;

use base::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// The providers whose keys are always serialized, in this order and as null if unset, as the first
/// release did. Stored job hashes cover that JSON, so do not change or add to this list.
const ALWAYS_WRITTEN: [&str; 2] = ["slurm", "jupyter"];

/// Each provider's options as JSON, under the provider's name.
#[derive(Clone, Default, PartialEq)]
pub struct Options(BTreeMap<String, Value>);

impl Options {
    /// The providers that were given options.
    pub fn providers(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn has(&self, provider: &str) -> bool {
        self.0.contains_key(provider)
    }

    /// A provider's options, or their default if it was given none.
    pub fn get<T: DeserializeOwned + Default>(&self, provider: &str) -> Result<T> {
        let Some(stored) = self.0.get(provider) else { return Ok(T::default()) };
        // Drop serde's error message, as it could quote a token.
        T::deserialize(stored)
            .map_err(|_| Error::internal(format!("the {provider} provider's options are damaged")))
    }

    /// Writes a provider's options. Stored fields that `options` lacks are kept, as a newer
    /// worker may have added them.
    pub fn set(&mut self, provider: &str, options: &impl Serialize) -> Result<()> {
        let new = serde_json::to_value(options).map_err(Error::internal)?;
        match (self.0.entry(provider.to_owned()).or_default(), new) {
            (Value::Object(stored), Value::Object(new)) => stored.extend(new),
            (stored, new) => *stored = new,
        }
        Ok(())
    }
}

impl Serialize for Options {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let others = self.providers().filter(|name| !ALWAYS_WRITTEN.contains(name));
        let names = ALWAYS_WRITTEN.into_iter().chain(others);
        serializer.collect_map(names.map(|name| (name, self.0.get(name))))
    }
}

impl<'de> Deserialize<'de> for Options {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut stored = BTreeMap::<String, Value>::deserialize(deserializer)?;
        stored.retain(|_, options| !options.is_null());
        Ok(Self(stored))
    }
}

/// Shows only the providers' names, as their options may hold a token.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.providers()).finish()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn stored_options_are_written_back_as_they_were() {
        for text in [
            r#"{"slurm":null,"jupyter":null}"#,
            r#"{"slurm":{"z":null,"a":4},"jupyter":null}"#,
            r#"{"slurm":null,"jupyter":null,"another":{"host":"box"}}"#,
        ] {
            let options: Options = serde_json::from_str(text).unwrap();
            assert_eq!(serde_json::to_string(&options).unwrap(), text);
        }
        let unset: Options = serde_json::from_str(r#"{"slurm":null}"#).unwrap();
        assert_eq!(unset, Options::default());
    }

    #[test]
    fn options_keep_unknown_fields_and_show_no_value() {
        let mut options = Options::default();
        options.set("any", &json!({"token": "first", "newer": 1})).unwrap();
        options.set("any", &json!({"token": "second"})).unwrap();
        assert_eq!(options.get("any"), Ok(json!({"token": "second", "newer": 1})));
        assert_eq!(format!("{options:?}"), r#"{"any"}"#);
    }
}
