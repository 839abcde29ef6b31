//! The rules of Git's ignore files, matched by the `ignore` crate.

use std::collections::HashMap;
use std::sync::Arc;

use base::{Error, Result};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::glob::{for_globset, translate_bytewise};
use crate::manifest::folders_of;

/// The longest pattern, which is the longest that a path can be on Linux.
pub const LONGEST_PATTERN: usize = 4096;
pub const MOST_RULE_BYTES: usize = 4 << 20;
const MOST_RULES: usize = 30_000;
/// `globset` has a fixed limit on the size of one matcher, so a long file gets several.
const RULES_PER_MATCHER: usize = 2_000;

pub struct IgnoreFile {
    /// The folder to which it applies, from the top of the repository and with its last `/`.
    pub folder: String,
    /// The ignore file's name as tool results show it.
    pub name: String,
    pub text: String,
}

/// The rules of a source's ignore files, each identified by its position. As in Git, the last rule
/// that matches a path decides.
#[derive(Default)]
pub struct IgnoreRules {
    rules: Vec<Rule>,
    bytes: usize,
    /// The matchers, keyed by the folder to which they apply.
    matchers: HashMap<String, Vec<Matcher>>,
    /// The path from the top of the repository to the source, with a `/` after each name.
    source: String,
}

struct Rule {
    file: Arc<IgnoreFile>,
    line: String,
}

struct Matcher {
    gitignore: Gitignore,
    /// Each rule's position, by its text, as a match returns only the text.
    positions: HashMap<String, usize>,
}

impl IgnoreFile {
    /// A `.gitignore` whose `path` is relative to the source folder, for use when no ignore files
    /// above the source apply.
    pub fn at(path: String, text: String) -> Self {
        let folder = folders_of(&path).last().unwrap_or_default().to_owned();
        Self { folder, name: path, text }
    }
}

impl IgnoreRules {
    /// Loads the ignore files from above the `source` folder, lowest precedence first. A rule that
    /// ignores the source itself is dropped, as the caller asked for that folder by name.
    pub fn above(source: &str, files: Vec<IgnoreFile>) -> Result<Self> {
        let mut ignores = Self { source: source.to_owned(), ..Self::default() };
        for file in files {
            ignores.add(file)?;
        }
        while let Some(rule) = folders_of(source).find_map(|it| ignores.ignoring_from_top(it)) {
            ignores.rules.remove(rule);
            ignores.matchers.clear();
            ignores.compile_from(0)?;
        }
        Ok(ignores)
    }

    /// Adds an ignore file's rules. Add the files of parent folders first, as later rules override.
    pub fn add(&mut self, mut file: IgnoreFile) -> Result<()> {
        let text = std::mem::take(&mut file.text);
        let (file, first_new) = (Arc::new(file), self.rules.len());
        for line in text.trim_start_matches('\u{feff}').lines() {
            let line = without_trailing_spaces(line);
            if line.is_empty() || line.starts_with('#') || line.len() > LONGEST_PATTERN {
                continue;
            }
            self.bytes += file.folder.len() + line.len();
            if self.rules.len() == MOST_RULES || self.bytes > MOST_RULE_BYTES {
                return Err(too_many_rules());
            }
            self.rules.push(Rule { file: file.clone(), line: line.to_owned() });
        }
        self.compile_from(first_new)
    }

    fn compile_from(&mut self, first: usize) -> Result<()> {
        let mut position = first;
        let by_file = self.rules[first..].chunk_by(|a, b| Arc::ptr_eq(&a.file, &b.file));
        for rules in by_file.flat_map(|rules| rules.chunks(RULES_PER_MATCHER)) {
            let (mut builder, mut positions) = (GitignoreBuilder::new("."), HashMap::new());
            for rule in rules {
                let line = for_globset(&rule.line);
                // A line that is not a valid glob matches nothing.
                if builder.add_line(None, &line).is_ok() {
                    positions.insert(line, position);
                }
                position += 1;
            }
            let gitignore = builder.build().map_err(|_| too_many_rules())?;
            let of_folder = self.matchers.entry(rules[0].file.folder.clone()).or_default();
            of_folder.push(Matcher { gitignore, positions });
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The rule that ignores a path in the source. A folder's path ends with `/`.
    pub fn ignoring(&self, path: &str) -> Option<usize> {
        self.ignoring_from_top(&format!("{}{path}", self.source))
    }

    fn ignoring_from_top(&self, path: &str) -> Option<usize> {
        let is_folder = path.ends_with('/');
        let path = path.strip_suffix('/').unwrap_or(path);
        let innermost_first = path.rmatch_indices('/').map(|(slash, _)| slash + 1).chain([0]);
        for (folder, inside) in innermost_first.map(|at| path.split_at(at)) {
            for matcher in self.matchers.get(folder).into_iter().flatten().rev() {
                match matcher.gitignore.matched(inside, is_folder) {
                    ignore::Match::None => {}
                    ignore::Match::Whitelist(_) => return None,
                    ignore::Match::Ignore(glob) => {
                        return matcher.positions.get(glob.original()).copied();
                    }
                }
            }
        }
        None
    }

    /// The rule's file and text, as tool results show them.
    pub fn name(&self, rule: usize) -> Option<String> {
        self.rules.get(rule).map(|rule| format!("{}: {}", rule.file.name, rule.line))
    }

    /// Each rule as a regex for the agent, and whether it is a `!` rule that keeps what it matches.
    pub fn for_runtime(&self) -> impl Iterator<Item = (String, bool)> {
        self.rules.iter().map(|rule| {
            let regex = rule.python_regex().unwrap_or_else(|| "(?!)".to_owned());
            (format!("(?-u){regex}"), rule.line.starts_with('!'))
        })
    }
}

impl Rule {
    /// The rule as a regex for the agent. The `ignore` crate does not expose the globs that it
    /// builds, so this repeats its steps. `a_glob_selects_the_same_paths_on_both_sides` checks that
    /// they agree.
    fn python_regex(&self) -> Option<String> {
        let line = for_globset(self.line.strip_prefix('!').unwrap_or(&self.line));
        let glob = line.strip_prefix('/').unwrap_or(&line);
        if glob.is_empty() {
            return None;
        }
        let (glob, end) = match glob.strip_suffix('/') {
            Some(folder) => (folder.strip_suffix('\\').unwrap_or(folder), "/"),
            // The `*` of `data/*` must not match the empty name at the end of `data/`.
            None => (glob, "(?<!/)/?"),
        };
        let is_anchored = line.starts_with('/') || glob.contains('/');
        let any_depth = if is_anchored || glob == "**" { "" } else { "**/" };
        let only_inside = if glob.ends_with("/**") { "/*" } else { "" };
        let regex = translate_bytewise(&format!("{any_depth}{glob}{only_inside}"))?;
        Some(format!("{}{regex}{end}", regex::escape(&self.file.folder)))
    }
}

/// Trims trailing spaces, except for one that a backslash escapes.
fn without_trailing_spaces(line: &str) -> &str {
    let trimmed = line.trim_end_matches(' ');
    let backslashes = trimmed.len() - trimmed.trim_end_matches('\\').len();
    let keeps_a_space = backslashes % 2 == 1 && trimmed.len() < line.len();
    &line[..trimmed.len() + usize::from(keeps_a_space)]
}

fn too_many_rules() -> Error {
    let mebibytes = MOST_RULE_BYTES >> 20;
    Error::invalid(format!(
        "the ignore files are too large; the limits are {MOST_RULES} rules and {mebibytes} MiB"
    ))
    .with_hint("Give a smaller folder, a short `include`, or gitignore=false.")
}
