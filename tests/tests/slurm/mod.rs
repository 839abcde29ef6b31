//! The `slurm` provider, on a real cluster for each test.

mod faults;
mod losses;
mod options;
mod queue;
mod ssh;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use colab_mcp_tests::folders::files_under;
use colab_mcp_tests::{Client, Value, World, eventually_some, json, text};

/// Starts a session on these options, and waits until it is ready.
#[track_caller]
fn start(client: &Client, session: &str, slurm: Value) -> Value {
    let started =
        client.call("colab_start", json!({"session": session, "slurm": slurm, "timeout": 600}));
    assert_eq!(started["status"], "ready", "{started}");
    started
}

/// Starts a session, and returns its step once that says this.
#[track_caller]
fn wait_for_step(client: &Client, session: &str, words: &str) -> String {
    eventually_some(&format!("`{session}` says `{words}`"), || {
        let reply = client.call("colab_start", json!({"session": session, "timeout": 0.5}));
        assert_eq!(reply["status"], "pending", "{reply}");
        Some(text(&reply["step"])).filter(|step| step.contains(words))
    })
}

/// What a shell command prints on the runtime.
#[track_caller]
fn shell(client: &Client, session: &str, script: &str) -> String {
    let asked = json!({"session": session, "argv": ["sh", "-c", script], "timeout": 600});
    let done = client.call("colab_run_command", asked);
    assert_eq!(done["exit_code"], 0, "{done}");
    text(&done["stdout"]).trim().to_owned()
}

fn job_of(session: &Value) -> String {
    text(&session["slurm"]["job_id"])
}

/// Looks for the one running job's token wherever another user, or a log, might have it.
fn assert_token_is_private(world: &World, client: &Client) {
    let holds = |path: &PathBuf, token: &str| {
        String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(token)
    };
    let files = files_under(world.root());
    let record = files.iter().find(|path| path.ends_with("server")).unwrap();
    let token = text(&text_as_json(record)["token"]);
    assert_eq!(token.len(), 64);

    let (cluster, job) = (world.cluster(), world.cluster().job());
    let script = cluster.run(&["scontrol", "write", "batch_script", &job, "-"]);
    assert!(script.contains("module load"), "{script}");
    let shown = cluster.run(&["scontrol", "--details", "show", "job", &job]);
    let commands: String = world.processes().into_iter().map(|it| it.command).collect();
    assert!(commands.contains("serve.py"), "{commands}");
    for said in [script, shown, commands, client.transcript(), client.log()] {
        assert!(!said.contains(&token), "{said}");
    }
    // That includes Slurm's own copies of the job's environment, and every log.
    for path in files.iter().filter(|path| holds(path, &token)) {
        let name = path.file_name().unwrap().to_string_lossy();
        assert!(path == record || name.starts_with("store.sqlite3"), "{}", path.display());
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
}

fn text_as_json(path: &Path) -> Value {
    fs::read_to_string(path).unwrap().parse().unwrap()
}
