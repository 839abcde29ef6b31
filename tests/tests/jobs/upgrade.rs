//! Work that the first release began goes on under this build.

use std::{env, fs};

use colab_mcp_tests::{AT_GATE, Client, Era, Session, World, assert_has, json, printed, text};

use super::Bench;

fn released_client(world: &World) -> Client {
    let folder = env::var("COLAB_MCP_RELEASED_BINARIES").expect("run scripts/check-upgrade");
    let mut command = world.command(format!("{folder}/colab-mcp"));
    command.arg("serve");
    let client = Client::spawn(world, command, Era::Initialize);
    client.open();
    client
}

#[test]
#[ignore = "needs a build of the first release: run scripts/check-upgrade"]
fn a_released_session_and_its_keepers_go_on() {
    let world = World::colab();
    let client = released_client(&world);
    let started = client.call("colab_start", json!({"session": "s", "gpu": "CPU", "timeout": 100}));
    let mut session = Session { client, world: world.clone(), started };
    session.execute("kept = 42\nopen('model.pt', 'w').write('weights')");
    let waits = format!("print('before', flush=True){AT_GATE}print('after')");
    let (cell, process) = (session.begin(&waits), session.spawn(&waits));
    let endless = session.spawn("import time; time.sleep(3600)");
    session.wait_at_gate();
    world.kill_everything();

    session.client = world.client();
    let queued = session.begin("print(kept)");
    session.client.call("colab_run_cancel", json!({"run_id": endless}));
    assert_eq!(session.finished(&endless)["status"], "cancelled");
    session.open_gate();
    for run in [&cell, &process] {
        assert_eq!(session.finished(run)["status"], "succeeded");
        assert_eq!(session.output(run), "before\nafter\n");
    }
    assert_eq!(session.read("arrived"), "xx", "each ran once");
    assert_eq!(printed(&session.finished(&queued)), "42\n");
    assert_eq!(session.finished(&session.spawn("print('new')"))["status"], "succeeded");

    let stopped = session.client.call("colab_stop", json!({"timeout": 100}));
    let saved = world.work().join(text(&stopped["saved"]["local_folder"]));
    assert_eq!(fs::read_to_string(saved.join("model.pt")).unwrap(), "weights");
    assert!(world.standin().assignments().is_empty());
}

#[test]
#[ignore = "needs a build of the first release: run scripts/check-upgrade"]
fn released_jobs_end_resume_and_can_be_cancelled() {
    let world = World::colab();
    fs::create_dir(world.root().join("outside")).unwrap();
    world.set("COLAB_MCP_MAX_RUNTIMES", "3").write("project/input.txt", "input");
    let mut bench = Bench { client: released_client(&world), world };
    let arguments = |name: &str| {
        json!({"source": "project", "checkpoints": ["model.pt"], "artifacts": ["done.txt"],
            "output_dir": format!("out/{name}"), "request_id": name})
    };
    let code = |name: &str| {
        format!(
            "print(read('input.txt'), read('model.pt'), flush=True)\n\
            if attempt == 1: write('model.pt', '{name}'); gate('{name}')\n\
            write('done.txt', read('model.pt'))"
        )
    };
    let [lost, ends, cancelled] = ["lost", "ends", "cancelled"].map(|name| {
        let job = bench.submit(&code(name), arguments(name));
        bench.arrives(&format!("{name}/model.pt"), name);
        job
    });
    bench.world.kill_everything();

    bench.client = bench.world.client();
    assert_eq!(bench.submit(&code("ends"), arguments("ends")), ends, "a repeat finds its job");
    bench.open("ends");
    assert_has(&bench.finished(&ends), json!({"status": "succeeded", "attempt": 1}));
    bench.client.call("colab_run_cancel", json!({"run_id": cancelled}));
    assert_eq!(bench.finished(&cancelled)["status"], "cancelled");
    bench.world.standin().reclaim(&bench.world.standin().vms()[0].endpoint);
    assert_has(&bench.finished(&lost), json!({"status": "succeeded", "attempt": 2}));
    assert_eq!(
        bench.log(&lost),
        "input None\n\n--- attempt 2, on CPU, after runtime_lost ---\ninput lost\n"
    );
    for (path, content) in
        [("ends/done.txt", "ends"), ("lost/done.txt", "lost"), ("cancelled/model.pt", "cancelled")]
    {
        assert_eq!(bench.home(path).as_deref(), Some(content));
    }
    assert_eq!(bench.assert_released(), 4);
}
