//! The manual and the skills against the product: the reference is generated from it, and what the
//! other pages show must be something that it has.

mod calls;
mod commands;
mod links;
mod names;
mod page;
mod reference;

use std::path::Path;

use colab_mcp_tests::{Value, World, checkout};

use self::page::Page;

/// Every check, with what it checks against.
struct Checks {
    calls: calls::Schemas,
    commands: commands::Cli,
    names: names::Vocabulary,
}

impl Checks {
    fn new() -> Self {
        Self {
            calls: calls::Schemas::new(World::signed_out().client().tools()),
            commands: commands::Cli::new(),
            names: names::Vocabulary::read(),
        }
    }

    fn faults(&self, page: &Page) -> Vec<String> {
        let mut faults = links::faults(page);
        faults.extend(self.calls.faults(page));
        faults.extend(self.commands.faults(page, &self.calls));
        faults.extend(self.names.faults(page));
        faults
    }
}

#[test]
fn every_page_and_skill_shows_only_what_the_product_has() {
    let checks = Checks::new();
    let mut faults = Vec::new();
    for page in Page::all() {
        let path = page.path.strip_prefix(checkout()).unwrap().display();
        faults.extend(checks.faults(&page).iter().map(|fault| format!("{path}: {fault}")));
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn each_kind_of_wrong_example_is_found_and_its_correction_passes() {
    // A page, with `@` where it is right or wrong; then the two; then what is said of the wrong one.
    let cases = [
        (r#"`colab_@ {"code": "1"}`"#, "execute", "exec", "no tool is named `colab_exec`"),
        (r#"`colab_stop {"@": true}`"#, "force", "hard", "`hard` is not an argument"),
        (r#"`colab_execute {@}`"#, r#""code": "1""#, "", "`code` is required"),
        (r#"`colab_stop {"force": @}`"#, "true", "\"yes\"", "`force` must be of type boolean"),
        (r#"`colab_stop {"force": true@}`"#, "", ",", "not JSON"),
        (r#"`colab_kernel {"action": "@"}`"#, "list", "show", "`action` must be one of"),
        (r#"`colab_run_command {"argv": [@]}`"#, "\"ls\"", "1", "`argv[0]` must be of type"),
        (
            "```\ncolab_start {\"session\": \"a\",\n\"slurm\": {\"@\": 2}}\n```",
            "nodes",
            "n",
            "`slurm.n`",
        ),
        ("`colab_run_status run_ids=[\"a\"] @=50`", "timeout", "wait", "`wait` is not an argument"),
        ("`colab_stop` with `@=false`", "release", "free", "`free` is not an argument"),
        ("`colab-mcp @`", "status", "stats", "unrecognized subcommand"),
        ("`colab-mcp serve [--@]`", "watch", "follow", "unexpected argument"),
        (
            "```sh\nA=1 colab-mcp job submit \\\n  --@ . python a.py # b\n```",
            "source",
            "from",
            "--from",
        ),
        ("```sh\ncargo run --bin colab-mcp -- run a.py --@ CPU\n```", "gpu", "card", "--card"),
        ("```sh\ncolab-mcp call stop '{\"@\": true}'\n```", "force", "hard", "`hard` is not an"),
        ("Set `COLAB_MCP_@=1`.", "WAIT_SECONDS", "WAIT", "COLAB_MCP_WAIT is not a setting"),
        (
            "The error is `session_@`.",
            "exists",
            "is_taken",
            "`session_is_taken` is not in the code",
        ),
        ("See `work_@_...`.", "outlives", "outruns", "`work_outruns_...` is not in the code"),
        ("Run `scripts/@ --list`.", "bench", "benchmark", "scripts/benchmark does not exist"),
        ("[a](@.md)", "runs", "run", "run.md does not exist"),
        ("[a](runs.md#@)", "several-runs", "several", "no heading for #several"),
        ("# Colab's `rule`\n\n[a](#@)", "colabs-rule", "rule", "no heading for #rule"),
    ];
    let checks = Checks::new();
    let faults = |text: String| checks.faults(&Page::parse(checkout().join("docs/a.md"), text));
    for (page, right, wrong, fault) in cases {
        assert_eq!(faults(page.replace('@', right)), [""; 0], "{page}");
        let found = faults(page.replace('@', wrong));
        assert!(found.iter().any(|it| it.contains(fault)), "{page}: {found:?}");
    }
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = Page::read(checkout().join("README.md"));
    let linked: Vec<_> = readme.links.iter().map(|link| checkout().join(link)).collect();
    let mut pages: Vec<_> = Page::all().into_iter().map(|page| page.path).collect();
    pages.retain(|path| path.parent() == Some(&checkout().join("docs")));
    assert!(pages.len() > 20, "{pages:?}");
    pages.retain(|path| !linked.contains(path));
    assert!(pages.is_empty(), "{pages:?}");
}

#[test]
fn the_plugin_has_this_version_and_each_skill_its_folders_name() {
    let plugin = checkout().join("docs/plugin");
    let read = |path: &Path| std::fs::read_to_string(path).unwrap();
    for manifest in [".claude-plugin/plugin.json", ".codex-plugin/plugin.json"] {
        let fields: Value = read(&plugin.join(manifest)).parse().unwrap();
        assert_eq!(fields["version"], env!("CARGO_PKG_VERSION"), "{manifest}");
    }
    for folder in plugin.join("skills").read_dir().unwrap().map(Result::unwrap) {
        let name = folder.file_name().into_string().unwrap();
        let opening = format!("---\nname: {name}\ndescription: ");
        assert!(read(&folder.path().join("SKILL.md")).starts_with(&opening), "{name}");
        assert!(read(&folder.path().join("agents/openai.yaml")).contains(&format!("${name} ")));
    }
}
