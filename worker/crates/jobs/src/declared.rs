//! Chooses the files that declare a project's dependencies. uv does the actual reading of them.

use std::path::Path;

use base::{Error, Result};
use model::job::{Declaration, DeclarationKind};
use toml_edit::{DocumentMut, Item};

use crate::command;

const PYPROJECT: &str = "pyproject.toml";
const REQUIREMENTS: &str = "requirements.txt";
const UV_LOCK: &str = "uv.lock";
const PYLOCK: &str = "pylock.toml";
const POETRY_LOCK: &str = "poetry.lock";
const SETUP: &str = "setup.py";

/// Finds the dependency files in `source` that apply to the command `argv`, if there are any.
pub fn find(source: &Path, argv: &[String]) -> Result<Option<Declaration>> {
    if let Some(script) = command::script(argv)
        && let Some(declaration) = of_script(source, script.trim_start_matches("./"))?
    {
        return Ok(Some(declaration));
    }
    let has = |name: &str| source.join(name).is_file();
    let pyproject = parse(PYPROJECT, &read(source, PYPROJECT))?;
    let get = |path: &[&str]| lookup(pyproject.as_item(), path);
    let has_project = get(&["project"]).is_some();
    let has_builder = get(&["build-system"]).is_some();
    let has_setup = read(source, SETUP).contains("setuptools")
        || (has_builder && has("setup.cfg") && read(source, "setup.cfg").contains("[metadata]"));
    let says_package = get(&["tool", "uv", "package"])
        .or(get(&["tool", "poetry", "package-mode"]))
        .and_then(Item::as_bool);
    let has_poetry_list = get(&["tool", "poetry", "dependencies"]).is_some();
    let is_poetry_package =
        has_builder && get(&["tool", "poetry", "name"]).is_some() && says_package != Some(false);
    // A project with no `[build-system]` is usually loose scripts, on which setuptools would fail.
    let is_package = match says_package {
        Some(is_package) => is_package,
        None if has_project => has_builder || has_setup || source.join("src").is_dir(),
        None => is_poetry_package || has_setup,
    };
    let mut declaration = Declaration {
        is_package,
        requires_python: text(get(&["project", "requires-python"])),
        options: command::uv_selection(argv),
        ..Declaration::default()
    };
    let mut files = Vec::new();
    if has(UV_LOCK) && has(PYPROJECT) {
        declaration.kind = DeclarationKind::UvLock;
        files.push(UV_LOCK);
    } else if has(PYLOCK) {
        declaration.kind = DeclarationKind::Pylock;
        files.push(PYLOCK);
        if declaration.requires_python.is_none() {
            let lock = parse(PYLOCK, &read(source, PYLOCK))?;
            declaration.requires_python = text(lock.get("requires-python"));
        }
    } else if has_project || is_poetry_package || has_poetry_list {
        files.push(PYPROJECT);
        declaration.options = for_uv_pip(&declaration.options, get(&["dependency-groups"]));
        let backend = text(get(&["build-system", "build-backend"])).unwrap_or_default();
        let uses_poetry = get(&["tool", "poetry"]).is_some() || backend.starts_with("poetry.");
        let listed = get(&["project", "dependencies"]).and_then(Item::as_array);
        let lists_none = !has_poetry_list && listed.is_none_or(|list| list.is_empty());
        if has(REQUIREMENTS) && has_project && lists_none {
            files.push(REQUIREMENTS);
        } else if uses_poetry && has(POETRY_LOCK) && declaration.options.is_empty() {
            files.push(POETRY_LOCK);
        }
    } else if has(REQUIREMENTS) {
        files.push(REQUIREMENTS);
        // Install the project itself only if it has a `src` layout. A flat layout can be imported
        // as it is, and building it may need a compiler.
        declaration.is_package &= source.join("src").is_dir();
        declaration.options.clear();
    } else if has_setup {
        files.push(if has(SETUP) { SETUP } else { "setup.cfg" });
        declaration.options = for_uv_pip(&declaration.options, get(&["dependency-groups"]));
    } else {
        return Ok(None);
    }
    declaration.files = files.into_iter().map(str::to_owned).collect();
    Ok(Some(declaration))
}

