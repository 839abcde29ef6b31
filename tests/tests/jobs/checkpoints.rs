//! A checkpoint is whole, or it replaces nothing.

use colab_mcp_tests::process::{SIGKILL, signal};
use colab_mcp_tests::{World, assert_has, json, printed};

use super::{Bench, assert_says};

#[test]
fn a_file_that_is_being_written_never_replaces_a_good_checkpoint() {
    let bench = Bench::new();
    let code = "
print('found', read('model.pt'))
if attempt == 1: write('model.pt', 'good'); gate('saved')
with open('model.pt', 'w') as file:
    file.write('ha'); file.flush(); gate(f'half-{attempt}'); os._exit(1)";
    let job = bench.submit(code, json!({"checkpoints": ["model.pt"], "artifacts": ["*.pt"]}));
    bench.arrives("model.pt", "good");
    bench.open("saved");
    bench.when(&job, "seen to be open", |it| {
        it["checkpoint_warning"].to_string().contains("open for writing")
    });
    bench.reclaim();

    // The second attempt dies in mid-write, and leaves the file closed.
    bench.open("half-2");
    let status = bench.finished(&job);
    assert_has(&status, json!({"status": "failed", "attempt": 2}));
    assert_eq!(
        bench.log(&job),
        "found None\n\n--- attempt 2, on CPU, after runtime_lost ---\nfound good\n"
    );
    assert_eq!(
        [bench.home("model.pt").unwrap(), bench.home("unverified/model.pt").unwrap()],
        ["good", "ha"]
    );
    assert_says(&status["warnings"], "unverified");
    assert_eq!(status["attempts"][0]["lost"], "runtime_lost");
    assert!(status["last_checkpoint_at"].is_string());
}

#[test]
fn a_set_is_restored_as_a_set_even_where_the_folder_outlives_the_runtime() {
    let bench = Bench::in_world(World::local());
    bench.world.write("project/ckpt/step-0/weights", "from the source");
    let code = "
import shutil
say = lambda word: write(os.environ['COLAB_MCP_CHECKPOINT_STATE'], word)
if attempt == 1:
    say('saving'); shutil.rmtree('ckpt/step-0')
    write('ckpt/step-1/weights', 'w1'); write('ckpt/step-1/optimiser', 'o1'); write('ckpt/index', '1')
    os.utime('ckpt/index', (5, 5))
    os.symlink(os.path.abspath('ckpt/step-1'), 'ckpt/latest'); say('saved'); gate('saved')
    say('saving'); write('ckpt/index', '2'); write('ckpt/step-2/weights', 'w2'); gate('half')
assert os.path.getmtime('ckpt/index') == 5
print(sorted(os.listdir('ckpt')), read('ckpt/index'), read('ckpt/latest/weights'), read('ckpt/latest/optimiser'))
os.unlink('ckpt/latest'); shutil.rmtree('ckpt/step-1'); write('ckpt/step-3/weights', 'w3')";
    let job = bench.submit(code, json!({"source": "project", "checkpoints": ["ckpt"]}));
    bench.arrives("ckpt/step-1/optimiser", "o1");
    bench.open("saved");
    bench.reach("half");
    bench.when(&job, "seen to be saving", |it| {
        it["checkpoint_warning"].to_string().contains("finished saving")
    });
    kill_the_server(&bench);

    let status = bench.finished(&job);
    assert_has(&status, json!({"status": "succeeded", "attempt": 2}));
    assert_eq!(bench.home("unverified/ckpt/step-2/weights").unwrap(), "w2");
    assert!(printed(&status).ends_with("['index', 'latest', 'step-1'] 1 w1 o1\n"), "{status}");
    assert_eq!(
        (bench.home("ckpt/step-3/weights").unwrap().as_str(), bench.home("ckpt/step-1/weights")),
        ("w3", None)
    );
}

