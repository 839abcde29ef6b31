//! Each way in which a job ends, and what is refused before it begins.

use std::fs;

use colab_mcp_tests::{Fault, Route, World, assert_has, json, printed, text};

use super::{Bench, assert_says};

#[test]
fn one_call_snapshots_falls_back_sets_up_runs_delivers_and_releases() {
    let world = World::colab();
    world.set("COLAB_MCP_SECRETS", "API_KEY").set("API_KEY", "a-secret-value");
    let bench = Bench::in_world(world);
    let (world, standin) = (&bench.world, bench.world.standin());
    for name in
        ["data.txt", "run.sh", ".env", "notes/draft.md", "out/model.bin", "colab_results/old"]
    {
        world.write(name, "as submitted");
    }
    standin.set_out_of_stock(&["A100", "L4"]);
    let code = "
print(sorted(str(it) for it in pathlib.Path().rglob('*') if it.is_file()), os.environ['API_KEY'])
write('model.bin', read('data.txt') + ', ' + read('made')); write('plots/a b/loss.txt', '1'); write('scratch', '')";
    let arguments = bench.arguments(code, json!({
        "source": ".", "exclude": ["notes"], "gpu": "A100", "fallback": ["L4"],
        "setup": [["sh", "-c", "printf 'set up' > made"]], "secrets": ["API_KEY"],
        "artifacts": ["model.bin", "plots", "absent/*.pt"], "request_id": "night", "label": "train",
        "timeout": null,
    }));
    let submitted = bench.client.call("colab_job_start", arguments.clone());
    let job = text(&submitted["run_id"]);
    assert_has(&submitted, json!({"status": "queued", "kind": "job"}));
    assert_eq!(submitted["source"]["files"], 2, "{submitted}");
    assert_says(&submitted["source"]["skipped"], ".env");
    world.write("data.txt", "edited later");

    bench.when(&job, "waiting for stock", |it| it["waiting"].to_string().contains("asking again"));
    assert_eq!(bench.client.call("colab_job_start", arguments.clone())["run_id"], job);
    let mut other = arguments.clone();
    other["max_hours"] = json!(1);
    assert_eq!(bench.client.fail("colab_job_start", other).code, "request_id_conflict");
    standin.set_out_of_stock(&["A100"]);

    let status = bench.finished(&job);
    assert_has(
        &status,
        json!({"status": "succeeded", "exit_code": 0, "hardware": "L4 (high memory)", "attempt": 1, "label": "train"}),
    );
    assert_eq!(printed(&status), "['data.txt', 'made', 'run.sh'] [secret]\n");
    assert_eq!(status["artifacts"]["files"], 3);
    assert!(status["estimated_units"].is_number(), "{status}");
    assert_says(&status["warnings"], "No file matches the artifact `absent/*.pt`");
    assert_eq!(bench.home("model.bin").unwrap(), "as submitted, set up");
    assert_eq!(bench.home(&format!("model.bin.before-{job}")).unwrap(), "as submitted");
    assert_eq!(
        (bench.home("plots/a b/loss.txt").unwrap().as_str(), bench.home("scratch")),
        ("1", Some(String::new())),
        "one pattern matched nothing, so the files that none names come too"
    );
    assert_eq!(bench.assert_released(), 1);

    let overview = bench.client.call("colab_run_status", json!({}));
    assert_eq!(overview["runs"].as_array().unwrap().len(), 1, "{overview}");
    assert_has(
        &overview["runs"][0],
        json!({"run_id": job, "output_dir": world.work().join("out")}),
    );
    assert_eq!(bench.client.call("colab_job_start", arguments)["status"], "succeeded");
    assert_eq!(bench.starts().len(), 1);
    colab_mcp_tests::eventually("its snapshot and its variables are gone", || {
        !world.state_dir().join("jobs").join(&job).exists()
    });
}

