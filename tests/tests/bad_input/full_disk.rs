//! The state directory's disk has no byte free, and another program takes any that is freed.

use colab_mcp_tests::*;

const DISK_BYTES: u64 = 20 << 20;

fn on_small_disk(world: World) -> Option<(World, Disk)> {
    let disk = Disk::mount(&world.state_dir(), DISK_BYTES)?;
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "0.2").set("COLAB_MCP_JOB_HOLD_MINUTES", "0.02");
    Some((world, disk))
}

fn wait_for_release(world: &World) {
    eventually("the runtime is released", || world.standin().assignments().is_empty());
}

#[test]
fn the_bill_has_a_ceiling_when_a_server_stops_sessions_on_a_full_disk() {
    let Some((world, disk)) = on_small_disk(World::colab()) else { return };
    let session = Session::start(world.clone());
    let client = &session.client;
    client.call("colab_start", json!({"session": "quiet", "gpu": "CPU", "timeout": 600}));
    let code = format!("{AT_GATE}print('no room for this', flush=True); time.sleep(600)");
    let arguments = json!({"session": "s", "argv": session.python(&code)});
    let run = client.call("colab_process_start", arguments)["process_id"].clone();
    let full = disk.fill();
    session.open_gate();
    // The stop must get a new access token, which it has no room to keep.
    world.standin().expire_access_tokens();
    // Each ping is a write, and these are more than the log has room for at once.
    for _ in 0..300 {
        client.call("colab_keepalive", json!({"session": "quiet"}));
    }

    let stopped = client.call("colab_stop", json!({"session": "quiet"}));
    assert_eq!(stopped["runtime_released"], true, "{stopped}");
    let forced = client.call("colab_stop", json!({"session": "s", "force": true}));
    assert_eq!(forced["runtime_released"], true, "{forced}");
    assert_eq!(world.standin().assignments().len(), 0);

    world.kill_everything();
    drop(full);
    let client = world.client();
    assert_eq!(client.call("colab_sessions", json!({})), json!([]));
    let status = client.call("colab_run_status", json!({"run_id": run}));
    assert_has(&status, json!({"status": "cancelled", "cause": "session_stopped"}));
}

#[test]
fn the_bill_has_a_ceiling_when_fresh_processes_start_on_a_full_disk() {
    let Some((world, disk)) = on_small_disk(World::colab()) else { return };
    for name in ["a", "b"] {
        world.cli(&["start", name, "--gpu", "CPU"]).success();
    }
    world.kill_everything();
    // Whatever filled the disk has also won the room of the index that SQLite writes anew.
    std::fs::remove_file(world.state_dir().join("store.sqlite3-shm")).unwrap();
    let _full = disk.fill();

    let client = world.client();
    assert_eq!(client.call("colab_sessions", json!({})).as_array().unwrap().len(), 2);
    let stops = [world.start_cli(&["stop", "a"]), world.start_cli(&["stop", "b", "--force"])];
    for stop in stops {
        stop.finish().success();
    }
    assert_eq!(world.standin().assignments().len(), 0);
    assert!(world.cli(&["status"]).success().stdout.contains("No sessions."));
}

#[test]
fn the_bill_has_a_ceiling_when_an_idle_release_finds_the_disk_full() {
    let Some((world, disk)) = on_small_disk(World::colab()) else { return };
    let client = world.client();
    let arguments = json!({"session": "s", "gpu": "CPU", "idle_minutes": 0.1, "timeout": 600});
    let started = client.call("colab_start", arguments);
    let session = Session { client, world: world.clone(), started };
    let run = session.spawn(
        "import os, time\nwhile not os.path.exists('gate'): time.sleep(0.01)\nos.remove('gate')",
    );
    let _full = disk.fill();
    session.client.close();
    session.open_gate();

    wait_for_release(&world);
    let client = world.client();
    eventually("the record has ended", || client.call("colab_sessions", json!({})) == json!([]));
    assert_eq!(client.call("colab_run_status", json!({"run_id": run}))["status"], "succeeded");
}

