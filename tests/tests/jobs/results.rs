//! What a job brings home when its `artifacts` do not say, or say it wrongly.

use std::fs;
use std::path::Path;

use colab_mcp_tests::folders::files_under;
use colab_mcp_tests::{Disk, Fault, World, assert_has, json, process, text};

use super::projects::write_notebook;
use super::{Bench, assert_says};

fn names(folder: &Path) -> Vec<String> {
    let name = |path: &Path| path.strip_prefix(folder).unwrap().to_string_lossy().into_owned();
    let mut names: Vec<String> = files_under(folder).iter().map(|path| name(path)).collect();
    names.sort();
    names
}

#[test]
fn the_only_copy_of_a_jobs_results_comes_home_with_only_the_required_arguments() {
    for world in [World::colab(), World::local()].into_iter().chain(World::slurm()) {
        let client = world.client();
        let script = "mkdir out __pycache__; echo w > out/model.pt; touch __pycache__/a.pyc
            ln -s out/model.pt last.pt; echo more >> notes; echo log > ../habit.log";
        world.write("train.sh", script);
        world.write("notes", "sent");
        let arguments = json!({"source": ".", "argv": ["sh", "train.sh"]});
        let job = client.call("colab_job_start", arguments)["run_id"].take();
        let status = client.call("colab_run_status", json!({"run_id": job, "timeout": 115}));
        assert_eq!((&status["status"], status.get("left_on_runtime")), (&json!("succeeded"), None));
        let folder = text(&status["output_dir"]);
        let expected = ["_outside_job/habit.log", "last.pt", "notes", "out/model.pt"];
        assert_eq!(names(Path::new(&folder)), expected);
        assert_eq!(status["artifacts"]["files"], expected.len());
    }
}

#[test]
fn the_only_copy_of_a_jobs_results_outlasts_a_cancel_of_their_transfer_and_a_crash() {
    for (more, purpose) in
        [(json!({"artifacts": ["model"]}), "job_artifacts"), (json!({}), "job_results")]
    {
        let mut bench = Bench::new();
        let hold =
            |bench: &Bench| bench.world.standin().inject_on_message("sync_read", Fault::HoldBefore);
        let job = bench.submit("write('model', os.urandom(100_000).hex()); gate('end')", more);
        bench.reach("end");
        let held = hold(&bench);
        bench.open("end");
        held.wait_until_hit();
        let status = bench.when(&job, "fetching", |it| it["transfer_run_id"].is_string());
        let first = status["transfer_run_id"].clone();
        let cancelled = bench.client.call("colab_run_cancel", json!({"run_id": first}));
        assert_eq!(cancelled["transfer"]["purpose"], purpose);
        held.release();
        let status = bench.when(&job, "held", |it| it["held_until"].is_string());
        assert_says(&status["waiting"], "cancelled");
        assert_says(&status["left_on_runtime"], "model");
        assert_eq!(bench.home("model"), None);

        // Cancelling the job brings the last try forward.
        let held = hold(&bench);
        bench.client.call("colab_run_cancel", json!({"run_id": job, "timeout": 0.1}));
        held.wait_until_hit();
        let status = bench.when(&job, "fetching again", |it| it["transfer_run_id"] != first);
        bench.client.kill();
        held.release();
        bench.client = bench.world.client();
        assert_eq!(bench.finished(&job)["status"], "succeeded");
        assert_eq!(bench.home("model").unwrap().len(), 200_000);
        let transfer = bench.finished(&text(&status["transfer_run_id"]));
        assert_eq!(transfer["status"], "succeeded", "{transfer}");
        bench.assert_released();
    }
}

#[test]
fn the_only_copy_survives_a_mistyped_artifact_and_named_ones_leave_a_summary() {
    let bench = Bench::new();
    let code = "write('model.pt', 'weights'); write('scratch/a', '123')";
    let setup = json!([["sh", "-c", "echo downloaded > dataset"]]);
    let mistyped = bench.submit(code, json!({"artifacts": ["modle.pt"], "setup": setup}));
    let named = bench.submit(code, json!({"artifacts": ["*.pt"], "output_dir": "named"}));

    let status = bench.finished(&mistyped);
    assert_eq!(status["status"], "succeeded");
    assert_says(&status["warnings"], "No file matches the artifact `modle.pt`");
    assert_eq!(names(&bench.world.work().join("out")), ["model.pt", "scratch/a"]);

    let status = bench.finished(&named);
    assert_eq!(status["status"], "succeeded");
    assert_eq!(
        status["left_on_runtime"]["largest"],
        json!([{"path": "job/scratch/a", "bytes": 3}])
    );
    assert_eq!(names(&bench.world.work().join("named")), ["model.pt"]);
}

