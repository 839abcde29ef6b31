//! Durable processes.

use colab_mcp_tests::*;

#[test]
fn a_process_is_started_watched_and_read_byte_for_byte() {
    let session = Session::start(World::colab());
    let client = &session.client;
    std::fs::create_dir(session.path("sub dir")).unwrap();
    // `print` writes a line in pieces, and `until` matches one that is unfinished. The second gate
    // settles the order of the two streams.
    let until_seen = AT_GATE.replace("gate", "seen");
    let code = format!(
        "import os, sys
words = [os.environ['GREETING'], os.path.basename(os.getcwd()), repr(sys.stdin.read())]
sys.stdout.write(' '.join(words) + '\\n'); os.chdir('..'){AT_GATE}
sys.stderr.write('\\x1b[1mwarn\\x1b[0m\\n'){until_seen}
print('é€😀\\rloss 0.25'); sys.exit(3)"
    );
    let arguments = json!({"argv": session.python(&code), "cwd": "sub dir", "environment": {"GREETING": "h'i"}});
    let started = client.call("colab_process_start", arguments);
    let expected =
        json!({"status": "running", "cwd": "/content/sub dir", "environment_keys": ["GREETING"]});
    assert_has(&started, expected);
    assert!(process::is_alive(started["pid"].as_u64().unwrap() as u32));
    let read = |mut more: Value| {
        more["process_id"] = started["process_id"].clone();
        client.call("colab_process_output", more)
    };

    let first = read(json!({"until": "sub dir", "timeout": 100}));
    assert_has(
        &first,
        json!({"matched": true, "data": "h'i sub dir ''\n", "eof": false, "total_bytes_final": false}),
    );
    let none = read(json!({"until": "sub dir", "offset": first["next_offset"], "timeout": 0.2}));
    assert_has(&none, json!({"matched": false, "data": "", "status": "running"}));
    session.open_gate();
    assert_eq!(read(json!({"stream": "stderr", "until": "warn", "timeout": 100}))["matched"], true);
    std::fs::write(session.path("seen"), "").unwrap();
    let rest = read(json!({"offset": first["next_offset"], "timeout": 100}));
    assert_has(
        &rest,
        json!({"data": "é€😀\rloss 0.25\n", "eof": true, "exit_code": 3, "total_bytes": 35}),
    );
    assert_eq!(read(json!({"stream": "stderr"}))["data"], "\x1b[1mwarn\x1b[0m\n");
    assert_eq!(
        read(json!({"stream": "both", "tail": 2}))["data"],
        "\x1b[1mwarn\x1b[0m\né€😀\rloss 0.25\n"
    );

    // No page ends inside a character, however small the limit.
    let (mut pages, mut offset) = (Vec::new(), first["next_offset"].clone());
    for _ in 0..3 {
        let page = read(json!({"offset": offset, "limit": 3}));
        pages.push(text(&page["data"]));
        offset = page["next_offset"].clone();
    }
    assert_eq!(pages, ["é", "€", "😀"]);

    let status = client.call("colab_process_status", json!({"process_id": started["process_id"]}));
    let expected = json!({
        "status": "exited", "exit_code": 3, "session": "s", "stdout_total_bytes": 35,
        "stdout_next_offset": 24, "stderr_stored_bytes": 13, "stdout_truncated": false,
    });
    assert_has(&status, expected);
    assert_eq!(client.call("colab_process_list", json!({})), json!([status]));
    assert_eq!(session.finished(&text(&started["process_id"]))["status"], "failed");
}

#[test]
fn every_way_that_a_command_ends_is_told_apart() {
    let session = Session::start(World::local());
    let run = |arguments: Value| session.client.call("colab_run_command", arguments);
    let missing = run(json!({"argv": ["no such program"]}));
    assert_has(&missing, json!({"status": "exited", "exit_code": null}));
    assert!(text(&missing["error"]).contains("`no such program`: No such file"), "{missing}");
    assert_eq!(run(json!({"argv": ["sh", "-c", "kill -SEGV $$"]}))["exit_code"], -11);

    let slow =
        run(json!({"argv": session.python(&format!("{AT_GATE}print('late')")), "timeout": 0.1}));
    assert_has(&slow, json!({"status": "running", "timed_out": true, "process_continues": true}));
    session.open_gate();
    assert_eq!(printed(&session.finished(&text(&slow["process_id"]))), "late\n");

    // A daemon that it leaves on purpose neither holds up the end nor dies of it.
    session.close_gate();
    let daemon =
        "(until [ -e gate ]; do sleep 0.05; done; echo noise; echo alive > daemon) & echo started";
    assert_has(
        &run(json!({"argv": ["sh", "-c", daemon]})),
        json!({"exit_code": 0, "stdout": "started\n"}),
    );
    session.open_gate();
    eventually("the daemon has lived on", || session.read("daemon") == "alive\n");

    let capped = json!({"argv": session.python("print('x' * 999)"), "output_limit": 100});
    let capped = session.client.call("colab_process_start", capped);
    let output = json!({"process_id": capped["process_id"], "timeout": 100});
    let mark = "\n[colab-mcp: 800 bytes of stdout were dropped here]\n";
    let data = format!("{}{mark}{}\n", "x".repeat(100), "x".repeat(99));
    let expected =
        json!({"data": data, "truncated": true, "stored_bytes": data.len(), "total_bytes": 1000});
    assert_has(&session.client.call("colab_process_output", output), expected);
}