#[test]
fn files_that_are_written_together_come_home_together_and_only_their_changes_move() {
    let bench = Bench::new();
    let code = "
import random
big = random.Random(0).randbytes(4 << 20)
def save(step):
    write('ckpt/a', step); time.sleep(0.3); open('ckpt/big', 'wb').write(big + step.encode()); write('ckpt/z', step)
save('1'); gate('first'); save('2'); gate('second')";
    let job = bench.submit(code, json!({"checkpoints": ["ckpt/*"]}));
    let first = bench.when(&job, "checkpointed", |it| it["checkpoint"].is_object());
    assert_eq!(first["checkpoint"]["files"], 3, "{first}");
    bench.arrives("ckpt/z", "1");
    let before = bench.world.standin().traffic().bytes_down;

    bench.open("first");
    bench.when(&job, "checkpointed again", |it| {
        it["last_checkpoint_at"] != first["last_checkpoint_at"]
    });
    bench.reach("second");
    bench.arrives("ckpt/z", "2");
    assert_eq!(bench.home("ckpt/a").unwrap(), "2");
    let moved = bench.world.standin().traffic().bytes_down - before;
    assert!(moved < 1 << 20, "{moved} bytes moved");

    let cancelled = bench
        .client
        .call("colab_run_cancel", json!({"run_id": job, "force": true, "timeout": 100}));
    assert_has(&cancelled, json!({"status": "cancelled", "exit_code": -9}));
    assert_eq!(cancelled.get("warnings"), None);
    bench.assert_released();
}

#[test]
fn a_checkpoint_that_outlived_its_runtime_unseen_is_resumed_from() {
    let bench = Bench::in_world(World::local());
    let code = "
if attempt == 1: write('state', 'eight hours'); write(os.environ['COLAB_MCP_CHECKPOINT_STATE'], 'saved'); gate('saved')
print(read('state'))";
    let job = bench.submit(code, json!({"checkpoints": ["state"], "checkpoint_seconds": 86400}));
    bench.reach("saved");
    bench.when(&job, "running", |it| it["status"] == "running");
    kill_the_server(&bench);
    let status = bench.finished(&job);
    assert!(printed(&status).ends_with("---\neight hours\n"), "{status}");
}

#[test]
fn the_users_own_files_stay_and_links_bring_what_they_lead_to() {
    let bench = Bench::new();
    bench.world.write("out/ckpt/mine.pt", "the user's");
    let code = "
gate('sent'); os.unlink('ckpt/mine.pt')
write('runs/7.pt', 'seven'); os.symlink('../runs/7.pt', 'ckpt/last.pt')
write('runs/best[1].pt', 'best'); write('runs/other.pt', ''); os.symlink('runs/best[1].pt', 'best.pt')";
    let arguments = json!({"source": "out", "checkpoints": ["ckpt"], "artifacts": ["best.pt"]});
    let job = bench.submit(code, arguments.clone());
    let twin = bench.client.fail("colab_job_start", bench.arguments(code, arguments));
    assert_eq!(twin.code, "destination_exists");
    bench.when(&job, "checkpointed", |it| it["checkpoint"].is_object());
    bench.open("sent");
    assert_eq!(bench.finished(&job)["status"], "succeeded");
    let home =
        ["ckpt/mine.pt", "ckpt/last.pt", "best.pt", "runs/other.pt"].map(|it| bench.home(it));
    assert_eq!(json!(home), json!(["the user's", "seven", "best", null]));

    let mistyped = bench.submit(
        "write('.profile', 'x'); gate('end')",
        json!({"checkpoints": ["ckpts"], "artifacts": [".profile"], "output_dir": "~"}),
    );
    bench.when(&mistyped, "warned", |it| {
        it["checkpoint_warning"] == "No file matches `checkpoints` yet."
    });
    bench.open("end");
    bench.when(&mistyped, "held", |it| it["held_until"].is_string());
    let ended = bench.client.call("colab_run_cancel", json!({"run_id": mistyped, "force": true}));
    assert_eq!(ended["cause"], "results_not_delivered");
    assert!(!bench.world.home().join(".profile").exists());
}

/// The Jupyter server of a `local` runtime.
pub fn kill_the_server(bench: &Bench) {
    let is_server =
        |command: &str| command.contains("serve.py") || command.contains("jupyter_server");
    let servers = bench.world.processes().into_iter().filter(|it| is_server(&it.command));
    assert!(servers.inspect(|server| signal(server.pid, SIGKILL)).count() > 0);
}