#[test]
fn a_job_that_had_to_destroy_a_file_has_not_succeeded_but_one_whose_disk_lasts_has() {
    for (world, lasts) in [(World::colab(), false), (World::local(), true)] {
        world.set("COLAB_MCP_RESCUE_GB", "0.003").set("COLAB_MCP_JOB_HOLD_MINUTES", "0.15");
        let bench = Bench::in_world(world);
        let code = "write('model.pt', 'w' * 2_000_000); write('data.csv', 'd' * 2_000_000)";
        let job = bench.submit(code, json!({}));
        if !lasts {
            let held = bench.when(&job, "held", |it| it["held_until"].is_string());
            assert_says(&held["waiting"], "COLAB_MCP_RESCUE_GB");
            assert_eq!(held["expires"]["at"], held["held_until"]);
        }
        let status = bench.finished(&job);
        assert_eq!(names(&bench.world.work().join("out")), ["model.pt"]);
        assert_eq!(status["left_on_runtime"]["largest"][0]["path"], "job/data.csv");
        if lasts {
            assert_eq!(status["status"], "succeeded");
            assert_says(&status["warnings"], "on the runtime's disk");
        } else {
            assert_has(&status, json!({"status": "failed", "cause": "results_not_delivered"}));
            assert_eq!(status.get("warnings"), None);
            bench.assert_released();
        }
    }
}

#[test]
fn a_job_keeps_its_runtime_until_the_files_that_a_cell_offered_are_downloaded() {
    let world = World::colab();
    let saved = world.work().join("colab_results");
    let Some(_disk) = Disk::mount(&saved, 10 << 20) else { return };
    fs::write(saved.join("filler"), vec![1; 8 << 20]).unwrap();
    let bench = Bench::in_world(world);
    let offer = "from google.colab import files
write('model.zip', 'w' * 3_000_000); files.download('model.zip')";
    let gone = "write('gone', ''); files.download('gone'); os.remove('gone')";
    write_notebook(
        &bench.world,
        "a.ipynb",
        &[super::PRELUDE, offer, "os.remove('model.zip')", gone],
    );
    let mut arguments = bench.arguments("", json!({"notebook": "a.ipynb"}));
    arguments.as_object_mut().unwrap().remove("argv");
    let job = text(&bench.client.call("colab_job_start", arguments)["run_id"]);
    let held = bench.when(&job, "held", |it| it["held_until"].is_string());
    assert_says(&held["waiting"], "model.zip");

    fs::remove_file(saved.join("filler")).unwrap();
    let status = bench.finished(&job);
    assert_eq!(status["status"], "succeeded", "{status}");
    assert_eq!(fs::read(saved.join("model.zip")).unwrap().len(), 3_000_000);
    assert_says(&status["warnings"], "gone");
    bench.assert_released();
}

#[test]
fn an_artifact_that_cannot_come_home_costs_no_other_and_is_no_success() {
    let world = World::colab();
    world.set("COLAB_MCP_JOB_HOLD_MINUTES", "0");
    let bench = Bench::in_world(world);
    fs::write(bench.outside("far"), "outside the root").unwrap();
    let code = "write('cache/blob', 'weights'); write('model/config', '{}')
os.symlink('../cache/blob', 'model/weights'); os.symlink(outside / 'far', 'model/far')";
    let status = bench.finished(&bench.submit(code, json!({"artifacts": ["model"]})));
    assert_has(&status, json!({"status": "failed", "cause": "results_not_delivered"}));
    assert_says(&status["message"], "model/far");
    assert_eq!(names(&bench.world.work().join("out")), ["model/config", "model/weights"]);
    assert_eq!(bench.home("model/weights").unwrap(), "weights");
}

#[test]
fn the_only_copy_survives_an_artifact_that_matches_only_what_came_with_the_source() {
    let bench = Bench::new();
    bench.world.write("project/results/.gitkeep", "");
    let more = json!({"source": "project", "artifacts": ["results"]});
    let status = bench.finished(&bench.submit("write('output/model.pt', 'weights')", more));
    assert_says(&status["warnings"], "No file matches the artifact `results`");
    assert_eq!(bench.home("output/model.pt").unwrap(), "weights");
}

#[test]
fn the_only_copy_of_the_weights_comes_home_when_the_artifacts_do_not_all_fit() {
    let world = World::colab();
    world.set("COLAB_MCP_JOB_HOLD_MINUTES", "0");
    let Some(_disk) = Disk::mount(&world.state_dir().join("jobs"), 10 << 20) else { return };
    let bench = Bench::in_world(world);
    let code = "write('run/model.pt', 'w' * 2_000_000); write('run/data.csv', 'd' * 12_000_000)";
    let status = bench.finished(&bench.submit(code, json!({"artifacts": ["run"]})));
    assert_has(&status, json!({"status": "failed", "cause": "results_not_delivered"}));
    assert_eq!(names(&bench.world.work().join("out")), ["run/model.pt"]);
    assert_eq!(status["left_on_runtime"]["largest"][0]["path"], "job/run/data.csv");
}

#[test]
fn the_only_copy_comes_home_and_drive_is_flushed_when_the_last_attempts_keeper_dies() {
    let bench = Bench::new();
    let code = "write('model.pt', 'weights'); write('../drive/.shortcut-targets-by-id/a', '')
write('../drive/MyDrive/copy.pt', 'weights'); gate('written')";
    let job = bench.submit(code, json!({"max_restarts": 0}));
    bench.reach("written");
    let (standin, vm) = (bench.world.standin(), bench.world.standin().vm());
    for keeper in standin.processes(&vm).iter().filter(|it| it.command.contains(" -m colab_mcp_")) {
        process::signal(keeper.pid, libc::SIGKILL);
    }
    assert_has(&bench.finished(&job), json!({"status": "lost", "cause": "process_state_lost"}));
    assert_eq!(names(&bench.world.work().join("out")), ["model.pt"]);
    assert_eq!(names(&vm.folder.with_extension("drive")), ["copy.pt"]);
}
