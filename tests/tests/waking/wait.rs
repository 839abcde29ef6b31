//! `colab-mcp wait`.

use colab_mcp_tests::process::SIGINT;

use super::*;

#[test]
fn wait_drives_a_job_and_exits_by_each_outcome() {
    let world = World::colab();
    // So that nothing but `wait` carries the jobs on.
    world.set("COLAB_MCP_DETACH", "off");
    let client = world.client();
    let submit = |code: &str, more: Value| {
        let mut arguments = job(&world, code, more);
        arguments["timeout"] = json!(0);
        text(&client.call("colab_job_start", arguments)["run_id"])
    };
    let good = "gate('begin'); train(0.04); open('model.txt', 'w').write('x'); gate('end')";
    let good = submit(good, json!({"output_dir": "out", "label": "good\u{1b}[31m"}));
    let bad = submit("gate('begin'); train('nan'); gate('end')", json!({}));
    let failing = submit("sys.exit(7)", json!({}));
    client.close();
    let wait = |runs: &[&str], code: i32| {
        let finished = world.cli(&[&["wait"], runs].concat());
        assert_eq!(finished.status.code(), Some(code), "{finished:?}");
        assert!(finished.stdout.len() < 700 * runs.len(), "{finished:?}");
        finished.stdout
    };

    let interrupted = world.start_cli(&["wait", &good]);
    interrupted.wait_for_line("waiting");
    interrupted.signal(SIGINT);
    assert_eq!(interrupted.wait().status.code(), Some(130));

    open(&world, "begin");
    assert_says(
        &wait(&[&good, &bad], 4),
        &[&good, &format!("job {bad} is running"), "Alert nan: "],
    );
    // The alert has been told, so it does not end the next wait.
    let again = world.start_cli(&["wait", &bad, &good]);
    again.wait_for_line("waiting");
    open(&world, "end");
    let again = again.wait();
    assert_eq!(again.status.code(), Some(5), "{again:?}");
    assert_says(&again.stdout, &[&format!("job {bad} succeeded"), "Alert nan: "]);

    let results = format!("Results: {}", world.work().join("out").display());
    assert_says(&wait(&[&good], 0), &["\"good\" succeeded", "step 30", "loss 0.04", &results]);
    assert!(world.work().join("out/model.txt").exists());
    assert_says(&wait(&[&good, &bad, &failing], 3), &[&format!("job {failing} failed"), "7"]);
    assert_eq!(wait(&[&good, "nothing"], 1), "");
    assert_eq!(world.standin().assignments().len(), 0);
}
