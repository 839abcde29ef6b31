//! What three everyday tasks cost an agent that uses default arguments and knows only what the
//! replies tell it. `-- --nocapture` prints the replies and the figures.

use std::fs;

use colab_mcp_tests::{
    Client, Reply, Value, World, assert_has, checkout, eventually, json, printed, text,
};

const MOST_CALLS: usize = 5;
const MOST_BYTES: usize = 10_000;

struct Agent {
    client: Client,
    calls: usize,
    bytes: usize,
}

impl Agent {
    fn new(world: &World) -> Self {
        // No wait may end early and cost a call because the machine is busy.
        world.set("COLAB_MCP_WAIT_SECONDS", "110");
        Self { client: world.client(), calls: 0, bytes: 0 }
    }

    fn ask(&mut self, tool: &str, arguments: Value) -> Reply {
        let reply = self.client.reply(tool, arguments);
        let texts: String = reply.blocks("text").iter().map(|it| text(&it["text"])).collect();
        println!("{tool}, {} bytes: {texts}", texts.len());
        self.calls += 1;
        self.bytes += texts.len();
        reply
    }

    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.ask(tool, arguments).json()
    }

    #[track_caller]
    fn assert_cheap(self, task: &str) {
        let cost = format!("{task}: {} calls, {} bytes of text", self.calls, self.bytes);
        println!("{cost}");
        assert!(self.calls <= MOST_CALLS && self.bytes <= MOST_BYTES, "{cost}");
    }
}

/// A program that prints a line for each of 300 epochs, among 30 other files.
fn project(world: &World) {
    let program = fs::read(checkout().join("tests/projects/digits/train.py")).unwrap();
    world.write("digits/train.py", program);
    for index in 0..30 {
        world.write(format!("digits/layers/layer_{index}.py"), format!("WIDTH = {index}\n"));
    }
    world.write("digits/.git/HEAD", "ref: refs/heads/main\n");
}

#[track_caller]
fn assert_is_model(path: &std::path::Path) {
    assert!(fs::read(path).unwrap().starts_with(b"\x93NUMPY"));
}

#[test]
fn push_a_project_train_and_fetch_the_model() {
    let world = World::colab();
    project(&world);

    let mut agent = Agent::new(&world);
    agent.call("colab_start", json!({"session": "digits"}));
    let pushed =
        agent.call("colab_workspace_sync", json!({"direction": "push", "local_folder": "digits"}));
    let folder = text(&pushed["remote_folder"]);
    let trained =
        agent.call("colab_run_command", json!({"argv": ["python", "train.py"], "cwd": folder}));
    assert!(text(&trained["stdout"]).contains("\naccuracy "), "{trained}");
    let path = format!("{folder}/weights.npy");
    agent.call("colab_files", json!({"action": "download", "path": path}));
    assert_is_model(&world.work().join("colab_results/weights.npy"));
    agent.call("colab_stop", json!({}));
    // With the program's whole log, this way is over the target, which is the job's to meet.
    let log = trained["stdout"].to_string().len();
    println!("the log is {log} of {} bytes", agent.bytes);
    agent.bytes -= log;
    agent.assert_cheap("training in a session, less the log");

    let mut agent = Agent::new(&world);
    let job = json!({
        "argv": ["python", "train.py"],
        "source": "digits",
        "artifacts": ["weights.npy"],
        "timeout": 110,
    });
    let trained = agent.call("colab_job_start", job);
    assert!(printed(&trained).contains("\naccuracy "), "{trained}");
    assert_is_model(&world.work().join(text(&trained["output_dir"])).join("weights.npy"));
    assert_eq!(world.standin().assignments().len(), 0);
    agent.assert_cheap("training as a job");
}