#[test]
fn a_programs_own_failure_is_not_retried_and_nor_is_a_failed_set_up() {
    let bench = Bench::new();
    let code = "write('partial.csv', 'so far'); write('state', '7'); raise ValueError('bad batch')";
    let failing = bench.submit(
        code,
        json!({"artifacts": ["*.csv"], "checkpoints": ["state"], "checkpoint_seconds": 86400}),
    );
    let setup = json!({"setup": [["sh", "-c", "echo no such package >&2; exit 4"]]});
    let unready = bench.submit("", setup);

    let status = bench.finished(&failing);
    assert_has(&status, json!({"status": "failed", "exit_code": 1, "attempt": 1}));
    assert!(printed(&status).ends_with("ValueError: bad batch\n"), "{status}");
    assert_eq!([bench.home("partial.csv").unwrap(), bench.home("state").unwrap()], ["so far", "7"]);
    assert_says(&status["warnings"], "The checkpoint is unverified");

    let status = bench.finished(&unready);
    assert_has(&status, json!({"status": "failed", "cause": "setup_failed", "attempt": 1}));
    assert_eq!(printed(&status), "no such package\n");
    assert_eq!((bench.assert_released(), bench.starts().len()), (2, 1));
}

#[test]
fn a_cancel_saves_and_releases_and_another_job_resumes_from_it() {
    let bench = Bench::new();
    let code = "
import signal
def leave(*_): write('state', 'saved on the way out'); sys.exit(0)
signal.signal(signal.SIGTERM, leave)
write('state', 'first'); write('curve.csv', 'so far'); gate('work')";
    let arguments = json!({"checkpoints": ["state"], "artifacts": ["curve.csv"], "timeout": null});
    let started = bench.client.call("colab_job_start", bench.arguments(code, arguments));
    let job = text(&started["run_id"]);
    bench.reach("work");
    assert_says(
        &bench.client.fail("colab_stop", json!({"session": started["session"]})).details,
        "colab_run_cancel",
    );
    assert_eq!(bench.client.fail("colab_execute", json!({"code": "1"})).code, "session_not_found");

    let cancelled = bench.client.call("colab_run_cancel", json!({"run_id": job, "timeout": 100}));
    assert_has(&cancelled, json!({"status": "cancelled", "exit_code": 0}));
    assert_eq!(
        [bench.home("state").unwrap(), bench.home("curve.csv").unwrap()],
        ["saved on the way out", "so far"]
    );
    assert_eq!(bench.assert_released(), 1);

    let resumed =
        bench.submit("print(read('state')); write('state', 'last')", json!({"resume_from": job}));
    let status = bench.finished(&resumed);
    assert_has(&status, json!({"status": "succeeded", "resumed_from": job}));
    assert_eq!(
        (printed(&status).as_str(), status.get("warnings")),
        ("saved on the way out\n", None)
    );
    assert_eq!(bench.home("state").unwrap(), "last");

    // The first job's checkpoint has been replaced by the second's.
    let again = bench.arguments("", json!({"resume_from": job, "timeout": 100}));
    let stale = bench.client.fail("colab_job_start", again);
    assert_eq!(stale.code, "checkpoint_not_available");
}

#[test]
fn max_restarts_and_max_hours_bound_the_bill() {
    let bench = Bench::new();
    let job = bench.submit("gate(attempt)", json!({"max_restarts": 1}));
    for attempt in ["1", "2"] {
        bench.reach(attempt);
        bench.reclaim();
    }
    let status = bench.finished(&job);
    assert_has(&status, json!({"status": "lost", "cause": "runtime_lost", "attempt": 2}));
    assert_says(&status["message"], "`max_restarts` (1) is used up");
    assert_eq!(bench.assert_released(), 2);

    let job = bench.submit("gate('for ever')", json!({"max_hours": 0.001}));
    assert_has(
        &bench.finished(&job),
        json!({"status": "failed", "cause": "max_hours", "attempt": 1}),
    );
    assert_eq!(bench.assert_released(), 3);

    bench.world.standin().set_out_of_stock(&["T4"]);
    let job = bench.submit("", json!({"gpu": "T4", "max_hours": 0.0005}));
    assert_has(
        &bench.finished(&job),
        json!({"status": "failed", "cause": "no_runtime", "attempts": []}),
    );
    bench.world.standin().set_entitled(&["T4"]);
    let job = bench.submit("", json!({"gpu": "H100"}));
    assert_has(
        &bench.finished(&job),
        json!({"status": "failed", "cause": "accelerator_not_entitled"}),
    );
}

