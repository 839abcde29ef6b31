//! `doctor`: its fields, and a remedy for each problem.

use super::*;

/// Asserts exactly these problems: each a level, a part of its text and a part of its remedy.
#[track_caller]
fn assert_problems(report: &Value, expected: &[[&str; 3]]) {
    let found = report["problems"].as_array().unwrap();
    assert_eq!(found.len(), expected.len(), "{report:#}");
    for parts in expected {
        let is_it = |it: &Value| {
            ["level", "problem", "remedy"]
                .iter()
                .zip(parts)
                .all(|(key, part)| text(&it[key]).contains(part))
        };
        assert!(found.iter().any(is_it), "expected {parts:?} in {report:#}");
    }
}

#[test]
fn doctor_reports_a_sound_set_up_and_asks_colab_only_when_live() {
    let world = with_empty_path(World::colab());
    let codex = on_path(&world, "codex", "");
    world.cli(&["install", "codex"]).success();
    let example = fs::read(checkout().join("docs/examples/mcp-client.json")).unwrap();
    in_home(&world, DESKTOP, example);
    std::os::unix::fs::symlink(&binaries().supervisor, world.root().join("bin/colab-mcp")).unwrap();
    let wanted = json!({
        "oauth_token_present": true,
        "notify_url_present": false,
        "codex": codex,
        "claude": null,
        "grok": null,
        "server_command": [binaries().supervisor, "serve"],
        "colab_mcp_version": env!("CARGO_PKG_VERSION"),
        "operating_system": run(&world, "/usr/bin/uname", &[]).success().stdout.trim(),
        "registered": {"codex": ["colab"], "claude-desktop": ["colab"]},
        "problems": [],
    });
    assert_eq!(world.cli(&["doctor"]).success().json(), wanted);
    assert!(world.standin().requests().is_empty() && !world.state_dir().exists());

    let vm = world.standin().open_in_browser(ACCOUNT, "T4");
    let live = world.cli(&["doctor", "--live"]).success();
    assert_has(&live.json(), json!({"colab_api_reachable": true, "live_assignment_count": 1}));
    assert!(!live.stdout.contains(&vm.endpoint));

    world.standin().revoke(ACCOUNT);
    let report = world.cli(&["doctor", "--live"]).failure().json();
    assert_eq!(report["colab_api_reachable"], false);
    assert!(text(&report["colab_api_error"]).starts_with("sign_in_revoked: "), "{report}");
    assert_problems(&report, &[["error", "", "colab-mcp auth"]]);
}

#[test]
fn doctor_asks_colab_with_the_sign_in_of_the_registered_server() {
    let world = with_empty_path(World::colab());
    let stored = format!("COLAB_MCP_CREDENTIALS={}", world.sign_in(ACCOUNT).display());
    world.unset("COLAB_MCP_CREDENTIALS");
    world.cli(&["install", "claude-desktop", "--env", &stored]).success();
    world.standin().open_in_browser(ACCOUNT, "T4");
    let report = world.cli(&["doctor", "--live"]).success().json();
    assert_has(&report, json!({"colab_api_reachable": true, "live_assignment_count": 1}));
}

#[test]
fn doctor_names_what_stops_the_server() {
    let world = with_empty_path(World::signed_out());
    let unregistered = ["warning", "no client", "colab-mcp install json"];
    let finished = world.cli(&["doctor", "--live"]);
    assert_eq!(
        (finished.status.code(), &finished.json()["oauth_token_present"]),
        (Some(1), &json!(false))
    );
    assert_problems(
        &finished.json(),
        &[
            ["error", "not signed in", "colab-mcp auth"],
            ["error", "needs an OAuth client", "google-colab-cli"],
            unregistered,
        ],
    );

    // What counts is the server that a client would start.
    world.cli(&["install", "claude-desktop", "--env", "COLAB_MCP_PROVIDERS=jupyter"]).success();
    assert_problems(&world.cli(&["doctor"]).success().json(), &[]);
    fs::remove_file(world.home().join(DESKTOP)).unwrap();

    world.set("COLAB_MCP_PROVIDERS", "local,slurm").set("COLAB_MCP_SECRETS", "MINE");
    world.set("COLAB_MCP_KEEP_ALIVE", "ping").write(world.state_dir().join("store.sqlite3"), "?");
    assert_problems(
        &world.cli(&["doctor"]).failure().json(),
        &[
            ["error", "store.sqlite3", "Restore the file"],
            ["error", "local provider cannot find uv", "COLAB_MCP_PYTHON"],
            ["error", "slurm provider cannot find sbatch", "COLAB_MCP_SLURM_HOST"],
            ["warning", "COLAB_MCP_KEEP_ALIVE is set", "docs/settings.md"],
            ["warning", "MINE is listed", "Export it"],
            unregistered,
        ],
    );

    world.unset("COLAB_MCP_KEEP_ALIVE").unset("COLAB_MCP_SECRETS");
    world.set("COLAB_MCP_PROVIDERS", "jupyter").set("COLAB_MCP_STATE_DIR", world.write("file", ""));
    let report = world.cli(&["doctor"]).failure().json();
    assert_problems(&report, &[["error", "cannot write in", "COLAB_MCP_STATE_DIR"], unregistered]);
    let report = world.set("COLAB_MCP_DETACH", "maybe").cli(&["doctor"]).failure().json();
    assert_problems(&report, &[["error", "DETACH is `maybe`", "Correct"], unregistered]);
}

#[test]
fn doctor_names_what_is_wrong_in_a_clients_file_and_its_remedy_works() {
    let world = with_empty_path(World::local());
    on_path(&world, "uv", "");
    in_home(
        &world,
        CODEX,
        "[mcp_servers.old]\ncommand = 'uv'\nargs = ['run', 'colab-mcp', 'serve']",
    );
    in_home(&world, GROK, "[mcp_servers.a]\ncommand = '/gone/colab-mcp'\nenabled = false");
    in_home(&world, CLAUDE, "{");
    let env = json!({"COLAB_MCP_DETACH": "maybe", "COLAB_MCP_GPU": "T4"});
    let servers =
        json!({"b": {"command": binaries().supervisor, "env": env}, "z": {"command": "z"}});
    in_home(&world, DESKTOP, json!({"mcpServers": servers}).to_string());
    let report = world.cli(&["doctor"]).failure().json();
    assert_problems(
        &report,
        &[
            ["warning", "`old` in Codex starts uv, not this", "install codex --name old --force"],
            [
                "warning",
                "PYTHON, COLAB_MCP_COLAB_URL, HTTPS_PROXY",
                "install codex --name old --force",
            ],
            ["warning", "/gone/colab-mcp, which cannot be run", "install grok --name a --force"],
            ["warning", "`enabled = false`", GROK],
            ["warning", ".claude.json: line 1", "Repair the file"],
            ["warning", "lacks the argument `serve`", "install claude-desktop --name b --force"],
            ["warning", "COLAB_MCP_GPU, which is no setting", DESKTOP],
            ["error", "COLAB_MCP_DETACH is `maybe`", DESKTOP],
        ],
    );

    for problem in report["problems"].as_array().unwrap() {
        if let Some(line) = text(&problem["remedy"]).strip_prefix("Run `colab-mcp ") {
            world.cli(&line.trim_end_matches("`.").split(' ').collect::<Vec<_>>()).success();
        }
    }
    let by_hand = ["line 1", "COLAB_MCP_GPU", "COLAB_MCP_DETACH"].map(|it| ["", it, ""]);
    assert_problems(&world.cli(&["doctor"]).failure().json(), &by_hand);
}
