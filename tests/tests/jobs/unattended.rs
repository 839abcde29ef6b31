//! Work goes on, and its bill ends, when our processes are suspended or this machine is rebooted.

use colab_mcp_tests::folders::files_under;
use colab_mcp_tests::process::{self, SIGCONT, SIGTSTP};
use colab_mcp_tests::{Fault, Program, Route, World, eventually, json};

/// A program that says `began`, and ends once the file `gate` is in the world's root.
fn gated(world: &World) -> [String; 4] {
    let script = "echo began; until [ -e \"$0\" ]; do sleep 0.05; done; touch \"$0.passed\"";
    ["sh", "-c", script, world.root().join("gate").to_str().unwrap()].map(str::to_owned)
}

fn submit(world: &World, options: &[&str]) -> Program {
    let argv = gated(world);
    let mut arguments = [&["job", "submit", "--gpu", "CPU"], options].concat();
    arguments.extend(argv.iter().map(String::as_str));
    world.start_cli(&arguments)
}

fn open_gate(world: &World) {
    world.write(world.root().join("gate"), "");
    eventually("the program has passed its gate", || world.root().join("gate.passed").exists());
}

fn press_ctrl_z(program: &Program) {
    program.signal(SIGTSTP);
    eventually("the command is suspended", || process::is_suspended(program.pid()));
}

fn wait_for_release(world: &World) {
    eventually("the runtime is released", || world.standin().assignments().is_empty());
}

#[test]
fn the_bill_has_a_ceiling_when_a_jobs_follower_is_suspended() {
    let world = World::colab();
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "0.2");
    let follower = submit(&world, &["--follow"]);
    follower.wait_for_line("began");
    press_ctrl_z(&follower);
    let pings = world.standin().vm().pings;
    eventually("pings go on", || world.standin().vm().pings > pings + 2);
    open_gate(&world);
    wait_for_release(&world);

    follower.signal(SIGCONT);
    assert!(follower.finish().success().stderr.contains("succeeded"));
}

#[test]
fn the_bill_has_a_ceiling_when_a_start_or_a_stop_is_suspended() {
    let world = World::colab();
    let standin = world.standin();
    let slow = standin.inject(Route::KernelStart, Fault::Hang);
    let start = world.start_cli(&["start", "s", "--gpu", "CPU"]);
    eventually("the start is under way", || slow.hits() > 0);
    press_ctrl_z(&start);
    eventually("another process has finished the start", || {
        world.cli(&["call", "sessions"]).success().json()[0]["status"] == "ready"
    });
    start.signal(SIGCONT);
    assert!(start.finish().success().stdout.contains(colab_mcp_tests::ACCOUNT));

    let slow = standin.inject(Route::UnassignPost, Fault::Hang);
    let stop = world.start_cli(&["stop"]);
    eventually("the stop is under way", || slow.hits() > 0);
    press_ctrl_z(&stop);
    wait_for_release(&world);
    stop.signal(SIGCONT);
    stop.finish().success();
}

#[test]
fn the_bill_has_a_ceiling_when_a_keepalive_in_a_terminal_is_suspended() {
    let world = World::colab();
    world.set("COLAB_MCP_DETACH", "off");
    let follower = submit(&world, &["--follow"]);
    follower.wait_for_line("began");
    follower.signal(SIGTSTP);
    follower.wait_for_line("not suspending");
    drop(follower);

    world.unset("COLAB_MCP_DETACH").set("COLAB_MCP_LOG_LEVEL", "DEBUG");
    let keepalive = world.start_cli(&["keepalive"]);
    keepalive.wait_for_line("took the background task");
    press_ctrl_z(&keepalive);
    open_gate(&world);
    wait_for_release(&world);
}

#[cfg(target_os = "linux")]
#[test]
fn the_bill_has_a_ceiling_when_a_client_is_suspended_with_its_server() {
    use std::fs::File;
    use std::io::Write;
    use std::os::unix::fs::OpenOptionsExt;

    let world = World::colab();
    world.set("COLAB_MCP_DETACH", "off");
    let client = world.client();
    let job = json!({"argv": gated(&world), "gpu": "CPU", "timeout": 0});
    client.call("colab_job_start", job);
    eventually("the job has a runtime", || !world.standin().assignments().is_empty());
    let log = format!("/proc/{}/fd/2", client.worker_pid());
    process::signal(client.pid(), process::SIGSTOP);
    eventually("the server is suspended", || process::is_suspended(client.pid()));
    // As hours of logging would, this fills the pipe that the supervisor no longer reads.
    let mut log = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(log).unwrap();
    while log.write(b" ").is_ok() {}
    open_gate(&world);
    wait_for_release(&world);
    process::signal(client.pid(), SIGCONT);
}

#[test]
fn the_bill_has_a_ceiling_once_any_command_is_run_after_a_reboot() {
    for command in [&["status"][..], &["auth", "status"]] {
        let world = World::colab();
        let follower = submit(&world, &["--follow"]);
        follower.wait_for_line("began");
        world.kill_everything();
        open_gate(&world);
        let vm = world.standin().vm();
        eventually("the runtime has recorded its end", || {
            let mut states = files_under(&vm.folder.join("tmp"));
            states.retain(|file| file.ends_with("state.json"));
            let read =
                |file: &std::path::PathBuf| std::fs::read_to_string(file).unwrap_or_default();
            !states.is_empty() && states.iter().all(|file| read(file).contains("ended_at"))
        });

        let shown = world.cli(command).success().stdout;
        if command == ["status"] {
            let job = shown.lines().find(|line| line.ends_with("began")).expect(&shown);
            assert!(!job.contains("running"), "{shown}");
        }
        wait_for_release(&world);
    }
}

#[test]
fn a_keep_alive_that_nobody_does_is_not_called_healthy() {
    let world = World::colab();
    world.set("COLAB_MCP_DETACH", "off");
    world.cli(&["start", "s", "--gpu", "CPU"]).success();
    assert_eq!(world.cli(&["call", "keepalive"]).success().json()["status"], "healthy");
    world.sql(
        "UPDATE sessions SET record = json_set(record, '$.keepalive.tried_at', '2020-01-01T00:00:00Z')",
    );
    let shown = world.cli(&["status"]).success().stdout;
    assert!(shown.contains(" overdue ") && !shown.contains("healthy"), "{shown}");
    let overview = world.cli(&["call", "run_status"]).success().json();
    assert_eq!(overview["sessions"][0]["keepalive_status"], "overdue");
}