#[test]
fn a_death_by_a_signal_that_we_did_not_send_has_a_cause_and_a_hint() {
    let session = Session::start(World::local());
    for (script, exit_code, cause, words) in [
        ("kill -KILL $$", -9, "killed", "SIGKILL: that happens when memory runs out"),
        ("sh -c 'kill -KILL $$'; exit $?", 137, "killed", "SIGKILL ends its command"),
        ("kill -TERM $$", -15, "killed", "SIGTERM"),
        ("ulimit -c 0; kill -SEGV $$", -11, "crashed", "faulthandler"),
        ("ulimit -c 0; kill -ABRT $$", -6, "crashed", "SIGABRT"),
        ("ulimit -c 0; kill -BUS $$", -libc::SIGBUS, "crashed", "/dev/shm"),
    ] {
        let ran = session.client.call("colab_run_command", json!({"argv": ["sh", "-c", script]}));
        let status = session.finished(&text(&ran["run_id"]));
        assert_has(&status, json!({"status": "failed", "exit_code": exit_code, "cause": cause}));
        assert!(text(&status["message"]).contains(words), "{status}");
        let told = json!({"cause": cause, "error": status["message"]});
        assert_has(&ran, told.clone());
        for tool in ["colab_process_status", "colab_process_output"] {
            let process = json!({"process_id": ran["process_id"]});
            assert_has(&session.client.call(tool, process), told.clone());
        }
    }
}

#[test]
fn a_process_that_goes_on_after_a_signal_and_fails_later_has_failed() {
    let session = Session::start(World::local());
    let go_on = "open('gate', 'w').close()";
    for (signal, handler, later, timeout, status) in [
        ("INT", go_on, "raise ValueError('bad batch')", 100, "failed"),
        ("TERM", go_on, "raise ValueError('bad batch')", 100, "failed"),
        ("INT", "signal.default_int_handler(*_)", "", 100, "cancelled"),
        ("INT", "fail_to_save()", "", 100, "failed"),
        ("TERM", go_on, "time.sleep(2); sys.exit(3)", 0, "failed"),
        ("TERM", "sys.exit(1)", "", 100, "cancelled"),
        ("TERM", go_on, "raise SignalException(15)", 100, "cancelled"),
    ] {
        let id = session.spawn(&format!(
            "import signal, sys
class SignalException(Exception): pass
def fail_to_save():
    try: raise KeyboardInterrupt
    except KeyboardInterrupt: open('no/checkpoint', 'w')
signal.signal(signal.SIG{signal}, lambda *_: {handler}){AT_GATE}{later}"
        ));
        session.wait_at_gate();
        let order = json!({"process_id": id, "signal": signal, "timeout": timeout});
        session.client.call("colab_process_signal", order);
        assert_eq!(session.finished(&id)["status"], status, "{signal}, {handler}, {later}");
        session.open_gate();
        session.close_gate();
    }
    let failed = session.client.call("colab_run_status", json!({"status": "failed"}));
    assert_eq!(failed["total_runs"], 4);
}

#[test]
fn stopping_a_process_ends_all_its_descendants_before_it_is_called_stopped() {
    let session = Session::start(World::colab());
    // One in another session, one orphaned with a cleared environment, one that ignores TERM.
    let launcher = r#"
        setsid sh -c 'echo $$ >> pids; exec sleep 600' &
        (env -i setsid /bin/sh -c 'echo $$ >> pids; exec /bin/sleep 600' &)
        setsid sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 600' &
        echo $$ >> pids; wait"#;
    let started =
        session.client.call("colab_process_start", json!({"argv": ["sh", "-c", launcher]}));
    let bystander = session.spawn(AT_GATE);
    eventually("all four run", || session.read("pids").lines().count() == 4);

    let signal = json!({"process_id": started["process_id"], "timeout": 100});
    let stopped = session.client.call("colab_process_signal", signal.clone());
    assert_has(
        &stopped,
        json!({"signal": "TERM", "previous_status": "running", "status": "exited", "exit_code": -15}),
    );
    assert!(!session.read("pids").lines().any(|pid| process::is_alive(pid.parse().unwrap())));
    assert_eq!(session.finished(&text(&started["process_id"]))["status"], "cancelled");
    assert_eq!(session.client.call("colab_process_signal", signal)["previous_status"], "exited");
    assert_eq!(
        session.client.call("colab_process_status", json!({"process_id": bystander}))["status"],
        "running"
    );
}