/// Translates options of `uv run` for `uv pip install`, which installs a project that has no lock.
/// It can only add extras and groups. `groups` is the project's table of dependency groups.
fn for_uv_pip(options: &[String], groups: Option<&Item>) -> Vec<String> {
    let mut translated = Vec::new();
    for option in options {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        match name {
            "--extra" | "--all-extras" | "--group" => translated.push(option.clone()),
            "--only-group" => translated.push(format!("--group={value}")),
            "--all-groups" => {
                for (group, _) in
                    groups.and_then(Item::as_table_like).iter().flat_map(|it| it.iter())
                {
                    if !options.contains(&format!("--no-group={group}")) {
                        translated.push(format!("--group={group}"));
                    }
                }
            }
            _ => {}
        }
    }
    translated
}

/// Where `tool.uv.sources` takes a dependency from, if that depends on what is sent with the job.
pub enum Place {
    /// A path relative to the source.
    Path(String),
    /// A workspace whose root is above the source.
    OuterWorkspace,
}

/// The dependencies that the install is certain to look for on the disk, by name.
pub fn local_dependencies(source: &Path, declared: &Declaration) -> Result<Vec<(String, Place)>> {
    if !declared.files.first().is_some_and(|file| file == PYPROJECT || file == UV_LOCK) {
        return Ok(Vec::new());
    }
    let pyproject = parse(PYPROJECT, &read(source, PYPROJECT))?;
    let get = |path: &[&str]| lookup(pyproject.as_item(), path);
    let (Some(sources), Some(listed)) = (
        get(&["tool", "uv", "sources"]).and_then(Item::as_table_like),
        get(&["project", "dependencies"]).and_then(Item::as_array),
    ) else {
        return Ok(Vec::new());
    };
    if get(&["tool", "uv", "no-sources"]).and_then(Item::as_bool) == Some(true) {
        return Ok(Vec::new());
    }
    // A requirement or a source with a condition may not apply on the runtime.
    let certain = listed.iter().filter_map(|it| it.as_str()).filter(|it| !it.contains(';'));
    let needed: Vec<String> = certain.map(package_name).collect();
    let mut found = Vec::new();
    for (name, entry) in sources.iter() {
        let has_condition = ["marker", "extra", "group"].iter().any(|key| entry.get(key).is_some());
        if has_condition || !needed.contains(&package_name(name)) {
            continue;
        }
        let is_member = entry.get("workspace").and_then(Item::as_bool) == Some(true);
        if let Some(path) = text(entry.get("path")).filter(|path| !path.starts_with('/')) {
            found.push((name.to_owned(), Place::Path(path)));
        } else if is_member && get(&["tool", "uv", "workspace"]).is_none() {
            found.push((name.to_owned(), Place::OuterWorkspace));
        }
    }
    Ok(found)
}

/// The normalised name of the package that a requirement begins with.
fn package_name(requirement: &str) -> String {
    let is_in_name = |it: &char| it.is_ascii_alphanumeric() || "-_.".contains(*it);
    let name: String = requirement.trim().chars().take_while(is_in_name).collect();
    name.to_lowercase().replace(['_', '.'], "-")
}

/// A script's PEP 723 block. As with `uv run`, it outranks the project around the script.
fn of_script(source: &Path, script: &str) -> Result<Option<Declaration>> {
    let code = read(source, script);
    let mut lines = code.lines().skip_while(|line| *line != "# /// script");
    if lines.next().is_none() {
        return Ok(None);
    }
    let comment: Vec<&str> = lines.map_while(|line| line.strip_prefix('#')).collect();
    let Some(end) = comment.iter().rposition(|line| *line == " ///") else { return Ok(None) };
    let block = parse(&format!("the PEP 723 block of {script}"), &comment[..end].join("\n"))?;
    let mut declaration = Declaration {
        files: vec![script.to_owned()],
        script: Some(script.to_owned()),
        requires_python: text(block.get("requires-python")),
        ..Declaration::default()
    };
    let lock = format!("{script}.lock");
    if source.join(&lock).is_file() {
        declaration.kind = DeclarationKind::ScriptLock;
        declaration.files.push(lock);
    }
    Ok(Some(declaration))
}

