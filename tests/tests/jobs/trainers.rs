//! Programs that save as the usual trainers do, and know nothing of jobs.

use colab_mcp_tests::{Value, World, assert_has, eventually, json, printed};

use super::checkpoints::kill_the_server;
use super::{Bench, assert_says};

/// Writes what Hugging Face's Trainer writes, in its order, with `save_total_limit=2`.
const TRAINER: &str = "
import glob, json, shutil
def save(step, pause=lambda: None):
    for name in 'config.json model.safetensors training_args.bin optimizer.pt trainer_state.json'.split():
        if name == 'optimizer.pt': pause()
        write(f'run/checkpoint-{step}/{name}', json.dumps(step))
    for old in sorted(glob.glob('run/checkpoint-*'), key=os.path.getmtime)[:-2]: shutil.rmtree(old)
os.makedirs('run/runs/today', exist_ok=True)
events = open('run/runs/today/events.out.tfevents.1', 'ab', buffering=0)
def describe():
    paths = sorted(glob.glob('run/checkpoint-*/**', recursive=True))
    return [(path, os.lstat(path).st_mtime_ns, os.lstat(path).st_mode) for path in paths]
";

#[test]
fn a_trainer_that_loses_its_runtime_in_mid_save_resumes_from_its_last_whole_folder() {
    for is_local in [false, true] {
        let bench = Bench::in_world(if is_local { World::local() } else { World::colab() });
        bench.world.write("project/pretrained.pt", "given");
        bench.world.write("project/run/checkpoint-1/optimizer.pt", "of an earlier run");
        let code = "
import random
if attempt == 1:
    events.write(random.Random(0).randbytes(2 << 20)); gate('logged')
    events.write(b'first'); save(2); time.sleep(0.02); save(3)
    os.mkdir('run/checkpoint-3/empty'); os.chmod('run/checkpoint-3/optimizer.pt', 0o640)
    write(outside / 'left', repr(describe())); gate('saved')
    save(4, pause=lambda: gate('half'))
assert repr(describe()) == read(outside / 'left'), describe()
print(sorted(os.listdir('run')), read('pretrained.pt'))
events.write(b', second'); save(4); write('run/model.safetensors', 'final')";
        let job = bench.submit(&format!("{TRAINER}{code}"), json!({"source": "project"}));
        let log = bench.world.work().join("out/run/runs/today/events.out.tfevents.1");
        let log_ends = |end: &[u8]| std::fs::read(&log).is_ok_and(|it| it.ends_with(end));
        let logged = bench
            .when(&job, "the log is home", |_| log.metadata().is_ok_and(|it| it.len() == 2 << 20));
        assert_eq!(logged.get("last_checkpoint_at"), None, "a log is no checkpoint");
        let moved = || if is_local { 0 } else { bench.world.standin().traffic().bytes_down };
        let before = moved();
        bench.open("logged");
        bench.reach("saved");
        let sets = bench.world.state_dir().join("jobs").join(&job).join("sets");
        let saved = bench.when(&job, "the last change is home", |it| {
            let mut lists = std::fs::read_dir(&sets).into_iter().flatten().flatten();
            let has_it =
                |list: String| list.contains("checkpoint-3/empty") && list.contains(":416");
            it["checkpoint"]["newest"] == "run/checkpoint-3"
                && it["checkpoint"]["files"] == 10
                && log_ends(b"first")
                && lists.any(|list| std::fs::read_to_string(list.path()).is_ok_and(has_it))
        });
        assert!(moved() - before < 1 << 20, "the log was sent again");
        assert!(saved["work_at_risk_seconds"].is_number(), "{saved}");
        bench.open("saved");
        bench.reach("half");
        if is_local {
            kill_the_server(&bench)
        } else {
            drop(bench.reclaim())
        }

        let status = bench.finished(&job);
        assert_has(&status, json!({"status": "succeeded", "attempt": 2}));
        let found = "['checkpoint-2', 'checkpoint-3', 'runs'] given\n";
        assert!(printed(&status).ends_with(found), "{status}");
        assert!(log_ends(b"first, second"));
        let home = ["model.safetensors", "checkpoint-4/optimizer.pt", "checkpoint-2/optimizer.pt"]
            .map(|path| bench.home(&format!("run/{path}")));
        assert_eq!(json!(home), json!(["final", "4", null]));
        assert_eq!(bench.home("pretrained.pt"), None);
        assert!(is_local || status.get("warnings").is_none(), "{status}");
    }
}

#[test]
fn the_source_does_not_replace_a_checkpoint_that_was_too_large_to_download() {
    let world = World::local();
    world.set("COLAB_MCP_RESCUE_GB", "0.001");
    let bench = Bench::in_world(world);
    bench.world.write("project/model.pt", "given");
    let code = "
if attempt == 1:
    for name in ('old.pt', 'model.pt'): time.sleep(0.05); write(name, 'w' * 2_000_000)
    gate('saved')
print(len(read('model.pt')))";
    let job = bench.submit(code, json!({"source": "project"}));
    bench.reach("saved");
    bench.when(&job, "running", |it| it["status"] == "running");
    kill_the_server(&bench);
    let status = bench.finished(&job);
    assert_says(&status["warnings"], "found its checkpoints on the runtime's disk");
    assert!(printed(&status).ends_with("2000000\n"), "{status}");
}