#[test]
fn the_bill_has_a_ceiling_when_a_job_is_cancelled_or_ends_on_a_full_disk() {
    let Some((world, disk)) = on_small_disk(World::colab()) else { return };
    let client = world.client();
    let submit = |name: &str| {
        let script = "touch \"$0.began\"; until [ -e \"$0\" ]; do sleep 0.05; done; echo done";
        let gate = world.root().join(name);
        let job = json!({"argv": ["sh", "-c", script, gate], "gpu": "CPU", "timeout": 0});
        let id = text(&client.call("colab_job_start", job)["run_id"]);
        eventually("the program runs", || gate.with_extension("began").exists());
        id
    };
    let (cancelled, ending) = (submit("cancelled"), submit("ending"));
    let _full = disk.fill();
    client.close();

    world.write(world.root().join("ending"), "");
    world.cli(&["job", "cancel", &cancelled]).success();
    wait_for_release(&world);
    let arguments = json!({"run_id": ending, "timeout": 100});
    let status = world.client().call("colab_run_status", arguments);
    assert!(status["exit_code"] == 0 && status["ended_at"].is_string(), "{status}");
}

#[test]
fn a_forced_stop_releases_even_if_the_store_has_lost_its_reserve() {
    let Some((world, disk)) = on_small_disk(World::colab()) else { return };
    world.cli(&["start", "s", "--gpu", "CPU"]).success();
    world.kill_everything();
    // Any other program that opens the database deletes the log when it closes it.
    let script =
        "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('VACUUM'); db.close()";
    let mut vacuum = world.command(python("current"));
    vacuum.args(["-c", script]).arg(world.state_dir().join("store.sqlite3"));
    assert!(vacuum.status().unwrap().success());
    let full = disk.fill();

    let said = world.cli(&["stop", "--force"]).failure().stderr;
    assert!(said.contains("was released, but that could not be recorded"), "{said}");
    assert_eq!(world.standin().assignments().len(), 0);
    drop(full);
    world.cli(&["stop"]).success();
    assert!(world.cli(&["status"]).success().stdout.contains("No sessions."));
}

#[test]
fn a_first_look_and_a_local_stop_need_no_room() {
    let Some((world, disk)) = on_small_disk(World::local()) else { return };
    let full = disk.fill();
    assert!(world.cli(&["status"]).success().stdout.contains("No sessions."));
    drop(full);

    let session = Session::start(world);
    let _full = disk.fill();
    let stopped = session.client.call("colab_stop", json!({}));
    assert_eq!(stopped["runtime_released"], true, "{stopped}");
}

#[test]
fn our_own_copying_leaves_the_last_of_the_disk_free() {
    let Some((world, _disk)) = on_small_disk(World::colab()) else { return };
    let has_reserve = || {
        let probe = world.state_dir().join("probe");
        let written = std::fs::write(&probe, vec![0; DISK_BYTES as usize / 25]);
        std::fs::remove_file(probe).and(written).is_ok()
    };
    let session = Session::start(world.clone());
    // It would fit, but only by using most of the reserve.
    let mut free = world.command("stat");
    let free = free.args(["-f", "-c", "%a"]).arg(world.state_dir()).output().unwrap().stdout;
    let free: usize = 4096 * String::from_utf8(free).unwrap().trim().parse::<usize>().unwrap();
    world.write("project/data.bin", vec![1; free - (100 << 10)]);
    let job = json!({"argv": ["true"], "source": "project", "gpu": "CPU"});
    let refused = session.client.fail("colab_job_start", job);
    assert!(refused.message.contains("nearly full"), "{refused:?}");

    std::fs::write(world.state_dir().join("other"), vec![0; free - (3 << 20)]).unwrap();
    let run = session.spawn("print('x' * 5_000_000)");
    eventually("the run's end is known", || {
        session.client.call("colab_run_status", json!({"run_id": run}))["status"] == "succeeded"
    });
    let held = session.client.fail("colab_stop", json!({}));
    assert!(held.message.contains("nearly full"), "{held:?}");
    assert!(has_reserve());
}

#[test]
fn the_bill_has_a_ceiling_on_a_full_disk_with_the_journal_of_a_network_file_system() {
    let Some((world, disk)) = on_small_disk(World::colab()) else { return };
    world.cli(&["status"]).success();
    assert_eq!(world.sql("PRAGMA journal_mode = DELETE"), "delete");
    world.cli(&["start", "s", "--gpu", "CPU"]).success();
    world.kill_everything();
    let _full = disk.fill();

    world.cli(&["stop"]).success();
    assert_eq!(world.standin().assignments().len(), 0);
    assert!(world.cli(&["status"]).success().stdout.contains("No sessions."));
}