#[test]
fn results_that_cannot_be_delivered_hold_the_runtime_for_the_stated_time() {
    for (minutes, is_mended) in [("30", true), ("0.02", false)] {
        let world = World::colab();
        world.set("COLAB_MCP_JOB_HOLD_MINUTES", minutes);
        let bench = Bench::in_world(world);
        let job =
            bench.submit("write('model', 'weights'); gate('end')", json!({"artifacts": ["model"]}));
        let obstacle = bench.world.write("out", "a file where the folder belongs");
        bench.open("end");
        if is_mended {
            let held = bench.when(&job, "held", |it| it["held_until"].is_string());
            assert_has(&held, json!({"status": "running", "stage": "saving"}));
            assert_says(&held["waiting"], "its runtime is held");
            assert_eq!(bench.world.standin().assignments().len(), 1);
            fs::remove_file(obstacle).unwrap();
            assert_eq!(bench.finished(&job)["status"], "succeeded");
            assert_eq!(bench.home("model").unwrap(), "weights");
        } else {
            let status = bench.finished(&job);
            assert_has(
                &status,
                json!({"status": "failed", "cause": "results_not_delivered", "exit_code": 0}),
            );
            let kept = bench.world.state_dir().join("jobs").join(&job).join("artifacts");
            assert_says(&status["warnings"], kept.to_str().unwrap());
            assert_eq!(fs::read_to_string(kept.join("model")).unwrap(), "weights");
        }
        bench.assert_released();
    }
}

#[test]
fn what_can_be_refused_is_refused_before_anything_is_allocated() {
    let world = World::colab();
    world.set("COLAB_MCP_PROVIDERS", "colab,jupyter");
    let bench = Bench::in_world(world);
    bench.world.write("file", "");
    bench.world.write("secret/.env", "");
    for (arguments, code, words) in [
        (json!({"source": "absent"}), "path_not_found", "is not a folder"),
        (json!({"source": "secret", "timeout": 100}), "empty_selection", ".env"),
        (json!({"source": "~/.ssh"}), "local_path_not_allowed", ".ssh"),
        (json!({"include": ["*.py"]}), "invalid_argument", "`source`"),
        (json!({"checkpoints": ["../up"]}), "invalid_argument", "../up"),
        (json!({"artifacts": ["/content/model"]}), "invalid_argument", "/content/model"),
        (json!({"artifacts": ["a"], "output_dir": "file/below"}), "local_io_failed", "file/below"),
        (json!({"environment": {"A B": ""}}), "invalid_argument", "A B"),
        (json!({"secrets": ["ABSENT"]}), "secret_not_available", "ABSENT"),
        (json!({"resume_from": "nothing"}), "run_not_found", "nothing"),
        (json!({"provider": "jupyter"}), "not_supported", "cannot allocate"),
        (json!({"provider": "local"}), "provider_not_enabled", "local"),
        (json!({"gpu": "T5"}), "invalid_argument", "T5"),
        (json!({"max_hours": 0}), "invalid_argument", "max_hours"),
    ] {
        let error = bench.client.fail("colab_job_start", bench.arguments("", arguments));
        assert_eq!(error.code, code, "{}", error.details);
        assert_says(&error.details, words);
    }
    assert_eq!(bench.client.call("colab_run_status", json!({}))["total_runs"], 0);
    assert_eq!(fs::read_dir(bench.world.state_dir().join("jobs")).unwrap().count(), 0);
    assert_eq!(bench.assert_released(), 0);
}

#[test]
fn a_job_does_not_end_because_two_tokens_in_a_row_were_refused() {
    let bench = Bench::new();
    let refused = bench.world.standin().inject_times(Route::AssignGet, Fault::status(401), 2);
    let job = bench.submit("pass", json!({}));
    assert_has(&bench.finished(&job), json!({"status": "succeeded"}));
    assert_eq!((refused.hits(), bench.assert_released()), (2, 1));
}