/// Reads a source file. Returns "" if it is missing, is not text or lies outside `source`.
fn read(source: &Path, name: &str) -> String {
    if name.split('/').any(|part| part == "..") {
        return String::new();
    }
    let content = std::fs::read_to_string(source.join(name)).unwrap_or_default();
    // Editors on Windows may begin a file with a byte order mark.
    content.trim_start_matches('\u{feff}').to_owned()
}

fn parse(name: &str, toml: &str) -> Result<DocumentMut> {
    toml.parse().map_err(|cause: toml_edit::TomlError| {
        Error::invalid(format!("{name} is not valid TOML: {}", cause.message().trim()))
            .with_hint("Correct it, or set `install` to `none`.")
    })
}

fn lookup<'a>(top: &'a Item, path: &[&str]) -> Option<&'a Item> {
    path.iter().try_fold(top, |item, key| item.get(key))
}

fn text(item: Option<&Item>) -> Option<String> {
    item?.as_str().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROJECT: &str = "[project]\nname = 'a'\ndependencies = ['b']\n";
    const BLOCK: &str = "# /// script\n# requires-python = '>=3.9'\n#\n# ///\n";

    /// The files that are used, and whether the project itself is installed.
    fn chosen(files: &[(&str, &str)]) -> Option<(String, bool)> {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            base::files::write_private(&folder.path().join(name), content.as_bytes()).unwrap();
        }
        let argv = ["python", "./a.py"].map(str::to_owned);
        find(folder.path(), &argv).unwrap().map(|it| (it.files.join(" "), it.is_package))
    }

    #[test]
    fn the_most_exact_declaration_is_chosen() {
        let (project, list) = ((PYPROJECT, PROJECT), (REQUIREMENTS, ""));
        let (settings, setup) = ((PYPROJECT, "[tool.ruff]"), (SETUP, "import setuptools"));
        let poetry = "[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\nb = '*'";
        let (poetry_2, marked) = (format!("[project]\n{poetry}"), format!("\u{feff}{BLOCK}"));
        assert_eq!(chosen(&[settings]), None);
        assert_eq!(chosen(&[(SETUP, "def set_up_the_data(): ...")]), None);
        for (files, used, is_package) in [
            (&[settings, list][..], REQUIREMENTS, false),
            (&[project, list], PYPROJECT, false),
            (&[project, ("src/a/__init__.py", "")], PYPROJECT, true),
            (&[(PYPROJECT, "[project]"), list], "pyproject.toml requirements.txt", false),
            (&[project, (PYLOCK, ""), (UV_LOCK, "")], UV_LOCK, false),
            (&[project, (PYLOCK, "")], PYLOCK, false),
            (&[setup], SETUP, true),
            (&[setup, list], REQUIREMENTS, false),
            (&[project, (UV_LOCK, ""), ("a.py", BLOCK)], "a.py", false),
            (&[("a.py", BLOCK), ("a.py.lock", "")], "a.py a.py.lock", false),
            (&[("a.py", marked.as_str())], "a.py", false),
            (&[(PYPROJECT, poetry)], PYPROJECT, false),
            (&[(PYPROJECT, poetry_2.as_str()), list], PYPROJECT, false),
            (&[(PYPROJECT, poetry), (POETRY_LOCK, "")], "pyproject.toml poetry.lock", false),
        ] {
            assert_eq!(chosen(files), Some((used.to_owned(), is_package)), "{files:?}");
        }
    }

    #[test]
    fn without_a_lock_only_extras_and_groups_are_chosen() {
        let groups = parse(PYPROJECT, "a = []\nb = []").unwrap();
        let options =
            ["--package=p", "--extra=e", "--only-group=c", "--all-groups", "--no-group=b"];
        let translated = for_uv_pip(&options.map(str::to_owned), Some(groups.as_item()));
        assert_eq!(translated, ["--extra=e", "--group=c", "--group=a"]);
    }
}
