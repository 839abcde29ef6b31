//! `call`, `status` and `run` of a script.

use colab_mcp_tests::*;

#[test]
fn status_says_how_many_runs_it_leaves_out_and_can_list_them_all() {
    let session = Session::start(World::local());
    for number in 0..45 {
        session.execute(&number.to_string());
    }
    let count = |shown: &str| shown.lines().filter(|line| line.contains(" succeeded ")).count();
    let latest = session.world.cli(&["status"]).success().stdout;
    assert!(latest.contains(&format!("Showing {} of 45 runs", count(&latest))), "{latest}");
    let all = session.world.cli(&["status", "--all"]).success().stdout;
    assert!(count(&all) == 45 && !all.contains("Showing"), "{all}");
}

#[test]
fn call_and_status_work_with_no_server() {
    let world = World::colab();
    let call = |tool: &str, arguments: Value| world.cli(&["call", tool, &arguments.to_string()]);
    assert!(world.cli(&["status"]).success().stdout.starts_with("No sessions.\n\nNo runs.\n"));
    call("colab_start", json!({"session": "train"})).success();
    call("execute", json!({"code": "x = 6", "label": "set\x1b[2J"})).success();
    let result = call("execute", json!({"code": "x * 7"})).success().json();
    assert_eq!(result["outputs"][0]["data"]["text/plain"], "42");
    assert_eq!(world.cli(&["call", "sessions"]).success().json()[0]["name"], "train");

    let status = world.cli(&["status"]).success().stdout;
    let rows: Vec<Vec<&str>> =
        status.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[1][..5], ["train", "colab", "T4", "ready", "yes"], "{status}");
    assert_eq!(rows[4][..3], [&text(&result["run_id"]), "train", "succeeded"], "{status}");
    assert!(
        status.contains(&format!("about {} compute units", rows[1][6])) && !status.contains('\x1b')
    );

    assert!(call("execute", json!({})).failure().stderr.starts_with("invalid_argument: {"));
    assert!(world.cli(&["call", "execute", "{code"]).failure().stderr.contains("not JSON"));
    call("stop", json!({})).success();
    assert!(world.standin().assignments().is_empty());
}

#[test]
fn run_passes_on_a_scripts_streams_and_exit_code_and_always_releases() {
    let world = World::colab();
    let script = "\u{feff}import sys\r\nprint(__name__, sys.argv[1:])\r\nprint('oops', file=sys.stderr)\r\nsys.exit(3)\r\n";
    world.write("my train.py", script);
    let finished = world.cli(&[
        "run",
        "my train.py",
        "--gpu",
        "L4",
        "--output",
        "logs/out.txt",
        "--",
        "$HOME",
        "-x",
    ]);
    assert_eq!(
        (finished.status.code(), finished.stdout.as_str()),
        (Some(3), "__main__ ['$HOME', '-x']\n")
    );
    assert!(finished.stderr.contains("oops\n") && finished.stderr.contains("failed: exit code 3"));
    assert!(std::fs::read_to_string(world.work().join("logs/out.txt")).unwrap().contains("oops\n"));
    let vms = world.standin().vms();
    assert_eq!((vms[0].accelerator.as_str(), vms[0].ended.as_deref()), ("L4", Some("released")));

    world.write("slow.py", "import time\nprint('begun')\ntime.sleep(600)");
    let slow = world.start_cli(&["run", "slow.py"]);
    slow.wait_for_line("begun");
    // Had the closing of its terminal counted, Ctrl+C would be the second request, and not wait.
    slow.signal(libc::SIGHUP);
    slow.signal(libc::SIGINT);
    let finished = slow.finish();
    assert!(finished.status.code() == Some(130) && finished.stderr.contains("KeyboardInterrupt"));
    assert!(world.standin().assignments().is_empty());

    world.write("notes.txt", "");
    for (arguments, words) in [
        (&["run", "absent.py"][..], "absent.py"),
        (&["run", "notes.txt"], "neither .ipynb nor .py"),
        (&["run", "slow.py", "--gpu", "K80"], "`K80`"),
        (&["run", "slow.py", "--output", "slow.py"], "would overwrite"),
        (&["run", "slow.py", "--output", "notes.txt/log"], "cannot write"),
    ] {
        assert!(world.cli(arguments).failure().stderr.contains(words), "{arguments:?}");
    }
    assert_eq!(world.standin().vms().len(), 2);
}

