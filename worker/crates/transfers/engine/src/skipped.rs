//! Counts the local files that filter rules skip, and tells the caller how to send them anyway.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use base::Error;

use crate::manifest::{SkipKind, Skipped};

const EXAMPLES: usize = 5;
/// How many entries to measure for each rule. An ignored data set may have millions of files, and
/// every push would otherwise look at each.
const MOST_MEASURED_FOR_A_RULE: usize = 20_000;

#[derive(Default)]
pub struct SkipCounter {
    /// For each rule, what it skipped and how many entries have been measured.
    rules: BTreeMap<String, (Skipped, usize)>,
}

impl SkipCounter {
    /// Counts one skipped path. `path` is relative to `root`, and ends with `/` if it is a folder.
    pub fn add(&mut self, kind: SkipKind, rule: String, root: &Path, path: &str) {
        let new = |rule: &String| (Skipped { rule: rule.clone(), kind, ..Skipped::default() }, 0);
        let (skipped, measured) = self.rules.entry(rule).or_insert_with_key(new);
        skipped.count += 1;
        if skipped.examples.len() < EXAMPLES {
            skipped.examples.push(path.to_owned());
        }
        if kind != SkipKind::Other {
            measure(&root.join(path), skipped, measured);
        }
    }

    /// The totals for each rule. A tool result may truncate the list, so credentials and ignored
    /// files come first, largest first.
    pub fn into_list(self) -> Vec<Skipped> {
        let mut list: Vec<_> = self.rules.into_values().map(|(skipped, _)| skipped).collect();
        list.sort_by_key(|skipped| (skipped.kind, Reverse(skipped.bytes)));
        list
    }
}

fn measure(path: &Path, skipped: &mut Skipped, measured: &mut usize) {
    let bytes = skipped.bytes.get_or_insert(0);
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        if *measured >= MOST_MEASURED_FOR_A_RULE {
            skipped.bytes_is_lower_bound = true;
            return;
        }
        *measured += 1;
        match path.symlink_metadata() {
            Ok(found) if found.is_file() => *bytes += found.len(),
            Ok(found) if found.is_dir() => {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                pending.extend(entries.take(MOST_MEASURED_FOR_A_RULE).map(|entry| entry.path()));
            }
            _ => {}
        }
    }
}

/// A note that names the ignored and credential files that were not sent, and what to do about
/// them.
pub fn skipped_note(skipped: &[Skipped]) -> Option<String> {
    let mut sentences = Vec::new();
    if let Some(what) = summary(skipped, SkipKind::Ignored) {
        sentences.push(format!(
            "Not sent, as Git ignores it: {what}. To send any of it, name it in `include_ignored`."
        ));
    }
    if let Some(what) = summary(skipped, SkipKind::Credential) {
        sentences.push(format!(
            "Keys and credential files are never sent: {what}. To give code a key, list its \
             variable in COLAB_MCP_SECRETS and name it in `secrets`."
        ));
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

/// Adds a hint about the skipped files to an error that says there is nothing to send.
pub fn with_note(error: Error, skipped: &[Skipped]) -> Error {
    match skipped_note(skipped) {
        Some(note) => error.with_hint(note),
        None => error,
    }
}

/// Names what was skipped, as in `data/, a.log, b.log and 4 more (1024 bytes)`.
fn summary(skipped: &[Skipped], kind: SkipKind) -> Option<String> {
    const NAMED: usize = 3;
    const LONGEST_NAME: usize = 80;
    let rules: Vec<&Skipped> = skipped.iter().filter(|it| it.kind == kind).collect();
    if rules.is_empty() {
        return None;
    }
    let examples = rules.iter().flat_map(|rule| &rule.examples).take(NAMED);
    let names: Vec<String> = examples.map(|it| it.chars().take(LONGEST_NAME).collect()).collect();
    let others = rules.iter().map(|rule| rule.count).sum::<u64>() - names.len() as u64;
    let more = if others > 0 { format!(" and {others} more") } else { String::new() };
    let bytes: u64 = rules.iter().filter_map(|rule| rule.bytes).sum();
    let bound = if rules.iter().any(|rule| rule.bytes_is_lower_bound) { "at least " } else { "" };
    Some(format!("{}{more} ({bound}{bytes} bytes)", names.join(", ")))
}
