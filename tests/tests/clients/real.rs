//! The real clients that `scripts/setup-clients` installs, with no account.

use super::claude::Claude;
use super::codex::Codex;
use super::*;

/// A client that has started the server registered as `colab`.
pub trait Driver {
    fn tools(&mut self) -> Vec<String>;
    /// The tool's result, which must be a success.
    fn call(&mut self, tool: &str, arguments: Value) -> Value;
    fn close(self);
}

/// The world's own tripwire, which answers nothing.
pub fn dead_end(world: &World) -> String {
    variable(world, "HTTP_PROXY")
}

fn variable(world: &World, name: &str) -> String {
    let command = world.command("true");
    let (_, value) = command.get_envs().find(|(key, _)| *key == name).unwrap();
    value.unwrap().to_str().unwrap().to_owned()
}

/// The `local` provider, with the clients on `PATH`. `None` means that the test is skipped.
fn world() -> Option<World> {
    let clients = checkout().join("target/clients");
    if !clients.join(".complete").exists() {
        skip("`scripts/setup-clients` has not installed the clients");
        return None;
    }
    let world = World::local();
    world.set("PATH", format!("{}:{}", clients.join("bin").display(), variable(&world, "PATH")));
    world.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    world.set("MCP_TIMEOUT", "120000").set("MCP_CONNECT_TIMEOUT_MS", "120000");
    world.set("MCP_INSPECTOR_SECRET_STORE", "memory");
    Some(world)
}

