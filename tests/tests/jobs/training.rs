//! A small network's training ends with the same weights however often it loses its machine.

use std::fs;
use std::path::PathBuf;

use colab_mcp_tests::folders::files_under;
use colab_mcp_tests::{World, assert_has, checkout, json, python, text};

use super::Bench;

/// Runs the training, and has the first attempts stop a few epochs past a checkpoint.
const STALLING: &str = "
import site; site.main(); sys.path.insert(0, '.')
import train
save = train.save
def stall(epoch, model):
    if attempt <= LOSSES and epoch == 20 * attempt: gate(attempt)
    save(epoch, model)
train.save = stall
sys.argv = ['train.py', '--epochs', '60']; train.main()";

fn train(
    bench: &Bench,
    environment: &str,
    losses: usize,
    lose: impl Fn(),
) -> colab_mcp_tests::Value {
    let source = checkout().join("tests/projects/digits");
    let code = STALLING.replace("LOSSES", &losses.to_string());
    let arguments =
        json!({"source": source, "checkpoints": ["checkpoint.pkl"], "artifacts": ["weights.npy"]});
    let job = bench.submit(&code, arguments);
    let mut last = json!(null);
    for attempt in 1..=losses {
        bench.reach(&attempt.to_string());
        let there = bench.client.call("colab_inspect", json!({"session": format!("job-{job}")}));
        let saved =
            fs::read(format!("{}/job/checkpoint.pkl", text(&there["disk"]["path"]))).unwrap();
        let is_home = |_: &_| {
            fs::read(bench.world.work().join("out/checkpoint.pkl")).is_ok_and(|it| it == saved)
        };
        bench.when(&job, "the last checkpoint is home", is_home);
        let first_line = format!("attempt {attempt}, from epoch");
        // Asked for anew, as the last status may be older than the checkpoint.
        let status = bench.when(&job, "the log is home", |_| bench.log(&job).contains(&first_line));
        assert_ne!(std::mem::replace(&mut last, status["last_checkpoint_at"].clone()), last);
        lose();
    }
    let status = bench.finished(&job);
    assert_has(&status, json!({"status": "succeeded", "attempt": losses + 1}));
    let resumed =
        bench.client.call("colab_run_output", json!({"run_id": job, "search": "from epoch"}));
    let lines: Vec<_> =
        resumed["matches"].as_array().unwrap().iter().map(|it| text(&it["line"])).collect();
    let expected =
        ["attempt 1, from epoch 0", "attempt 2, from epoch 10", "attempt 3, from epoch 30"];
    assert_eq!(lines, expected[..=losses]);

    let mut uninterrupted = bench.world.command(python(environment));
    let ran = uninterrupted.arg(source.join("train.py")).args(["--epochs", "60"]).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
    let weights = |path| fs::read(bench.world.work().join(path)).unwrap();
    assert!(weights("weights.npy") == weights("out/weights.npy"), "the weights differ");
    status
}

/// Runs the README's command with these further options. Returns what the job printed, and the
/// folder of its results.
pub fn follow_the_readmes_job(world: &World, options: &[&str]) -> (String, PathBuf) {
    let readme = fs::read_to_string(checkout().join("README.md")).unwrap();
    let command = readme.lines().find(|line| line.starts_with("colab-mcp job submit")).unwrap();
    let words: Vec<&str> = command.split(' ').collect();
    let told = world.cli(&[&words[1..3], options, &words[3..]].concat()).success();
    let folder = told.stderr.lines().find_map(|line| line.split_once("results are in ")).unwrap().1;
    (told.stdout, folder.into())
}

#[test]
fn the_only_copy_of_the_model_comes_home_from_the_readmes_job() {
    let world = World::colab();
    // A lighter program takes the fine-tune's place. `scripts/check-training` runs the real one.
    world.write("docs/examples/fine-tune/train.py", include_str!("../../projects/digits/train.py"));
    let (printed, folder) = follow_the_readmes_job(&world, &["--package", "scikit-learn"]);
    let accuracy = printed.lines().find_map(|line| line.strip_prefix("accuracy ")).unwrap();
    assert!(accuracy.parse::<f64>().unwrap() > 0.99, "{printed}");

    let mut results = files_under(&folder);
    results.sort();
    assert_eq!(results, ["checkpoint.pkl", "weights.npy"].map(|it| folder.join(it)));
    assert!(folder.starts_with(world.work().join("colab_results")));
    assert!(world.standin().assignments().is_empty());
}

#[test]
fn training_that_loses_its_runtime_twice_ends_with_the_same_weights() {
    let bench = Bench::new();
    train(&bench, "colab", 2, || drop(bench.reclaim()));
    assert_eq!(bench.assert_released(), 3);
}

#[test]
fn training_that_meets_a_walltime_on_slurm_ends_with_the_same_weights() {
    let Some(world) = World::slurm() else { return };
    let bench = Bench::in_world(world);
    let cluster = bench.world.cluster();
    let status = train(&bench, "current", 1, || cluster.hit_walltime(&cluster.job()));
    assert_eq!(status["attempts"][0]["lost"], "walltime");
    assert_eq!(cluster.jobs("pending,running"), Vec::<String>::new());
}
