//! Decides which paths a transfer takes. A folder's path ends with `/`.
//!
//! The first of the filter's rules that matches a path decides. If none matches, Git's ignore files
//! decide.

use std::path::{MAIN_SEPARATOR, Path};

use base::roots::{self, Breadth};
use base::{Code, Error, Result};
use regex::{RegexSet, RegexSetBuilder};
use serde::{Deserialize, Serialize};

use crate::glob::{ANY_FOLDERS, translate};
use crate::ignore_rules::{IgnoreFile, IgnoreRules, LONGEST_PATTERN, MOST_RULE_BYTES};
use crate::manifest::folders_of;

const GIT: &str = ".git";
/// Names that are never synced, at any depth and in upper or lower case.
const FIXED: [&str; 9] = [
    GIT,
    ".venv/",
    "venv/",
    ".env/",
    "node_modules/",
    "__pycache__/",
    ".pytest_cache/",
    ".mypy_cache/",
    ".ruff_cache/",
];
const ENV_FILES: [&str; 2] = [".env", ".env.*"];
const STAGES: &str = ".colab-mcp-part-*";
const DEEPEST_PATTERN: usize = 128;
const MOST_COMPILED_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// Leave out version control, environments and caches.
    pub fixed: bool,
    /// Leave out only `.git`, whose hooks and settings Git would run.
    pub no_git: bool,
    /// Leave out `.env` files. A pulled one would be loaded by the project's tools, or would
    /// replace the user's own, which has no backup since pushes skip it.
    pub no_env_files: bool,
    /// The source is a user's own folder on its way to a runtime: keys and credential files stay
    /// behind, and the home folder is refused.
    pub outgoing: bool,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub gitignore: bool,
    /// Globs for paths to transfer even if a `.gitignore` matches them or a folder above them.
    pub include_ignored: Vec<String>,
    /// The paths or globs to transfer, relative to the source folder. A folder includes everything
    /// in it. A bare name with a wildcard matches at any depth.
    pub places: Vec<String>,
    /// Paths or globs like those of `places`, to leave out.
    pub not_places: Vec<String>,
    /// Destination folders that lie inside the source, which are skipped so as not to copy them
    /// into themselves.
    pub destinations: Vec<String>,
}

struct Rule {
    regex: String,
    action: Action,
}

enum Action {
    Keep,
    /// Skip the path. The string is the rule's name in tool results.
    Skip(String),
    /// Enter a folder only to look for `include_ignored`. If the folder is ignored, so is
    /// everything else in it.
    Search,
}

/// The compiled rules that choose a transfer's files. Rules are numbered: the filter's first, then
/// those of the ignore files.
pub struct Selection {
    rules: Vec<Rule>,
    filter_set: RegexSet,
    pub ignores: IgnoreRules,
    searches_ignored_folders: bool,
    pub outgoing: bool,
}

impl Filter {
    /// The default rules for sending a user's folder to a runtime.
    pub fn outgoing() -> Self {
        Self { fixed: true, outgoing: true, gitignore: true, ..Self::default() }
    }

    /// Refuses to send the home folder whole, or any folder above it. Some clients start a server
    /// in one of those, where `.` is not the project that the caller takes it for.
    pub fn check_source(&self, source: &Path) -> Result<()> {
        if !self.outgoing {
            return Ok(());
        }
        let what = match roots::breadth(source) {
            Breadth::Ordinary => return Ok(()),
            Breadth::Home if self.selects_by_name() => return Ok(()),
            Breadth::Home => "is the home folder",
            Breadth::AboveHome => "holds the home folder",
            Breadth::FileSystemRoot => "is the top of the file system",
        };
        let message = format!("{} {what}, which is never sent whole", source.display());
        Err(Error::new(Code::LocalPathNotAllowed, message).with_hint(
            "Give the absolute path of the project's own folder. If it has none, make one and \
             move the files into it.",
        ))
    }

    /// Whether every pattern starts with a plain name, as `train.py` and `project/**` do.
    fn selects_by_name(&self) -> bool {
        let starts_with_a_name = |glob: &String| {
            let first = glob.split(['/', '\\']).find(|name| !matches!(*name, "" | "."));
            first.is_some_and(|name| !name.contains(['*', '?', '[']))
        };
        !self.include.is_empty()
            && self.include.iter().chain(&self.include_ignored).all(starts_with_a_name)
    }