#[test]
fn a_local_script_runs_among_its_own_files() {
    let world = World::local();
    world.write("project/helper.py", "answer = 42");
    world.write(
        "project/main.py",
        "import helper\nopen('made', 'w')\nprint(helper.answer, __file__)",
    );
    let printed = world.cli(&["run", "project/main.py"]).success().stdout;
    assert_eq!(printed, format!("42 {}\n", world.work().join("project/main.py").display()));
    assert!(world.work().join("project/made").exists());
    // The folder is the user's own, so we leave nothing in it and never clean it away.
    let names = std::fs::read_dir(world.work().join("project")).unwrap().flatten();
    let mut names: Vec<_> = names.map(|it| it.file_name().into_string().unwrap()).collect();
    names.retain(|name| name != "__pycache__");
    names.sort();
    assert_eq!(names, ["helper.py", "made", "main.py"]);
    assert!(!world.work().join("colab_results").exists());
    let listed = world.cli(&["clean"]).success().stdout;
    assert!(!listed.contains(&*world.work().join("project").to_string_lossy()), "{listed}");
}

#[test]
fn no_server_starts_a_runs_runtime_with_its_own_variables() {
    let world = World::local();
    world.set("WHOSE", "server");
    // With a session to look after, the server watches the store for more work.
    let server = Session::start(world.clone());
    world.set("WHOSE", "command").unset("COLAB_MCP_DETACH");
    world.write("show.py", "import os\nprint(os.environ['WHOSE'])");
    world.write("never.py", "open('ran', 'w')");

    // No local runtime can be launched while these locks are held.
    let hold_gate = |digit: u8| {
        let path = world.state_dir().join(format!("locks/local-{digit:x}"));
        let gate = std::fs::File::create(path).unwrap();
        gate.lock().unwrap();
        gate
    };
    let gates: Vec<_> = (0..16).map(hold_gate).collect();
    let [suspended, killed] = ["show.py", "never.py"].map(|file| {
        let command = world.start_cli(&["run", file]);
        command.wait_for_line("asking local");
        command
    });
    suspended.signal(libc::SIGTSTP);
    eventually("the command is suspended", || process::is_suspended(suspended.pid()));
    killed.signal(libc::SIGKILL);
    drop(gates);

    let ended = "SELECT count(*) FROM runs WHERE complete AND record LIKE '%never.py%'";
    eventually("the killed command's job ends", || world.sql(ended) != "0");
    assert!(!world.work().join("ran").exists());
    suspended.signal(libc::SIGCONT);
    assert_eq!(suspended.finish().success().stdout, "command\n");
    server.client.close();
}

#[test]
fn work_outlives_a_call_whose_terminal_closes_and_is_kept_alive_meanwhile() {
    let world = World::colab();
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "0.2");
    let session = Session::start(world.clone());
    session.client.close();
    let arguments = json!({"code": AT_GATE, "timeout": 600, "request_id": "r"}).to_string();
    let call = world.start_cli(&["call", "execute", &arguments]);
    session.wait_at_gate();
    // After a hang-up the call answers with what it already knows, so wait until it has heard.
    let running = "SELECT count(*) FROM runs WHERE status = 'running'";
    eventually("the cell is known to run", || world.sql(running) == "1");
    let executions = world.standin().executions().len();
    eventually("its activity is shown", || world.standin().executions().len() > executions + 2);
    call.signal(libc::SIGHUP);
    assert_eq!(call.finish().success().json()["status"], "running");
    session.open_gate();
    assert_eq!(world.cli(&["call", "execute", &arguments]).json()["status"], "succeeded");
}

#[test]
fn work_that_a_call_left_unfinished_is_finished_after_it_exits() {
    let session = Session::start(World::colab());
    let (world, standin) = (&session.world, session.world.standin());
    session.client.close();
    let call =
        |tool: &str, arguments: Value| world.start_cli(&["call", tool, &arguments.to_string()]);

    // The runtime is slower to answer than the call is prepared to wait.
    let held = standin.inject(Route::Socket, Fault::HoldBefore);
    let execute = call("execute", json!({"code": AT_GATE, "timeout": 0.1}));
    assert!(execute.wait_for_line("\"status\"").contains("unknown"));
    held.release();
    execute.finish().success();
    session.wait_at_gate();

    let held = standin.inject(Route::Socket, Fault::HoldBefore);
    let stop = call("stop", json!({"timeout": 0.1})).finish().success().json();
    assert_eq!(stop["status"], "pending");
    held.release();
    eventually("it is released", || standin.assignments().is_empty());
}
