//! Series from what cells, notebooks, processes and jobs print.

use std::fs;

use colab_mcp_tests::{
    AT_GATE, Session, World, assert_has, eventually, eventually_some, json, text,
};

use super::{kinds, points, row_of, series};

/// Python that prints a falling loss for the steps `first..=last`.
fn training(first: u32, last: u32) -> String {
    format!("for n in range({first}, {last} + 1): print(f'step {{n}} loss {{1000 - n}}.5')\n")
}

fn losses(steps: impl Iterator<Item = i64>) -> Vec<(i64, f64)> {
    steps.map(|step| (step, (1000 - step) as f64 + 0.5)).collect()
}

#[test]
fn cells_notebooks_and_processes_have_curves_that_outlive_their_runtime() {
    let session = Session::start(World::colab());
    let (world, client) = (&session.world, &session.client);
    let nothing = client.fail("colab_run_metrics", json!({}));
    assert_eq!(nothing.code, "run_not_found");

    let cell = session.execute(&training(1, 50));
    assert_eq!(cell["metrics"], json!({"loss": 950.5}));
    let code = |source: String| json!({"cell_type": "code", "source": source, "metadata": {}, "outputs": [], "execution_count": null});
    let cells = [code(training(1, 20)), code(training(21, 40))];
    let notebook = json!({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells});
    world.write("n.ipynb", notebook.to_string());
    let notebook = client.call("colab_notebook_run", json!({"path": "n.ipynb", "timeout": 110}));
    let plain = session.execute("print('batch_size: 32\\nlr: 0.001')");
    assert!(plain["metrics"].is_null(), "{plain}");

    // A process's figures show while it runs.
    let bar = "for n in range(1, 31): print(f'step {n}/60 loss {1000 - n}.5')";
    let ballast = "ballast = bytearray(b'x') * 300_000_000";
    let end = "print('Writing model shards')";
    let process = session.spawn(&format!("{bar}\n{ballast}{AT_GATE}{end}"));
    let running = eventually_some("its memory has been sampled", || {
        let status = client.call("colab_run_status", json!({"run_id": process, "timeout": 0.3}));
        let memory = status["resources"]["memory_gib"]["latest"].as_f64();
        memory.is_some_and(|gib| gib > 0.27).then_some(status)
    });
    assert_has(&running["progress"], json!({"step": 30, "total": 60}));
    assert_eq!(running["metrics"], json!({"loss": 970.5}));
    assert!(running["last_output_at"].is_string(), "{running}");
    for name in ["cpu_percent", "disk_used_gib"] {
        assert!(running["resources"][name]["peak"].is_number(), "{running}");
    }
    session.open_gate();
    session.finished(&process);
    client.call("colab_stop", json!({"keep": [], "timeout": 110}));

    let client = world.client();
    let row = row_of(&client, &process);
    assert_eq!((&row["metrics"], row.get("last_line")), (&json!({"loss": 970.5}), None));
    let (cell, notebook) = (text(&cell["run_id"]), text(&notebook["run_id"]));
    for (run, last) in [(&cell, 50), (&notebook, 40), (&process, 30)] {
        assert_eq!(series(&points(world, &client, run), "loss"), losses(1..=last));
    }
    let ids = json!([cell, notebook, process, plain["run_id"]]);
    let compared = client.reply("colab_run_metrics", json!({"run_ids": ids}));
    let runs = &compared.json()["runs"];
    let expected = json!({
        "count": 50, "first": 999.5, "last": 950.5, "min": 950.5, "max": 999.5, "last_step": 50,
    });
    assert_eq!(runs[0]["metrics"]["loss"], expected);
    assert!(runs[2]["metrics"]["memory_gib"]["max"].as_f64() > Some(0.27), "{runs}");
    assert!(text(&runs[3]["note"]).starts_with("No metrics"), "{runs}");
    assert_eq!(compared.blocks("image")[0]["mimeType"], "image/png");
    let latest = client.reply("colab_run_metrics", json!({"plot": false}));
    assert_eq!(
        (&latest.json()["runs"][0]["run_id"], latest.blocks("image").len()),
        (&json!(process), 0)
    );

    let unknown = client.reply("colab_run_metrics", json!({"run_id": cell, "names": ["los"]}));
    assert!(unknown.is_error() && unknown.text().contains(r#""loss""#), "{}", unknown.text());
    let data = world.write("data.csv", "x,y\n1,2\n");
    let refused = client.fail("colab_run_metrics", json!({"run_id": cell, "save_csv": "data.csv"}));
    assert_eq!(refused.code, "destination_exists");
    assert_eq!(fs::read_to_string(data).unwrap(), "x,y\n1,2\n");

    let shown =
        world.cli(&["metrics", &cell, "--name", "loss", "--plot", "loss.png"]).success().stdout;
    let line = shown.lines().find(|line| line.starts_with("loss")).unwrap();
    let words: Vec<&str> = line.split_whitespace().collect();
    assert_eq!(words[..7], ["loss", "50", "999.5", "950.5", "950.5", "999.5", "50"]);
    assert!(words[7].starts_with('█') && words[7].ends_with('▁'), "{shown}");
    assert!(fs::read(world.work().join("loss.png")).unwrap().starts_with(b"\x89PNG"));
}

#[test]
fn a_long_curve_is_the_same_from_any_server_and_after_its_cache_is_damaged() {
    let mut session = Session::start(World::local());
    let print = |first: u32, last: u32| {
        format!(
            "print(''.join(f'step {{n}} loss {{n % 9 + 1}}\\n' for n in range({first}, {last})), end='')\n"
        )
    };
    let run = session.spawn(&format!("{}{AT_GATE}{}", print(0, 30_000), print(30_000, 60_000)));
    let half = json!({"run_id": run, "until": "step 29999 ", "timeout": 110});
    assert_eq!(session.client.call("colab_run_status", half.clone())["matched"], true);
    // A second server follows the run too, and the first is replaced.
    let other = session.world.client();
    other.call("colab_run_status", half);
    session.restart();
    session.open_gate();
    assert_eq!(session.finished(&run)["status"], "succeeded");

    let expected: Vec<(i64, f64)> = (0..60_000).map(|step| (step, (step % 9 + 1) as f64)).collect();
    let is_exact = |client| series(&points(&session.world, client, &run), "loss") == expected;
    assert!(is_exact(&session.client) && is_exact(&other));
    other.close();
    let folder = session.world.state_dir().join("runs").join(&run);
    for extension in ["points", "json"] {
        let mut files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        let file = files.find(|path| {
            path.extension() == Some(extension.as_ref())
                && path.to_string_lossy().contains("/metrics.")
        });
        fs::write(file.expect("the curve is cached"), "cut").unwrap();
        assert!(is_exact(&session.client), "with its {extension} file cut");
    }
}

#[test]
fn a_nights_job_that_restarts_is_understood_in_three_calls_and_six_kilobytes() {
    let world = World::colab();
    let gate = world.root().join("gate");
    let program = format!(
        "import os, time
first = 1 if os.environ['COLAB_MCP_ATTEMPT'] == '1' else 401
for n in range(first, 1000):
    print(f'step {{n}}/999 loss {{1000 - n}}.5 accuracy {{n / 1000}} lr 0.001')
    while n == 500 and first == 1: time.sleep(0.05)
while not os.path.exists({gate:?}): time.sleep(0.05)
open('model.pt', 'w').write('weights'); print('Writing model shards')"
    );
    world.write("project/train.py", program);
    let (evening, observer) = (world.client(), world.client());
    let arguments = json!({"source": "project", "argv": ["python", "train.py"]});
    let started = evening.reply("colab_job_start", arguments);
    let job = text(&started.json()["run_id"]);
    evening.close();

    let status = || observer.call("colab_run_status", json!({"run_id": job, "timeout": 0.3}));
    eventually("it is halfway", || status()["progress"]["step"] == 500);
    world.standin().reclaim(&world.standin().vm().endpoint);
    eventually("the second attempt has been sampled on its GPU", || {
        let status = status();
        status["progress"]["step"] == 999 && status["resources"]["gpu_percent"].is_object()
    });
    fs::write(gate, "").unwrap();
    eventually("it has ended", || status()["ended_at"].is_string());

    let morning = world.client();
    let ended = morning.reply("colab_run_status", json!({"run_id": job}));
    let curves = morning.reply("colab_run_metrics", json!({"run_id": job}));
    let bytes = started.text().len() + ended.text().len() + curves.text().len();
    println!("a night's job: 3 calls, {bytes} bytes of text");
    assert!(bytes <= 6000, "{bytes}:\n{}\n{}\n{}", started.text(), ended.text(), curves.text());
    let ended = ended.json();
    assert_has(&ended, json!({"status": "succeeded", "progress": {"step": 999, "total": 999}}));
    assert_has(&ended["metrics"], json!({"loss": 1.5, "accuracy": 0.999}));
    assert_eq!(kinds(&ended), [""; 0]);
    assert_eq!(
        (curves.json()["runs"][0]["restarts"].as_u64(), curves.blocks("image").len()),
        (Some(1), 1)
    );

    let rows = points(&world, &morning, &job);
    assert_eq!(series(&rows, "loss"), losses((1..=500).chain(401..=999)));
    let attempts = rows.iter().filter(|row| row.name == "loss").map(|row| row.attempt);
    assert!(attempts.eq([1; 500].into_iter().chain([2; 599])));
}