    /// Excludes `destination` if it lies inside `source`, so that it is not copied into itself.
    pub fn around(mut self, source: &Path, destination: &Path) -> Self {
        let inside = destination.strip_prefix(source).ok().and_then(Path::to_str);
        let inside = inside.filter(|path| !path.is_empty());
        self.destinations.extend(inside.map(|path| path.replace(MAIN_SEPARATOR, "/")));
        self
    }

    /// Fails if any of the filter's patterns is invalid or too large.
    pub fn check(&self) -> Result<()> {
        Selection::new(self, Vec::new()).map(drop)
    }

    /// Escapes a path into an entry of `places` that matches exactly that path.
    pub fn literal(path: &str) -> String {
        let plain = |it: char| if "*?[".contains(it) { format!("[{it}]") } else { it.to_string() };
        format!("./{}", path.chars().map(plain).collect::<String>())
    }

    /// The filter's rules, in the form that is sent to the agent.
    pub fn rules(&self) -> Result<operations::Rules> {
        Ok(Selection::new(self, Vec::new())?.for_runtime())
    }

    /// Whether the source's `.gitignore` files apply. They do not if `include` is given.
    pub(crate) fn reads_ignore_files(&self) -> bool {
        self.gitignore && self.include.is_empty()
    }
}

impl Selection {
    /// `ignore_files` are the source's `.gitignore` files, by path and text.
    pub fn new(filter: &Filter, mut ignore_files: Vec<(String, String)>) -> Result<Self> {
        let mut ignores = IgnoreRules::default();
        ignore_files.sort_by_key(|(path, _)| path.len());
        for (path, text) in ignore_files {
            ignores.add(IgnoreFile::at(path, text))?;
        }
        Self::with_ignores(filter, ignores)
    }

    pub fn with_ignores(filter: &Filter, ignores: IgnoreRules) -> Result<Self> {
        let rules = filter_rules(filter)?;
        Ok(Self {
            filter_set: compile(&rules)?,
            rules,
            ignores,
            searches_ignored_folders: !filter.include_ignored.is_empty(),
            outgoing: filter.outgoing,
        })
    }

    /// The number of the rule that skips this path, if any. It assumes that the scan has already
    /// entered the folders above the path.
    pub fn skipping(&self, path: &str) -> Option<usize> {
        if self.filter_set.is_match(path) {
            let first = self.filter_set.matches(path).into_iter().next()?;
            return matches!(self.rules[first].action, Action::Skip(_)).then_some(first);
        }
        if self.ignores.is_empty() {
            return None;
        }
        let ignoring = |path: &str| Some(self.rules.len() + self.ignores.ignoring(path)?);
        if self.searches_ignored_folders
            && let Some(rule) = folders_of(path).find_map(ignoring)
        {
            return Some(rule);
        }
        ignoring(path)
    }

    pub fn is_from_ignore_file(&self, rule: usize) -> bool {
        rule >= self.rules.len()
    }

    /// Whether a scan would select this path: no rule skips it or any folder above it.
    pub fn admits(&self, path: &str) -> bool {
        folders_of(path).chain([path]).all(|path| self.skipping(path).is_none())
    }

    pub fn name(&self, rule: usize) -> String {
        match self.rules.get(rule) {
            Some(Rule { action: Action::Skip(name), .. }) => name.clone(),
            Some(_) => String::new(),
            None => self.ignores.name(rule - self.rules.len()).unwrap_or_default(),
        }
    }

    /// The rules for the agent: each one's regex, and whether it keeps (true) or skips (false) what
    /// it matches. [`Action::Search`] gives `None`.
    pub fn for_runtime(&self) -> operations::Rules {
        let keeps = |action: &Action| match action {
            Action::Keep => Some(true),
            Action::Skip(_) => Some(false),
            Action::Search => None,
        };
        let own = self.rules.iter().map(|rule| (rule.regex.clone(), keeps(&rule.action)));
        own.chain(self.ignores.for_runtime().map(|(regex, keeps)| (regex, Some(keeps)))).collect()
    }
}

