//! No process can stall the others, whether it is frozen with a lock held or has locked the store.

use std::thread::sleep;
use std::time::{Duration, Instant};

use colab_mcp_tests::process::{SIGCONT, SIGKILL, SIGSTOP, SIGTSTP};
use colab_mcp_tests::*;

/// Longer than it takes to kill a frozen holder. Only a wait can show that nobody is killed.
const LONG_ENOUGH: Duration = Duration::from_secs(27);

/// Hands over a job that writes `result` once the gate is open, and waits until it runs.
fn submit_gated(world: &World, client: &Client) -> Value {
    let script = "echo x >> \"$0.began\"; until [ -e \"$0\" ]; do sleep 0.05; done; echo 7 >result";
    let argv = json!(["sh", "-c", script, world.root().join("gate")]);
    let job = json!({"argv": argv, "gpu": "CPU", "output_dir": "out", "timeout": 0});
    let id = client.call("colab_job_start", job)["run_id"].clone();
    eventually("the program runs", || world.root().join("gate.began").exists());
    id
}

/// Opens the gate, and checks that the job ran once, saved its result and released its runtime.
fn finish_job(world: &World) {
    world.write(world.root().join("gate"), "");
    eventually("the runtime is released", || world.standin().assignments().is_empty());
    let read = |path| std::fs::read_to_string(path).unwrap();
    assert_eq!(read(world.work().join("out/result")), "7\n");
    assert_eq!(read(world.root().join("gate.began")), "x\n");
    assert_eq!(world.standin().vms().len(), 1);
}

fn freeze(pid: u32) {
    process::signal(pid, SIGSTOP);
    eventually("it is stopped", || process::is_suspended(pid));
}

fn keepalive(world: &World) -> u32 {
    let pid = eventually_some("a keepalive runs", || {
        let found = world.processes().into_iter().find(|it| it.command.ends_with(" keepalive"));
        found.map(|process| process.pid)
    });
    eventually("it has its lock", || {
        !world.cli(&["status"]).success().stdout.contains("not running")
    });
    pid
}

/// Two servers and no keepalive. The first does the background task of the one session.
fn two_servers() -> (Session, Client) {
    let world = World::colab();
    world.set("COLAB_MCP_DETACH", "off").set("COLAB_MCP_LOG_LEVEL", "DEBUG");
    let session = Session::start(world.clone());
    eventually("the first has the task", || session.client.log().contains("took the background"));
    let second = world.client();
    second.call("colab_sessions", json!({}));
    (session, second)
}

/// Runs Python with the store's path as its argument.
fn python_on_store(world: &World, script: &str) -> Program {
    let mut command = world.command(python("current"));
    command.args(["-Suc", script]).arg(world.state_dir().join("store.sqlite3"));
    Program::start(world, command)
}

/// Another program, which keeps a write transaction open until its input is closed.
fn lock_store(world: &World) -> Program {
    let script = "import sqlite3, sys\ndb = sqlite3.connect(sys.argv[1], 60)\n\
        db.execute('BEGIN IMMEDIATE'); print('locked'); sys.stdin.read()";
    let locker = python_on_store(world, script);
    locker.wait_for_line("locked");
    locker
}

#[test]
fn the_bill_has_a_ceiling_when_a_worker_is_frozen_and_another_server_is_up() {
    let world = World::colab();
    world.set("COLAB_MCP_DETACH", "off");
    let first = world.client();
    let job = submit_gated(&world, &first);
    let _second = world.client();
    let frozen = first.worker_pid();
    freeze(frozen);
    finish_job(&world);

    // It cannot wake, and its client carries on with a new worker.
    assert!(!process::is_alive(frozen));
    let status = first.call("colab_run_status", json!({"run_id": job, "timeout": 100}));
    assert_eq!(status["status"], "succeeded", "{status}");
}

#[test]
fn the_bill_has_a_ceiling_when_the_only_worker_is_frozen() {
    let world = World::colab();
    let client = world.client();
    submit_gated(&world, &client);
    keepalive(&world);
    freeze(client.worker_pid());
    finish_job(&world);
}