/// Registers a copy of the server that notes all that its client sends.
fn install(world: &World, client: &str, options: &[&str]) -> Finished {
    let supervisor = place_binaries(&world.root().join("a folder"));
    // So that the world can end these processes, whatever the client drops.
    let owner = format!("COLAB_TEST_OWNER={}", world.root().display());
    let arguments = [&["install", client, "--env", &owner], options].concat();
    let finished = run(world, &supervisor, &arguments).success();
    fs::rename(&supervisor, supervisor.with_extension("real")).unwrap();
    script(world, supervisor, r#"tee -a "$HOME/sent" | "$0.real" "$@""#);
    finished
}

/// Asserts that the calls since the last look were all made in this era.
#[track_caller]
fn assert_spoke(world: &World, era: Era) {
    let sent = read(world, "sent");
    let calls: Vec<&str> = sent.lines().filter(|line| line.contains("\"tools/call\"")).collect();
    let is_modern = |call: &&str| call.contains(Era::Discover.version());
    assert!(
        !calls.is_empty() && calls.iter().all(|it| is_modern(it) == (era == Era::Discover)),
        "{sent}"
    );
    in_home(world, "sent", "");
}

#[track_caller]
fn assert_every_tool(world: &World, mut listed: Vec<String>) {
    let mut ours: Vec<String> = world.client().tools().iter().map(|it| text(&it["name"])).collect();
    ours.sort();
    listed.sort();
    assert_eq!(listed, ours);
}

/// The provider, its Python and the secret all reach the server only through the environment.
fn lists_runs_reloads_and_runs_again<D: Driver>(world: &World, start: fn(&World, Era) -> D) {
    for (round, era) in Era::BOTH.into_iter().enumerate() {
        let mut client = start(world, era);
        assert_every_tool(world, client.tools());
        if round == 0 {
            client.call("colab_start", json!({"session": "s", "timeout": 100}));
        }
        let code = "import os; x = globals().get('x', 0) + len(os.environ['MINE'])";
        client.call("colab_execute", json!({"code": code, "secrets": ["MINE"], "timeout": 100}));

        let before = client.call("colab_connector", json!({"action": "status"}));
        let after = client.call("colab_connector", json!({"action": "reload", "timeout": 100}));
        assert_eq!((&before["generation"], &after["generation"]), (&json!(1), &json!(2)));
        assert_ne!(before["worker_pid"], after["worker_pid"]);

        let cell = client.call("colab_execute", json!({"code": "print(x)", "timeout": 100}));
        assert_eq!(printed(&cell), ["7\n", "14\n"][round]);
        client.close();
        assert_spoke(world, era);
    }
}

#[test]
fn codex_lists_runs_reloads_and_runs_again_in_both_eras() {
    let Some(world) = world() else { return };
    Codex::configure(&world);
    install(world.set("MINE", "hunter2"), "codex", &["--env", "COLAB_MCP_SECRETS=MINE"]);
    lists_runs_reloads_and_runs_again(&world, Codex::start);
}

#[test]
fn claude_code_lists_runs_reloads_and_runs_again_in_both_eras() {
    let Some(world) = world() else { return };
    install(world.set("MINE", "hunter2"), "claude", &["--env", "COLAB_MCP_SECRETS=MINE"]);
    lists_runs_reloads_and_runs_again(&world, Claude::start);
}

#[test]
fn a_task_wakes_claude_code_with_the_result_of_its_run() {
    let Some(world) = world() else { return };
    install(&world, "claude", &[]);
    let session = Session::start(world.clone());
    let mut claude = Claude::start_in_terminal(&world);
    let code = format!("{AT_GATE}print('the answer is', 6 * 7)");
    let told = claude.use_tool("colab_execute", json!({"code": code, "timeout": 0.1}));
    let run = text(&session.client.call("colab_run_status", json!({}))["runs"][0]["run_id"]);
    assert_says(&told.to_string(), &["background", &run]);
    claude.end_turn();
    eventually("it polls the task", || read(&world, "sent").contains("\"tasks/get\""));

    session.open_gate();
    assert_says(&claude.woken(), &[&run, "succeeded", "the answer is 42"]);
}

/// Its command line makes one request for each connection, so nothing can follow the reload.
#[test]
fn the_inspector_finds_every_schema_portable_and_reloads_in_both_eras() {
    let Some(world) = world() else { return };
    world.write("servers.json", install(&world, "json", &[]).stdout);
    for (era, name) in [(Era::Initialize, "legacy"), (Era::Discover, "modern")] {
        let inspect = |request: &[&str]| {
            let server = ["--cli", "--config", "servers.json", "--server", "colab"];
            let arguments = [&server[..], &["--protocol-era", name, "--method"], request].concat();
            run(&world, "mcp-inspector", &arguments).success().json()
        };
        let listed = inspect(&["tools/list", "--strict"]);
        let names = listed["tools"].as_array().unwrap().iter().map(|tool| text(&tool["name"]));
        assert_every_tool(&world, names.collect());
        let reload =
            ["tools/call", "--tool-name", "colab_connector", "--tool-arg", "action=reload"];
        assert_eq!(inspect(&reload)["structuredContent"]["result"]["generation"], 2);
        assert_spoke(&world, era);
    }
}

#[test]
fn grok_starts_the_server_and_finds_every_tool() {
    let Some(world) = world() else { return };
    in_home(&world, GROK, "\u{feff}# Mine.\r\n");
    install(&world, "grok", &[]);
    let report = run(&world, "grok", &["mcp", "doctor", "colab", "--json"]).success();
    assert_eq!(report.json()["healthy_count"], 1, "{}", report.stdout);
    let count = world.client().tools().len();
    assert_says(&report.stdout, &[&format!("{count} tools discovered")]);
}

#[test]
fn codex_and_claude_code_both_install_the_plugin() {
    let Some(world) = world() else { return };
    std::os::unix::fs::symlink(&binaries().supervisor, world.root().join("bin/colab-mcp")).unwrap();
    let skills = checkout().join("docs/plugin/skills").read_dir().unwrap();
    let skills: Vec<String> =
        skills.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    assert!(!skills.is_empty());
    Codex::configure(&world);
    for (client, verb) in [("codex", "add"), ("claude", "install")] {
        run(&world, client, &["plugin", "marketplace", "add", checkout().to_str().unwrap()])
            .success();
        run(&world, client, &["plugin", verb, "colab-mcp@colab-mcp"]).success();
    }

    // A Codex session with plugins would fetch its maker's catalogue, so this only asks for the entry.
    let server = &run(&world, "codex", &["mcp", "list", "--json"]).success().json()[0];
    assert_has(server, json!({"name": "colab", "enabled": true, "tool_timeout_sec": 21600.0}));
    assert_has(&server["transport"], json!({"command": "colab-mcp", "args": ["serve"]}));
    assert!(server["transport"]["env_vars"].as_array().unwrap().contains(&json!("HTTPS_PROXY")));

    // Signed out it goes no further than to say what it has loaded.
    let said =
        run(&world, "claude", &["--print", "go", "--output-format", "stream-json", "--verbose"]);
    let loaded = said.stdout.lines().find(|line| line.contains(r#""subtype":"init""#));
    let loaded: Value = serde_json::from_str(loaded.unwrap()).unwrap();
    let tools = loaded["tools"].as_array().unwrap().iter().map(text);
    let ours = |name: String| Some(name.strip_prefix("mcp__plugin_colab-mcp_colab__")?.to_owned());
    assert_every_tool(&world, tools.filter_map(ours).collect());
    let installed = world.home().join(".codex/plugins/cache/colab-mcp/colab-mcp");
    let installed = installed.join(env!("CARGO_PKG_VERSION")).join("skills");
    for skill in skills {
        assert!(
            loaded["skills"].as_array().unwrap().contains(&json!(format!("colab-mcp:{skill}")))
        );
        assert!(installed.join(skill).join("SKILL.md").is_file());
    }
}
