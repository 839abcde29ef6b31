//! Ordinary projects, with their real libraries, run from `source` and `argv` alone.
//!
//! The tests that need PyTorch are ignored here, and run by `scripts/check-training`.

use std::fs;
use std::path::{Path, PathBuf};

use colab_mcp_tests::folders::files_under;
use colab_mcp_tests::{
    ACCOUNT, Program, StandIn, Value, World, assert_has, checkout, json, python, text,
};
use regex::Regex;

use super::training::follow_the_readmes_job;
use super::{Bench, assert_says};

impl Bench {
    /// A bench whose runtimes have this environment as their image, and can install its wheels.
    fn with_image(image: &str) -> Self {
        let world = World::facing(&StandIn::start_with_image(image));
        world.sign_in(ACCOUNT);
        Self::in_world(world)
    }

    /// Copies a project to the same path in the working directory.
    fn check_out(&self, project: &str) {
        for file in files_under(&checkout().join(project)) {
            let copy = self.world.work().join(file.strip_prefix(checkout()).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(&file, copy).unwrap();
        }
    }

    /// Starts a job with these arguments and no others.
    #[track_caller]
    fn start(&self, arguments: &Value) -> String {
        text(&self.client.call("colab_job_start", arguments.clone())["run_id"])
    }

    #[track_caller]
    fn succeeds(&self, job: &str) -> Value {
        let status = self.finished(job);
        assert_eq!(status["status"], "succeeded", "{status}");
        assert_eq!(status.get("warnings"), None);
        self.assert_released();
        status
    }

    /// The number that the pattern captures in the job's log.
    #[track_caller]
    fn logged_number(&self, job: &str, pattern: &str) -> u32 {
        let log = self.log(job);
        let found = Regex::new(pattern).unwrap().captures(&log);
        found.unwrap_or_else(|| panic!("{pattern:?} is not in the log:\n{log}"))[1].parse().unwrap()
    }

    /// The packages that have been installed on the one runtime, beyond its image.
    fn installed(&self) -> Vec<String> {
        let folder = self.world.standin().vm().folder;
        let places = ["home/.cache/colab-mcp", "content", "venv"];
        let mut names = Vec::new();
        for file in places.iter().flat_map(|place| files_under(&folder.join(place))) {
            if file.ends_with("METADATA") {
                let info = file.parent().unwrap().file_name().unwrap().to_str().unwrap();
                names.push(info.split('-').next().unwrap().to_owned());
            }
        }
        names.sort();
        names
    }
}

fn output_dir(status: &Value) -> PathBuf {
    text(&status["output_dir"]).into()
}

/// The paths of the files in `output_dir`, in order.
fn results(status: &Value) -> Vec<String> {
    let folder = output_dir(status);
    let relative = |file: PathBuf| file.strip_prefix(&folder).unwrap().to_str().unwrap().to_owned();
    let mut paths: Vec<String> = files_under(&folder).into_iter().map(relative).collect();
    paths.sort();
    paths
}

/// How many of TensorBoard's event files in `output_dir` have a value of this scalar.
fn event_files_with(status: &Value, scalar: &str) -> usize {
    let mut files = files_under(&output_dir(status));
    files.retain(|file| file.to_str().unwrap().contains("events.out.tfevents"));
    files.retain(|file| {
        fs::read(file).is_ok_and(|content| String::from_utf8_lossy(&content).contains(scalar))
    });
    files.len()
}

#[track_caller]
fn assert_same_weights(one: &Path, other: &Path, file: &str) {
    let [one, other] = [one, other].map(|folder| fs::read(folder.join(file)).unwrap());
    assert!(one.len() > 100_000 && one == other, "{file} differs from the uninterrupted run's");
}

fn run_the_uv_project(image: &str) {
    let (bench, source) = (Bench::with_image(image), "tests/projects/uv-project");
    bench.check_out(source);
    let mut lock = bench.world.command(checkout().join("target/python/uv/bin/uv"));
    lock.args(["lock", "--directory", source]).env("UV_PYTHON", python(image));
    lock.env("UV_CONFIG_FILE", bench.world.standin().uv_settings());
    Program::start(&bench.world, lock).finish().success();

    let job = bench.start(&json!({"source": source, "argv": ["python", "main.py"]}));
    let status = bench.succeeds(&job);
    assert_eq!(status["install"]["from"], "uv.lock");
    assert!(bench.logged_number(&job, r"accuracy=0\.(\d+)") > 900);
    assert_eq!(results(&status), ["model.safetensors"]);
    let model = fs::read(output_dir(&status).join("model.safetensors")).unwrap();
    assert!(String::from_utf8_lossy(&model).contains(r#""weights":{"dtype":"F64""#));
}

fn run_the_script(image: &str) {
    let (bench, source) = (Bench::with_image(image), "tests/projects/inline-script");
    bench.check_out(source);
    let job = bench.start(&json!({"source": source, "argv": ["python", "fit.py"]}));
    let status = bench.succeeds(&job);
    assert_eq!(status["install"]["from"], "fit.py");
    assert_says(&json!(bench.log(&job)), "Centres: [[-3, -3], [-3, 3], [3, -3], [3, 3]]");
    assert_eq!(results(&status), ["centres.npy"]);
    assert!(fs::read(output_dir(&status).join("centres.npy")).unwrap().starts_with(b"\x93NUMPY"));
}

fn run_the_notebook(image: &str) {
    let (bench, source) = (Bench::with_image(image), "tests/projects/notebook");
    bench.check_out(source);
    let job = bench.start(&json!({"source": source, "notebook": "train.ipynb"}));
    let status = bench.succeeds(&job);
    assert_eq!(results(&status), ["model.pkl", "summary.json", "train.ipynb"]);
    let read = |name: &str| fs::read(output_dir(&status).join(name)).unwrap();
    assert!(String::from_utf8_lossy(&read("model.pkl")).contains("RandomForestClassifier"));
    assert_eq!(serde_json::from_slice::<Value>(&read("summary.json")).unwrap()["trees"], 20);
    assert!(String::from_utf8_lossy(&read("train.ipynb")).contains("accuracy: 0."));
}

#[test]
fn a_uv_project_brings_its_model_home() {
    run_the_uv_project("colab");
}

#[test]
fn a_script_with_its_own_dependencies_brings_its_model_home() {
    run_the_script("colab");
}

#[test]
fn a_notebook_brings_its_model_home() {
    run_the_notebook("colab");
}

#[test]
#[ignore = "needs the `training` environment: run scripts/check-training"]
fn the_light_projects_run_on_an_image_with_pytorch_too() {
    run_the_uv_project("training");
    run_the_script("training");
    run_the_notebook("training");
}

#[test]
#[ignore = "needs PyTorch: run scripts/check-training"]
fn the_manuals_fine_tune_survives_the_loss_of_its_runtime() {
    let bench = Bench::with_image("training");
    let manual = fs::read_to_string(checkout().join("docs/jobs.md")).unwrap();
    let call = manual.lines().find_map(|line| line.strip_prefix("colab_job_start ")).unwrap();
    let arguments: Value = serde_json::from_str(call).unwrap();
    assert_eq!(arguments.as_object().unwrap().len(), 2, "only `source` and `argv`");
    bench.check_out(&text(&arguments["source"]));

    let (_, uninterrupted) = follow_the_readmes_job(&bench.world, &[]);

    // The manual also names the Trainer's folder, which holds TensorBoard's log too.
    let mut named = arguments.clone();
    named["checkpoints"] = json!(["outputs"]);
    for arguments in [arguments, named] {
        let job = bench.start(&arguments);
        bench.when(&job, "a checkpoint and TensorBoard's log are home", |status| {
            status["checkpoint"].is_object() && event_files_with(status, "train/loss") == 1
        });
        assert_eq!(bench.installed(), ["finetune"]);
        bench.reclaim();
        let status = bench.succeeds(&job);
        assert_eq!(status["attempt"], 2);
        let step = bench.logged_number(&job, r"Resuming from outputs/checkpoint-(\d+)");
        assert!((250..1000).contains(&step), "it resumed from step {step}");
        assert_same_weights(&uninterrupted, &output_dir(&status), "outputs/model.safetensors");
        assert_eq!(status["checkpoint"]["newest"], "outputs/model.safetensors");
        assert_eq!(event_files_with(&status, "train/loss"), 2, "one for each attempt");
        let mut kept = results(&status);
        kept.retain(|path| path.ends_with("/trainer_state.json"));
        let last_two = [1000, 750].map(|it| format!("outputs/checkpoint-{it}/trainer_state.json"));
        assert_eq!(kept, last_two, "`save_total_limit` holds at home too");
    }
}

#[test]
#[ignore = "needs PyTorch: run scripts/check-training"]
fn lightning_is_installed_beside_the_images_pytorch_and_survives_the_loss_of_its_runtime() {
    let (bench, source) = (Bench::with_image("training"), "tests/projects/lightning");
    bench.check_out(source);
    let arguments = json!({"source": source, "argv": ["python", "train.py"]});

    let job = bench.start(&arguments);
    bench.when(&job, "a checkpoint and TensorBoard's log are home", |status| {
        status["checkpoint"].is_object() && event_files_with(status, "train_loss") == 1
    });
    let installed = bench.installed();
    let has = |name: &str| installed.iter().any(|it| it == name);
    assert!(has("lightning") && !has("torch") && !has("numpy"), "{installed:?}");
    bench.reclaim();
    let status = bench.succeeds(&job);
    assert_eq!(status["attempt"], 2);
    let step = bench.logged_number(&job, r"Restoring states from .*step=(\d+)\.ckpt");
    assert!((600..3000).contains(&step), "it resumed from step {step}");
    assert_eq!(event_files_with(&status, "train_loss"), 2, "one for each attempt");

    let uninterrupted = bench.succeeds(&bench.start(&arguments));
    assert_same_weights(&output_dir(&uninterrupted), &output_dir(&status), "model.pt");
}

#[test]
#[ignore = "needs PyTorch: run scripts/check-training"]
fn a_pytorch_loop_survives_the_loss_of_its_runtime_and_saves_when_it_is_cancelled() {
    let (bench, source) = (Bench::with_image("training"), "tests/projects/torch-loop");
    bench.check_out(source);
    let mut arguments = json!({"source": source, "argv": ["./run.sh"]});

    let job = bench.start(&arguments);
    bench.when(&job, "a checkpoint is home", |status| status["checkpoint"].is_object());
    bench.reclaim();
    let restarted = bench.succeeds(&job);
    assert_eq!(restarted["attempt"], 2);
    let step = bench.logged_number(&job, r"Resuming from step (\d+)");
    assert!((120..600).contains(&step), "it resumed from step {step}");

    let job = bench.start(&arguments);
    bench.when(&job, "training", |_| bench.log(&job).contains("step 10/600"));
    let cancelled = bench.client.call("colab_run_cancel", json!({"run_id": job, "timeout": 100}));
    // The loop's own exit code. With its workers dead, it would have raised an error instead.
    assert_has(&cancelled, json!({"status": "cancelled", "exit_code": 143}));
    let last_words = r"Saved step (\d+) to checkpoints/latest.pt\nStopping on SIGTERM\n";
    let saved = bench.logged_number(&job, last_words);
    assert!(!bench.log(&job).contains("Training finished"));
    let uninterrupted = output_dir(&bench.succeeds(&bench.start(&arguments)));
    arguments["resume_from"] = json!(job);
    let job = bench.start(&arguments);
    let resumed = bench.succeeds(&job);
    assert_eq!(bench.logged_number(&job, r"Resuming from step (\d+)"), saved);

    assert_same_weights(&uninterrupted, &output_dir(&restarted), "model.pt");
    assert_same_weights(&uninterrupted, &output_dir(&resumed), "model.pt");
}
