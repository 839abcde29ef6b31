//! Command lines, against the real parser.

use std::sync::LazyLock;

use colab_mcp_tests::World;
use regex::Regex;

use super::calls::Schemas;
use super::page::Page;

/// The arguments of `colab-mcp`, where that is the command: first, after variables or an operator,
/// or behind a `--` or `cargo run`.
static LINE: LazyLock<Regex> = LazyLock::new(|| {
    let direct = r#"(?:^|[|&;(] ?|-- )(?:\w+=\S* +)*(?:\S*/)?colab-mcp"?"#;
    Regex::new(&format!(r"(?m)(?:{direct}|--bin colab-mcp --) +([-a-z].*)")).unwrap()
});

pub struct Cli(World);

impl Cli {
    pub fn new() -> Self {
        let world = World::signed_out();
        // A line whose last arguments are a program's passes `--help` on. It then ends at this.
        world.set("COLAB_MCP_WAIT_SECONDS", "never");
        Self(world)
    }

    pub fn faults(&self, page: &Page, schemas: &Schemas) -> Vec<String> {
        let mut lines = Vec::new();
        for code in page.code().map(|code| code.replace("\\\n", " ")) {
            lines.extend(LINE.captures_iter(&code).map(|found| found[1].to_owned()));
        }
        lines.sort();
        lines.dedup();
        let fault =
            |line: &String| Some(format!("`colab-mcp {line}`: {}", self.fault(line, schemas)?));
        lines.iter().filter_map(fault).collect()
    }

    fn fault(&self, line: &str, schemas: &Schemas) -> Option<String> {
        let Some(words) = shlex::split(line) else { return Some("a quote is left open".into()) };
        let mut words: Vec<&str> = words.iter().map_while(|word| argument(word)).collect();
        if let ["call", tool, arguments] = words[..]
            && arguments.starts_with('{')
        {
            let tool = format!("colab_{}", tool.trim_start_matches("colab_"));
            return schemas.fault(&tool, arguments);
        }
        // All before it is parsed, and nothing is done.
        words.push("--help");
        let finished = self.0.cli(&words);
        let problem = finished.stderr.lines().next().unwrap_or_default();
        let value =
            problem.strip_prefix("error: invalid value '").and_then(|it| it.split_once('\''));
        let is_placeholder = value.is_some_and(|(value, _)| is_placeholder(value));
        (finished.status.code() == Some(2) && !is_placeholder).then(|| problem.to_owned())
    }
}

/// A word without a synopsis's marks. `None` if the shell takes over at it.
fn argument(word: &str) -> Option<&str> {
    let is_shells = word.starts_with(['|', '&', ';', '<', '>']) || word.starts_with("2>");
    let bare = word.trim_start_matches('[').trim_end_matches("...").trim_end_matches([']', ')']);
    (!is_shells).then(|| bare.trim_end_matches("..."))
}

fn is_placeholder(word: &str) -> bool {
    word.chars().all(|it| it.is_ascii_uppercase() || it == '_')
}
