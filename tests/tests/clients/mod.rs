//! `install`, `setup`, `doctor` and `completions`, and the real clients that they serve.

mod claude;
mod codex;
mod doctor;
mod install;
mod real;
mod setup;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use colab_mcp_tests::*;

const CODEX: &str = ".codex/config.toml";
const CLAUDE: &str = ".claude.json";
const DESKTOP: &str = match cfg!(target_os = "macos") {
    true => "Library/Application Support/Claude/claude_desktop_config.json",
    false => ".config/Claude/claude_desktop_config.json",
};
const GROK: &str = ".grok/config.toml";

fn in_home(world: &World, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
    world.write(world.home().join(path), content)
}

fn read(world: &World, path: &str) -> String {
    fs::read_to_string(world.home().join(path)).unwrap()
}

fn read_json(world: &World, path: &str) -> Value {
    serde_json::from_str(&read(world, path)).unwrap()
}

fn script(world: &World, path: PathBuf, lines: &str) -> PathBuf {
    let path = world.write(path, format!("#!/bin/sh\n{lines}\n"));
    fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path
}

fn on_path(world: &World, name: &str, lines: &str) -> PathBuf {
    script(world, world.root().join("bin").join(name), lines)
}

/// Keeps this machine's own clients and installers out of sight.
fn with_empty_path(world: World) -> World {
    world.set("PATH", world.root().join("bin"));
    world
}

/// Puts both binaries in `folder`, and returns the supervisor.
fn place_binaries(folder: &Path) -> PathBuf {
    fs::create_dir_all(folder).unwrap();
    for binary in [&binaries().supervisor, &binaries().worker] {
        fs::hard_link(binary, folder.join(binary.file_name().unwrap())).unwrap();
    }
    folder.join("colab-mcp")
}

fn run(world: &World, program: impl AsRef<Path>, arguments: &[&str]) -> Finished {
    let mut command = world.command(program.as_ref());
    command.args(arguments);
    Program::start(world, command).finish()
}

#[track_caller]
fn assert_says(said: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| said.contains(part)), "expected {parts:?} in: {said}");
}

#[test]
fn bash_completes_subcommands_clients_and_tools_and_nothing_hidden() {
    let world = World::signed_out();
    world.set("COLAB_MCP_WAIT_SECONDS", "no setting is read");
    world.write("completions", world.cli(&["completions", "bash"]).success().stdout);
    let complete = |words: &[&str]| {
        let code = r#". ./completions; COMP_WORDS=(colab-mcp "$@"); COMP_CWORD=$#
            function=$(complete -p colab-mcp | grep -o '_colab[^ ]*')
            $function colab-mcp "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"; echo "${COMPREPLY[*]}""#;
        run(&world, "bash", &[&["-c", code, "bash"], words].concat()).success().stdout
    };
    assert_eq!(complete(&["se"]), "serve setup\n");
    assert_eq!(complete(&["work"]), "\n");
    assert_eq!(complete(&["install", "cl"]), "claude claude-desktop\n");
    assert_eq!(complete(&["call", "notebook_e"]), "notebook_edit\n");
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        assert_says(
            &world.cli(&["completions", shell]).success().stdout,
            &["doctor", "no-browser"],
        );
    }
}