#[test]
fn nothing_runs_twice_not_even_a_signal_whose_answer_is_lost() {
    let session = Session::start(World::colab());
    // One write, or the kill could come between the word and its line end.
    let handler = "lambda *_: os.write(1, b'INT\\n')";
    let code = format!("import signal\nsignal.signal(signal.SIGINT, {handler}){AT_GATE}");
    let id = session.spawn(&code);
    session.wait_at_gate();
    let lost = session.world.standin().inject_on_message("\"signal\"", Fault::LoseAnswer);
    let sent = session
        .client
        .call("colab_process_signal", json!({"process_id": id, "signal": "INT", "timeout": 1}));
    assert!(lost.hits() == 1 && text(&sent["next"]).contains("signal=KILL"), "{sent}");
    session
        .client
        .call("colab_process_output", json!({"process_id": id, "until": "INT", "timeout": 100}));
    let killed =
        session.client.call("colab_process_signal", json!({"process_id": id, "signal": "KILL"}));
    assert_eq!((&killed["exit_code"], session.output(&id)), (&json!(-9), "INT\n".into()));
}

#[test]
fn a_long_list_of_processes_is_paged() {
    let session = Session::start(World::local());
    let running = session.spawn(AT_GATE);
    for _ in 0..24 {
        session.client.call("colab_run_command", json!({"argv": ["true"]}));
    }
    let list = |arguments| {
        session.client.call("colab_process_list", arguments).as_array().unwrap().clone()
    };
    let mut first = list(json!({}));
    assert!(Value::from(first.clone()).to_string().len() < 10_000);
    let more = first.pop().unwrap();
    assert_eq!(first[0]["process_id"], running);
    assert_has(
        &more,
        json!({"total": 25, "next": format!("colab_process_list session=\"s\" offset={}", first.len())}),
    );
    first.extend(list(json!({"offset": first.len()})));
    let ids =
        |items: Vec<Value>| items.iter().map(|it| text(&it["process_id"])).collect::<Vec<_>>();
    assert_eq!(ids(first), ids(list(json!({"limit": 100}))));
}

#[test]
fn inspect_reports_the_machine_and_each_makers_gpus() {
    let world = World::local();
    let rocm = json!({
        "card0": {
            "Temperature (Sensor edge) (C)": "N/A", "Temperature (Sensor junction) (C)": "41.0",
            "GPU use (%)": "97", "Card Series": "AMD Instinct MI300X",
            "VRAM Total Memory (B)": "206141652992", "VRAM Total Used Memory (B)": "205067911168",
        },
        "system": {"Driver version": "6.8.5"},
    });
    let programs = [
        ("rocm-smi", format!("echo 'WARNING: low power'; echo '{rocm}'")),
        ("nvidia-smi", "echo 'Driver/library version mismatch'; exit 18".to_owned()),
    ];
    for (name, script) in programs {
        let path =
            world.write(world.root().join("bin").join(name), format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
    }
    let session = Session::start(world);
    let report = session
        .client
        .call("colab_inspect", json!({"tools": ["sh", "no-such"], "process_limit": 1}));
    let gpu = json!({
        "index": 0, "name": "AMD Instinct MI300X", "vram_total_mib": 196_592, "vram_free_mib": 1024,
        "vram_used_mib": 195_568, "utilization_percent": 97, "temperature_celsius": 41, "driver_version": "6.8.5",
    });
    assert_has(&report, json!({"gpu": [gpu], "processes_truncated": true}));
    let warnings = report["warnings"].as_array().unwrap();
    assert!(
        warnings.contains(&json!("nvidia-smi failed: Driver/library version mismatch")),
        "{report}"
    );
    assert!(
        warnings.contains(&json!("Memory of GPU 0 is low: 1.0 of 192.0 GiB free.")),
        "{report}"
    );
    assert_eq!(report["tools"], json!({"sh": "/usr/bin/sh", "no-such": null}));
    assert_eq!(
        format!("'{}'", text(&report["packages"]["numpy"])),
        session.value("import numpy; numpy.__version__")
    );
    assert_has(&report["packages"], json!({"torch": null}));
    assert_eq!(report["disk"]["path"], session.started["root"]);
}