impl Rule {
    fn keep(regex: String) -> Self {
        Self { regex, action: Action::Keep }
    }

    fn skip(regex: String, name: impl Into<String>) -> Self {
        Self { regex, action: Action::Skip(name.into()) }
    }
}

fn filter_rules(filter: &Filter) -> Result<Vec<Rule>> {
    let mut always = vec![];
    if filter.fixed {
        always.extend(FIXED);
    } else if filter.no_git {
        always.push(GIT);
    }
    if filter.no_env_files {
        always.extend(ENV_FILES);
    }
    always.push(STAGES);

    let mut rules = Vec::new();
    for glob in always {
        let (name, end) = glob.strip_suffix('/').map_or((glob, "/?"), |name| (name, "/"));
        let regex = format!("{ANY_FOLDERS}(?i:{}){end}", translate(name));
        rules.push(Rule::skip(regex, format!("always: {glob}")));
    }
    for folder in &filter.destinations {
        rules.push(Rule::skip(regex::escape(folder) + "/", "the destination itself"));
    }
    for glob in &filter.exclude {
        let (regex, _) = pattern("exclude", glob)?;
        rules.push(Rule::skip(regex + "/?", format!("exclude: {glob}")));
    }
    for glob in &filter.not_places {
        rules.push(Rule::skip(place(glob)?.swap_remove(0), format!("not sent: {glob}")));
    }
    for glob in &filter.places {
        rules.extend(place(glob)?.into_iter().map(Rule::keep));
    }
    for glob in &filter.include {
        let (regex, folders) = pattern("include", glob)?;
        rules.extend([regex, folders].map(Rule::keep));
    }
    for glob in &filter.include_ignored {
        let (regex, folders) = pattern("include_ignored", glob)?;
        // A pattern that names a folder takes all in it.
        rules.push(Rule::keep(regex + "(?:/.*)?"));
        rules.push(Rule { regex: folders, action: Action::Search });
    }
    if !filter.include.is_empty() || !filter.places.is_empty() {
        rules.push(Rule::skip(".*".to_owned(), "not in include"));
    }
    Ok(rules)
}

fn compile(rules: &[Rule]) -> Result<RegexSet> {
    let too_many = || {
        let (count, limit) = (rules.len(), MOST_COMPILED_BYTES >> 20);
        Error::invalid(format!(
            "the patterns make {count} rules; the limit is {limit} MiB when compiled"
        ))
        .with_hint("Give fewer or shorter patterns.")
    };
    if rules.iter().map(|rule| rule.regex.len()).sum::<usize>() > MOST_RULE_BYTES {
        return Err(too_many());
    }
    let mut set = RegexSetBuilder::new(rules.iter().map(|rule| format!("^(?:{})$", rule.regex)));
    set.dot_matches_new_line(true).size_limit(MOST_COMPILED_BYTES).build().map_err(|cause| {
        match cause {
            regex::Error::CompiledTooBig(_) => too_many(),
            cause => Error::invalid(format!("the patterns are unusable: {cause}")),
        }
    })
}

fn check_size(pattern: &str) -> Result<()> {
    let (bytes, names) = (pattern.len(), pattern.split(['/', '\\']).count());
    if bytes <= LONGEST_PATTERN && names <= DEEPEST_PATTERN {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a pattern has {bytes} bytes and {names} names; the limits are {LONGEST_PATTERN} and \
         {DEEPEST_PATTERN}"
    )))
}

/// The regexes for a caller's glob, and for the folders that a scan must enter to find its matches.
fn pattern(argument: &str, given: &str) -> Result<(String, String)> {
    check_size(given)?;
    let mut glob = given.replace('\\', "/");
    if glob.ends_with('/') {
        glob += "**";
    }
    let names: Vec<&str> = glob.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    if names.is_empty() || names.contains(&"..") {
        let message = format!("`{argument}` has the pattern `{given}`, which is empty or has `..`");
        return Err(Error::invalid(message));
    }
    let regex = translate(&names.join("/"));
    Ok(match names[..] {
        [top, .., "**"] if top != "**" => (regex, format!("{}/{ANY_FOLDERS}", translate(top))),
        _ if names[0] == "**" => (regex, ".*/".to_owned()),
        _ => (format!("{ANY_FOLDERS}{regex}"), ".*/".to_owned()),
    })
}