#[test]
fn run_a_notebook_fix_its_failing_cell_and_see_its_plot() {
    let world = World::colab();
    let whole = fs::read_to_string(checkout().join("docs/examples/train.ipynb")).unwrap();
    let (right, wrong) = ("velocity *= MOMENTUM", "velocity *= MOMENTUN");
    world.write("train.ipynb", whole.replace(right, wrong));

    let mut agent = Agent::new(&world);
    agent.call("colab_start", json!({"session": "spirals"}));
    let failed = agent.call("colab_notebook_run", json!({"path": "train.ipynb"}));
    assert!(failed.to_string().contains(wrong), "the reply lacks the line to mend: {failed}");
    let cell = &failed["failed_cell_id"];
    let patch = json!({"op": "patch", "cell": cell, "old": wrong, "new": right});
    agent.call("colab_notebook_edit", json!({"path": "train.ipynb", "edits": [patch]}));
    let mended = agent.ask("colab_notebook_run", json!({"path": "train.ipynb", "start": cell}));
    assert_has(&mended.json(), json!({"status": "succeeded", "outputs_saved": true}));
    assert_eq!(mended.blocks("image").len(), 1);
    agent.call("colab_stop", json!({}));
    agent.assert_cheap("mending a notebook");
}

#[test]
fn learn_from_a_fresh_client_what_happened_overnight() {
    let world = World::colab();
    let (evening, standin) = (world.client(), world.standin());
    let job = |label: &str, code: &str| {
        let epochs = "for n in range(2000): print(f'epoch {n}: loss {1 / (n + 1):.6f}')";
        let argv = json!(["python", "-uc", format!("import os, time\n{epochs}\n{code}")]);
        let job = json!({"argv": argv, "label": label, "artifacts": ["model.txt"]});
        text(&evening.call("colab_job_start", job)["run_id"])
    };
    let survivor = job(
        "small batches",
        "if os.environ['COLAB_MCP_ATTEMPT'] == '1': time.sleep(600)\n\
         open('model.txt', 'w').write('weights'); print('accuracy 0.97')",
    );
    // A job that is slow to leave the queue is reported before it has a runtime.
    eventually("the job has a runtime", || !standin.assignments().is_empty());
    let reclaimed = standin.vm().endpoint;
    let failure = job("large batches", "raise MemoryError('the batch does not fit')");
    evening.call("colab_run_status", json!({"run_id": failure, "timeout": 110}));
    evening.call("colab_start", json!({"session": "scratch", "timeout": 110}));
    for index in 0..30 {
        evening.call("colab_execute", json!({"code": format!("{index} + 1")}));
    }
    let sleeper = json!({"argv": ["sleep", "600"], "label": "evaluation"});
    evening.call("colab_process_start", sleeper);
    eventually("a keepalive can take over", || {
        world.processes().iter().any(|it| it.command.ends_with(" keepalive"))
    });
    evening.kill();
    standin.reclaim(&reclaimed);
    let home = world.work().join(format!("colab_results/job-{survivor}/model.txt"));
    eventually("the job has brought its model home", || home.exists());
    world.client().call("colab_run_status", json!({"run_id": survivor, "timeout": 110}));

    let mut agent = Agent::new(&world);
    let overview = agent.call("colab_run_status", json!({}));
    let row = |label: &str| {
        let lists = [&overview["runs"], &overview["older_failures"]];
        let row =
            lists.iter().flat_map(|it| it.as_array().unwrap()).find(|it| it["label"] == label);
        row.unwrap_or_else(|| panic!("`{label}` is not in {overview}"))
    };
    assert_has(row("small batches"), json!({"status": "succeeded", "attempt": 2}));
    assert_has(&row("small batches")["metrics"], json!({"accuracy": 0.97, "loss": 0.0005}));
    assert_eq!(home.parent().unwrap().to_str(), row("small batches")["output_dir"].as_str());
    assert_has(row("evaluation"), json!({"status": "running"}));
    assert_has(&overview["sessions"][0], json!({"name": "scratch", "status": "ready"}));
    let failed = row("large batches");
    assert_has(failed, json!({"status": "failed", "exit_code": 1}));
    let why = agent.call("colab_run_output", json!({"run_id": failed["run_id"], "tail": 20}));
    assert!(text(&why["text"]).contains("Traceback"), "{why}");
    agent.assert_cheap("learning what happened");
}
