//! The generated part of four pages. `scripts/reference` writes it; otherwise it is compared.

// This table depends on nothing, and the crate that holds it on an HTTP stack.
#[path = "../../../worker/crates/base/src/code.rs"]
mod code;

use std::sync::LazyLock;
use std::{env, fs};

use colab_mcp_tests::{Value, World, checkout};
use serde::Deserialize;

const MARKER: &str = "<!-- The rest is generated from the code by scripts/reference. -->\n";
/// The topics that the page of settings begins with, in this order. Any other follows.
const FIRST_TOPICS: [&str; 6] =
    ["The server", "Colab", "Keeping runtimes", "Files and output", "Other providers", "Slurm"];

/// Every setting of the real program. Several topics may have the same title.
pub static TOPICS: LazyLock<Vec<Topic>> = LazyLock::new(|| {
    serde_json::from_value(World::signed_out().cli(&["list-settings"]).success().json()).unwrap()
});

#[derive(Deserialize)]
pub struct Topic {
    title: String,
    pub settings: Vec<Setting>,
}

#[derive(Deserialize)]
pub struct Setting {
    pub name: String,
    default: String,
    meaning: String,
}

#[test]
fn the_tools_page_is_current() {
    let mut text = String::new();
    for tool in World::signed_out().client().tools() {
        let hint = |name: &str| tool["annotations"][name] == true;
        let effect = match (hint("readOnlyHint"), hint("destructiveHint")) {
            (true, _) => " *Read-only.*",
            (_, true) => " *Destructive.*",
            _ => "",
        };
        let (name, description) = (tool["name"].as_str().unwrap(), prose(&tool["description"]));
        text += &format!("\n## {name}\n\n{description}{effect}\n");
        let rows = arguments(&tool["inputSchema"], "");
        if !rows.is_empty() {
            text += &format!("\n| Argument | Type | Meaning |\n|---|---|---|\n{rows}");
        }
    }
    compare("tools.md", &text);
}

#[test]
fn the_commands_page_is_current() {
    compare("commands.md", &help(&World::signed_out(), &[]));
}

#[test]
fn the_settings_page_is_current() {
    let mut text = String::new();
    let mut topics: Vec<&Topic> = TOPICS.iter().collect();
    topics.sort_by_key(|topic| {
        let place = FIRST_TOPICS.iter().position(|title| *title == topic.title);
        (place.unwrap_or(usize::MAX), topic.title.clone())
    });
    for parts in topics.chunk_by(|one, next| one.title == next.title) {
        let topic = &parts[0].title;
        text += &format!("\n## {topic}\n\n| Variable | Default | Meaning |\n|---|---|---|\n");
        for Setting { name, default, meaning } in parts.iter().flat_map(|part| &part.settings) {
            let default = if default.is_empty() { String::new() } else { format!("`{default}` ") };
            text += &format!("| `COLAB_MCP_{name}` | {default}| {meaning} |\n");
        }
    }
    compare("settings.md", &text);
}

#[test]
fn the_errors_page_is_current() {
    let mut text = String::new();
    for (topic, codes) in code::Code::TOPICS {
        text += &format!("\n### {topic}\n\n| Code | What to do |\n|---|---|\n");
        for code in *codes {
            text += &format!("| `{code}` | {} |\n", prose(&code.hint().into()));
        }
    }
    compare("errors.md", &text);
}

/// A row for each property of an object, and below it those of what it holds.
fn arguments(schema: &Value, prefix: &str) -> String {
    let mut rows = String::new();
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|it| it.contains(&(**name).into()));
        let mark = if is_required { " (required)" } else { "" };
        let meaning = prose(&inner["description"]);
        rows += &format!("| `{prefix}{name}`{mark} | {} | {meaning} |\n", kind(inner));
        rows += &arguments(inner, &format!("{prefix}{name}."));
        rows += &arguments(&inner["items"], &format!("{prefix}{name}[]."));
    }
    rows
}

fn kind(schema: &Value) -> String {
    match (schema["enum"].as_array(), schema.get("items")) {
        (Some(choices), _) => {
            let words = choices.iter().map(|choice| format!("`{}`", choice.as_str().unwrap()));
            words.collect::<Vec<_>>().join(", ")
        }
        (_, Some(items)) => format!("list of {}", kind(items)),
        _ => schema["type"].as_str().unwrap().to_owned(),
    }
}

/// Text that was written for a model, as Markdown that shows the same in a table.
fn prose(text: &Value) -> String {
    let parts = text.as_str().unwrap_or_default().split('`').zip([false, true].into_iter().cycle());
    let escaped = parts.map(|(part, is_code)| match is_code {
        true => part.to_owned(),
        false => part.replace('*', r"\*").replace('<', r"\<").replace('~', r"\~"),
    });
    escaped.collect::<Vec<_>>().join("`").replace('|', r"\|")
}

/// A command's help, then that of each subcommand.
fn help(world: &World, path: &[&str]) -> String {
    let printed = world.cli(&[path, &["--help"]].concat()).success().stdout;
    let lines: Vec<&str> = printed.lines().map(str::trim_end).collect();
    let title = [&["colab-mcp"], path].concat().join(" ");
    let mut text = format!("\n## {title}\n\n```text\n{}\n```\n", lines.join("\n"));
    let listed = lines.iter().skip_while(|line| **line != "Commands:").skip(1);
    for name in listed.map_while(|line| line.split_whitespace().next()).filter(|it| *it != "help") {
        text += &help(world, &[path, &[name]].concat());
    }
    text
}

fn compare(page: &str, generated: &str) {
    let path = checkout().join("docs").join(page);
    let text = fs::read_to_string(&path).unwrap();
    let (written, stored) = text.split_once(MARKER).expect("the page has lost its marker");
    if env::var_os("COLAB_MCP_TEST_REGENERATE").is_some() {
        return fs::write(path, [written, MARKER, generated].concat()).unwrap();
    }
    let first = stored.lines().zip(generated.lines()).find(|(stored, fresh)| stored != fresh);
    assert!(
        stored == generated,
        "run scripts/reference: docs/{page} is stale, first at {first:#?}"
    );
}