/// The regex for one entry of `places`, followed by the regexes for the folders on the way to it.
fn place(given: &str) -> Result<Vec<String>> {
    check_size(given)?;
    let glob = given.replace('\\', "/");
    let names: Vec<&str> = glob.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    if names.is_empty() || names.contains(&"..") || glob.starts_with(['/', '~']) {
        return Err(Error::invalid(format!(
            "`{given}` is not a path or glob inside the job's folder"
        )));
    }
    let anywhere = matches!(names[..], [name] if name.contains(['*', '?', '[']));
    let names = if anywhere { vec!["**", names[0]] } else { names };
    let above = (1..names.len()).map(|count| translate(&names[..count].join("/")) + "/");
    Ok(std::iter::once(translate(&names.join("/")) + "(?:/.*)?").chain(above).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(selection: &Selection, admitted: &[&str], skipped: &[&str]) {
        admitted.iter().for_each(|path| assert!(selection.admits(path), "{path} is skipped"));
        skipped.iter().for_each(|path| assert!(!selection.admits(path), "{path} is admitted"));
    }

    fn including(glob: &str) -> Selection {
        let filter = Filter { fixed: true, include: vec![glob.into()], ..Filter::default() };
        Selection::new(&filter, Vec::new()).unwrap()
    }

    #[test]
    fn the_fixed_exclusions_hold_at_any_depth_and_over_include() {
        let skipped = ["x/.git/config", "x/y/venv/a", ".GIT/hooks/a", "x/.env/bin/python"];
        check(&including("**"), &["venv", "a.key", ".environment", "x/.gitignore"], &skipped);
    }

    #[test]
    fn patterns_mean_what_the_manual_says() {
        check(&including("*.py"), &["a.py", "x/y/a\n.py"], &["a.pyc", "a.PY", "a.py/b"]);
        check(&including("src/*.py"), &["src/a.py", "x/src/a.py"], &["src/x/a.py", "xsrc/a.py"]);
        check(&including("/out\\**"), &["out/a", "out/x/a"], &["x/out/a", "out"]);
        check(&including("**/out/**"), &["out/a", "x/y/out/z/a"], &["out", "xout/a"]);
        check(&including("a/**/?.[!a-c]"), &["a/é.d", "a/x/y/b.-"], &["a/b.b", "a/bb.d"]);
        check(&including("a[(+.txt"), &["a[(+.txt"], &["a(.txt"]);
        check(&including("a[+-9]b"), &["a.b", "a0b"], &["a/b"]);
        check(&including("{a,b}.txt"), &["{a,b}.txt"], &["a.txt"]);
        check(&including("ü[à-é]?"), &["üèß"], &["üeß", "üè", "üèßß"]);
        check(&including("a[z-a]"), &["az", "a-", "aa"], &["ab"]);
        check(&including("a[a-z-_]"), &["ab", "a-", "a_"], &["aB"]);
        check(&including("a[0-9-_]"), &["a1", "a-", "a_"], &["aB"]);
        check(&including("a[!0-9a-Z]"), &["ab"], &["a1", "a-"]);
        check(&including("a[]{-]"), &["a]", "a{", "a-"], &["ab"]);
        for bad in ["", "../x", "a/../b"] {
            let filter = Filter { exclude: vec![bad.into()], ..Filter::default() };
            assert!(Selection::new(&filter, Vec::new()).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_place_starts_at_the_top_unless_it_is_a_bare_wildcard() {
        let at = |glob: &str| {
            Selection::new(&Filter { places: vec![glob.into()], ..Filter::default() }, vec![])
                .unwrap()
        };
        check(&at("./ckpt/"), &["ckpt", "ckpt/a/b"], &["x/ckpt/a", "ckpt2"]);
        check(&at("*.pt"), &["a.pt", "x/y/a.pt"], &["a.pth", "x/b"]);
        check(&at("out/step-*"), &["out/step-1", "out/step-2/a"], &["out/log", "x/out/step-1"]);
        check(&at("out/**/*.bin"), &["out/a.bin", "out/x/y/a.bin"], &["a.bin", "out/x/a"]);
        assert!(at("out/model.pt").skipping("data/").is_some());
        for bad in ["", ".", "../x", "/content/x", "~/x"] {
            assert!(
                Filter { places: vec![bad.into()], ..Filter::default() }.check().is_err(),
                "{bad}"
            );
        }
    }

    #[test]
    fn an_ignore_file_may_have_named_classes_and_escaped_spaces() {
        let text = "[[:digit:]_].ck  \nsp\\   \n[]a-]x\n[![:alpha:]]y";
        check(
            &Selection::new(&Filter::default(), vec![(".gitignore".into(), text.into())]).unwrap(),
            &["d.ck", "sp", "sp  ", "bx", "Ay"],
            &["1.ck", "_.ck", "sp ", "]x", "-x", "1y"],
        );
    }

    #[test]
    fn braces_in_an_ignore_file_are_plain_text_and_a_bad_line_spoils_no_other() {
        let text = "{{name}}/\n*.{a,b}\ntok[a-z-_]\nend\\\n*.log\nnotes.";
        check(
            &Selection::new(&Filter::default(), vec![(".gitignore".into(), text.into())]).unwrap(),
            &["name/x", "x.a", "tok1", "end"],
            &["toka", "tok-", "{{name}}/x", "x.{a,b}", "x.log", "x/notes."],
        );
    }

    #[test]
    fn the_last_matching_line_of_a_long_ignore_file_decides_and_is_named() {
        let filler = String::from_iter((0..5000).map(|it| format!("name{it}\n")));
        let text = format!("*.log\n!a.tmp\n{filler}!keep.log\n*.tmp\n");
        let files = vec![("x/.gitignore".into(), text)];
        let selection = Selection::new(&Filter::default(), files).unwrap();
        let rule = |path| selection.skipping(path).map(|rule| selection.name(rule));
        assert_eq!(rule("x/keep.log"), None);
        assert_eq!(rule("x/a.log").unwrap(), "x/.gitignore: *.log");
        assert_eq!(rule("x/a.tmp").unwrap(), "x/.gitignore: *.tmp");
        assert_eq!(rule("x/y/name4321/").unwrap(), "x/.gitignore: name4321");
    }

    #[test]
    fn include_ignored_reaches_into_an_ignored_folder_and_takes_nothing_else() {
        let include_ignored = ["data/raw/*.csv", "weights"].map(str::to_owned).into();
        let filter = Filter { include_ignored, exclude: vec!["b.csv".into()], ..Filter::default() };
        let text = "data/\nweights/\n*.log\n!keep.log";
        check(
            &Selection::new(&filter, vec![(".gitignore".into(), text.into())]).unwrap(),
            &["a.py", "keep.log", "data/raw/a.csv", "weights/x/a.log"],
            &["a.log", "data/a.csv", "data/raw/a.bin", "data/raw/b.csv", "data/keep.log"],
        );
    }

    #[test]
    fn rules_from_above_the_source_apply_unless_they_ignore_the_source_itself() {
        let below = |text: &str| {
            let files = vec![IgnoreFile::at(".gitignore".to_owned(), text.to_owned())];
            let ignores = IgnoreRules::above("a/b/", files).unwrap();
            Selection::with_ignores(&Filter::default(), ignores).unwrap()
        };
        check(&below("/top\n/a/b/data/\n*.log"), &["top", "x/data/y"], &["data/y", "x/y.log"]);
        check(&below("*.log\n*\n/a/"), &["y", "x/y"], &["y.log"]);
        check(&below("*\n!*/\n!*.py"), &["x/y.py"], &["x/y"]);
    }

    #[test]
    fn ignore_files_are_read_as_git_reads_them() {
        let top = "\u{feff}*.log\r\n# note\n/top\nbuild/\ndata/*\n!data/keep\n\\#x\n";
        let files = [(".gitignore", top), ("s+b/.gitignore", "!b.log\nonly")];
        let files = files.map(|(path, text)| (path.to_owned(), text.to_owned()));
        check(
            &Selection::new(&Filter::default(), files.into()).unwrap(),
            &["x/top", "build", "data/keep", "s+b/x/b.log", "only", "# note"],
            &["a.log", "top/a", "x/build/a", "data/a", "data/x/keep", "s+b/x/only", "#x", "b.log"],
        );
    }
}