#[test]
fn a_restart_that_fails_at_once_tries_the_checkpoint_before_and_one_from_nothing_is_a_warning() {
    let bench = Bench::new();
    let code = "
if attempt == 1: gate('nothing')
if attempt == 2:
    write('epoch=1.ckpt', 'good'); gate('good'); write('epoch=2.ckpt', 'bad'); gate('bad')
    os.remove('epoch=1.ckpt'); gate('rotated')
assert read(max(pathlib.Path().glob('*.ckpt'))) == 'good'";
    let job = bench.submit(code, json!({"max_restarts": 2}));
    bench.reach("nothing");
    bench.when(&job, "running", |it| it["status"] == "running");
    bench.reclaim();
    bench.arrives("epoch=1.ckpt", "good");
    bench.open("good");
    bench.arrives("epoch=2.ckpt", "bad");
    bench.open("bad");
    bench.when(&job, "the old save is gone", |it| it["checkpoint"]["files"] == 1);
    bench.reclaim();

    let status = bench.finished(&job);
    assert_has(&status, json!({"status": "succeeded", "attempt": 4}));
    assert_eq!(status["attempts"][2]["lost"], "checkpoint_unusable");
    assert_says(&status["warnings"], "A restart began from nothing");
    assert_says(&status["warnings"], "Attempt 3 failed at once on the newest checkpoint");
    let home = ["epoch=1.ckpt", "unverified/epoch=2.ckpt"].map(|path| bench.home(path));
    assert_eq!(json!(home), json!(["good", "bad"]));
    bench.assert_released();
}

#[test]
fn the_usual_names_cause_no_surprise_in_a_shared_folder_or_after_a_failure() {
    let bench = Bench::new();
    let code = "write('last.ckpt', 'one'); gate('saved'); write('model.pt', 'half'); sys.exit(1)";
    let none = bench.submit("write('none.ckpt', 'two'); gate('end')", json!({"checkpoints": []}));
    let usual = bench.submit(code, json!({}));
    bench.when(&usual, "checkpointed", |it| it["checkpoint"].is_object());
    assert_eq!(bench.home("last.ckpt"), None, "the other job may write the same name");
    bench.open("saved");
    let failed = bench.finished(&usual);
    assert_eq!((&failed["status"], failed.get("warnings")), (&json!("failed"), None));
    bench.open("end");
    assert_eq!(bench.finished(&none).get("checkpoint"), None);
    let home = ["last.ckpt", "model.pt", "none.ckpt"].map(|path| bench.home(path));
    assert_eq!(json!(home), json!(["one", "half", "two"]));
}

#[test]
fn the_command_line_takes_the_usual_names_unless_it_is_told_to_keep_none() {
    let bench = Bench::in_world(World::local());
    for (options, keeps_one) in [(&[][..], true), (&["--no-checkpoints"][..], false)] {
        let argv = ["sh", "-c", "sleep 0.1; echo 7 > ckpt.json; exit 1"];
        let command = [&["job", "submit", "--provider", "local"], options, &argv].concat();
        let status = bench.finished(bench.world.cli(&command).success().stdout.trim());
        assert_eq!(status["status"], "failed");
        assert_eq!(status["checkpoint"].is_object(), keeps_one, "{status}");
    }
}

/// A job whose script pipes a loop into `tee`. On TERM the loop saves, if its worker is alive.
fn saves_when_asked(bench: &Bench, mut more: Value) -> String {
    let code = "
import signal, subprocess
if read('state.ckpt'): print('found', read('state.ckpt')); sys.exit()
worker = subprocess.Popen(['sleep', '600'])
def save(*_):
    time.sleep(0.3); assert worker.poll() is None
    write('state.ckpt', 'on the way out'); print('saved'); sys.exit()
signal.signal(signal.SIGTERM, save); gate('work')";
    let program = bench.arguments(code, json!({}))["argv"][2].take();
    more["argv"] =
        json!(["sh", "-c", "python -Sc \"$0\" | tee train.log; echo evaluated", program]);
    bench.submit("", more)
}

#[test]
fn a_cancel_asks_only_the_program_behind_a_script() {
    let bench = Bench::new();
    let job = saves_when_asked(&bench, json!({}));
    bench.reach("work");
    let ended = bench.client.call("colab_run_cancel", json!({"run_id": job, "timeout": 100}));
    assert_has(&ended, json!({"status": "cancelled", "exit_code": 0}));
    assert_eq!(ended["checkpoint"]["newest"], "state.ckpt");
    assert_eq!([bench.log(&job), bench.home("train.log").unwrap()], ["saved\n", "saved\n"]);
}

#[test]
fn a_program_that_saves_and_exits_before_a_walltime_has_not_finished() {
    let Some(world) = World::slurm() else { return };
    let bench = Bench::in_world(world);
    let job = saves_when_asked(&bench, json!({"slurm": {"time_limit": "1"}}));
    // The first attempt takes much of one wait's deadline by itself.
    bench.reach("work");
    eventually("the program has been started again", || bench.starts().len() > 1);
    let status = bench.finished(&job);
    assert_has(&status, json!({"status": "succeeded", "attempt": 2}));
    assert_eq!(status["attempts"][0]["lost"], "walltime");
    let log = bench.log(&job);
    assert!(
        log.starts_with("saved\n\n---") && log.ends_with("on the way out\nevaluated\n"),
        "{log}"
    );
}