#[test]
fn the_bill_has_a_ceiling_once_any_command_is_run_after_the_keepalive_froze() {
    let world = World::colab();
    let client = world.client();
    submit_gated(&world, &client);
    keepalive(&world);
    client.close();
    // By now any spare ones, which lost the race for the lock, have gone.
    let is_keepalive = |it: &&process::Process| it.command.ends_with(" keepalive");
    eventually("one is left", || world.processes().iter().filter(is_keepalive).count() == 1);
    freeze(keepalive(&world));
    world.cli(&["auth", "status"]).success();
    finish_job(&world);
}

#[test]
fn no_process_stalls_the_others_by_freezing_in_the_middle_of_a_stop() {
    let world = World::colab();
    world.set("COLAB_MCP_DETACH", "off");
    world.cli(&["start", "s", "--gpu", "CPU"]).success();
    let slow = world.standin().inject(Route::UnassignPost, Fault::Hang);
    let first = world.start_cli(&["stop"]);
    slow.wait_until_hit();
    freeze(first.pid());

    world.cli(&["call", "stop", r#"{"timeout": 100}"#]).success();
    assert!(world.standin().assignments().is_empty() && !process::is_alive(first.pid()));
}

#[test]
fn no_process_stalls_the_others_by_freezing_inside_a_transaction() {
    let world = World::colab();
    world.set("COLAB_MCP_DETACH", "off");
    world.cli(&["start", "s", "--gpu", "CPU"]).success();
    world.sql(
        "CREATE TRIGGER endless AFTER INSERT ON runs BEGIN SELECT count(*) FROM
            (WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n); END",
    );
    let writer = world.start_cli(&["call", "execute", r#"{"code": "1"}"#]);
    let try_to_write =
        "import sqlite3, sys; sqlite3.connect(sys.argv[1], 2).execute('BEGIN IMMEDIATE')";
    eventually("its transaction is open", || {
        python_on_store(&world, try_to_write).finish().stderr.contains("database is locked")
    });
    freeze(writer.pid());

    world.cli(&["stop"]).success();
    assert!(world.standin().assignments().is_empty() && !process::is_alive(writer.pid()));
    assert_eq!(world.sql("SELECT count(*) FROM runs"), "0");
}

#[test]
fn nobody_is_killed_when_all_processes_stop_together() {
    let (session, second) = two_servers();
    let (holder, waiter) = (session.client.worker_pid(), second.worker_pid());
    // The waiter sees the holder stopped both before and after the gap.
    freeze(holder);
    sleep(Duration::from_secs(3));
    freeze(waiter);
    sleep(LONG_ENOUGH);
    process::signal(waiter, SIGCONT);
    sleep(Duration::from_secs(3));
    process::signal(holder, SIGCONT);

    assert_eq!(session.value("6 * 7"), "42");
    assert_eq!((session.client.worker_pid(), second.worker_pid()), (holder, waiter));
}

#[test]
fn nobody_is_killed_who_is_slow_or_is_suspended_with_no_lock() {
    let (session, _second) = two_servers();
    let run = session.spawn(&format!("print('began', flush=True){AT_GATE}"));
    session.world.unset("COLAB_MCP_DETACH");
    let arguments = json!({"run_id": run, "timeout": 110}).to_string();
    let suspended = session.world.start_cli(&["call", "run_status", &arguments]);
    // The command starts this one, and listens for Ctrl+Z before it does.
    eventually("a keepalive runs", || {
        session.world.processes().iter().any(|it| it.command.ends_with(" keepalive"))
    });
    suspended.signal(SIGTSTP);
    eventually("the command is suspended", || process::is_suspended(suspended.pid()));

    let (slow, began) = (session.client.worker_pid(), Instant::now());
    while began.elapsed() < LONG_ENOUGH {
        process::signal(slow, SIGSTOP);
        sleep(Duration::from_secs(3));
        process::signal(slow, SIGCONT);
        sleep(Duration::from_millis(20));
    }
    assert_eq!(session.client.worker_pid(), slow);
    session.open_gate();
    suspended.signal(SIGCONT);
    suspended.finish().success();
}

#[test]
fn nobody_is_killed_or_robbed_of_a_lock_who_knows_only_the_lock_files() {
    let world = World::colab();
    world.set("COLAB_MCP_DETACH", "off").set("COLAB_MCP_KEEPALIVE_SECONDS", "0.2");
    world.cli(&["start", "s", "--gpu", "CPU"]).success();
    // This is all that a worker of the last release does to take a session's background task.
    let lock = format!("locks/{}.duty", world.sql("SELECT id FROM sessions"));
    let script = format!(
        "import fcntl, os, sys\nlock = open(os.path.dirname(sys.argv[1]) + '/{lock}', 'a')\n\
        fcntl.flock(lock, fcntl.LOCK_EX); print('locked'); sys.stdin.read()"
    );
    let older = python_on_store(&world, &script);
    older.wait_for_line("locked");
    freeze(older.pid());

    let _client = world.client();
    let pings = world.standin().vm().pings;
    sleep(LONG_ENOUGH);
    assert!(process::is_suspended(older.pid()));
    assert_eq!(world.standin().vm().pings, pings);
    older.signal(SIGKILL);
    eventually("the server has taken over", || world.standin().vm().pings > pings);
}

#[test]
fn a_locked_store_blocks_no_call_that_only_reads() {
    let session = Session::start(World::colab());
    let client = &session.client;
    let run = session.spawn(&format!("print('before', flush=True){AT_GATE}"));
    eventually("its output is home", || session.output(&run) == "before\n");
    let locker = lock_store(&session.world);
    // The run's end gives its follower something to write, and these are more than there are threads.
    session.open_gate();
    let writes: Vec<_> =
        (0..40).map(|_| client.start("colab_execute", json!({"code": "1"}))).collect();
    eventually("some have been turned away", || writes.iter().any(|call| call.is_answered()));

    assert_eq!(client.call("colab_health", json!({}))["ready"], true);
    assert_eq!(client.call("colab_sessions", json!({}))[0]["status"], "ready");
    assert_eq!(client.call("colab_run_status", json!({}))["runs"][0]["run_id"], run);
    assert_eq!(client.call("colab_run_status", json!({"run_id": run}))["run_id"], run);
    assert_eq!(session.output(&run), "before\n");
    assert!(writes.iter().any(|call| !call.is_answered()), "the reads waited for the writes");

    for write in writes {
        let error = write.wait().error();
        assert_eq!(error.code, "store_locked", "{}", error.message);
        assert!(error.message.contains("store.sqlite3 is locked by"), "{}", error.message);
        if cfg!(target_os = "linux") {
            assert_eq!(error.details["holder_pid"], locker.pid());
        }
    }
    locker.finish().success();
    assert_eq!(session.finished(&run)["status"], "succeeded");
    assert_eq!(session.value("6 * 7"), "42");
}

#[test]
fn the_bill_has_a_ceiling_when_a_forced_stop_finds_the_store_locked() {
    let session = Session::start(World::colab());
    let (client, world) = (&session.client, &session.world);
    world.cli(&["start", "other", "--gpu", "CPU"]).success();
    let locker = lock_store(world);

    let error = client.fail("colab_stop", json!({"session": "s", "force": true}));
    assert_eq!((&*error.code, &error.details["runtime_released"]), ("store_locked", &json!(true)));
    let said = world.cli(&["stop", "other", "--force"]).failure().stderr;
    assert!(said.contains("was released") && said.contains("is locked by"), "{said}");
    assert!(world.standin().assignments().is_empty());

    locker.finish().success();
    for name in ["s", "other"] {
        client.call("colab_stop", json!({"session": name}));
    }
    assert_eq!(client.call("colab_sessions", json!({})), json!([]));
}
