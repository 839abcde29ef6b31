//! Input past each limit, given to binaries that the system ends if they use much memory or time.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::Command;

use colab_mcp_tests::*;

pub const MIB: usize = 1 << 20;
/// For each process, in a debug build.
const CPU_SECONDS: libc::rlim_t = 60;
/// The header of a PNG of 60,000 by 60,000 pixels.
const HUGE_PICTURE: &str =
    "iVBORw0KGgoAAAANSUhEUgAA6mAAAOpgCAIAAAAPsOIVAAAACUlEQVR4nGMAAAABAAFe/335AAAAAElFTkSuQmCC";

/// macOS accepts the cap on memory, and ignores it.
fn capped(mut command: Command, mebibytes: usize) -> Command {
    let bytes = (mebibytes * MIB) as libc::rlim_t;
    let caps =
        [(libc::RLIMIT_DATA, bytes), (libc::RLIMIT_CPU, CPU_SECONDS), (libc::RLIMIT_CORE, 0)];
    let apply = move || {
        caps.into_iter().try_for_each(|(resource, most)| {
            // SAFETY: the limit outlives the call.
            match unsafe {
                libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most })
            } {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        })
    };
    // SAFETY: `apply` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(apply) };
    command
}

pub fn capped_client(world: &World) -> Client {
    let client = Client::spawn(world, capped(world.colab_mcp(&["serve"]), 400), Era::Initialize);
    client.open();
    client
}

/// The message must name the limit, and the manual must state the same.
#[track_caller]
pub fn assert_names(message: &str, limit: &str) {
    let manual = fs::read_to_string(checkout().join("docs/limits.md")).unwrap().replace(',', "");
    let has = |text: &str| {
        let is_whole = |(at, _): (usize, &str)| {
            !text[..at].ends_with(|it: char| it.is_ascii_digit())
                && !text[at + limit.len()..].starts_with(|it: char| it.is_ascii_digit())
        };
        text.match_indices(limit).any(is_whole)
    };
    assert!(has(message) && message.len() < 1000, "no `{limit}` in: {message:.1000}");
    assert!(has(&manual), "docs/limits.md lacks `{limit}`");
}

fn list(item: &str, count: usize) -> String {
    format!("[{}{item}]", format!("{item},").repeat(count - 1))
}

#[test]
fn a_message_that_is_too_long_wide_or_deep_is_answered_by_its_id() {
    let world = World::signed_out();
    let client = capped_client(&world);
    for (code, limit) in [
        (json!("x".repeat(16 * MIB)).to_string(), "16 MiB"),
        (list("0", 7 * MIB), "2500000"),
        ("[".repeat(MIB) + &"]".repeat(MIB), "127"),
    ] {
        let call = client.expect_answer(json!(limit));
        let params = format!(r#"{{"name":"colab_execute","arguments":{{"code":{code}}}}}"#);
        let rest = format!(r#""jsonrpc":"2.0","method":"tools/call","id":"{limit}""#);
        client.send_raw(format!("{{\"params\":{params},{rest}}}\n"));
        assert_names(&text(&call.wait().rpc_error()["message"]), limit);
    }
    // Commas and escaped quotes in text are not values.
    let cells = vec!["\",,,,,,,,,".repeat(90_000); 4];
    client.call("colab_create_notebook", json!({"path": "a.ipynb", "code_cells": cells}));
}

#[test]
fn an_argument_or_a_file_past_its_limit_is_refused_and_the_worker_lives() {
    let world = World::colab();
    let client = capped_client(&world);
    client.call("colab_start", json!({"session": "s", "gpu": "CPU", "timeout": 600}));
    let worker = client.worker_pid();

    File::create(world.work().join("large.ipynb")).unwrap().set_len(512 * MIB as u64 + 1).unwrap();
    world.write("wide.ipynb", format!("{{\"cells\":{}}}", list("0", 17 * MIB)));
    world.write("deep.ipynb", format!("{{\"cells\":{}", "[".repeat(MIB)));
    world.write("rules/.gitignore", String::from_iter((0..200_000).map(|it| format!("*.x{it}\n"))));
    world.write("heavy/.gitignore", "#".repeat(4 * MIB + 1));
    let push = |folder: &str, include: Value| json!({"direction": "push", "local_folder": folder, "include": include, "gitignore": true});
    let (long, path) = (|bytes: usize| "x".repeat(bytes), "a/".repeat(MIB) + "a.ipynb");
    let edits = vec![json!({"op": "clear_outputs"}); 1001];
    for (tool, arguments, limit) in [
        ("execute", json!({"code": long(1_000_001)}), "1000000"),
        ("execute", json!({"code": "1", "secrets": vec![""; 100_001]}), "100000"),
        ("execute", json!({"code": "1", "timeout": 21601}), "21600"),
        ("execute", json!({"code": "1", "request_id": long(201)}), "200"),
        ("run_command", json!({"argv": [long(100_001)]}), "100000"),
        ("run_command", json!({"argv": ["true"], "environment": {"A": long(7 * MIB)}}), "7340032"),
        ("run_command", json!({"argv": ["true"], "cwd": path}), "32767"),
        ("files", json!({"action": "list", "path": path}), "32767"),
        ("notebook_read", json!({"path": path}), "32767"),
        ("notebook_read", json!({"path": "large.ipynb"}), "512 MiB"),
        ("notebook_read", json!({"path": "wide.ipynb"}), "100000"),
        ("notebook_read", json!({"path": "deep.ipynb"}), "256"),
        ("notebook_read", json!({"path": "a.ipynb", "search": long(1001)}), "1000"),
        ("run_output", json!({"run_id": "r", "search": r"(\w{100}){100}"}), "1048576"),
        ("run_output", json!({"run_id": "r", "search": "(".repeat(251) + &")".repeat(251)}), "250"),
        ("run_status", json!({"run_ids": vec!["r"; 51]}), "50"),
        ("create_notebook", json!({"path": "a.ipynb", "code_cells": vec![""; 10_001]}), "10000"),
        ("notebook_edit", json!({"path": "a.ipynb", "edits": edits}), "1000"),
        ("start", json!({"session": "t", "url": format!("https://a/{}", long(8192))}), "8192"),
        ("start", json!({"session": "t", "packages": vec!["a"; 501]}), "500"),
        ("workspace_sync", push(".", json!(vec!["a"; 101])), "100"),
        ("workspace_sync", push(".", json!(["[".repeat(MIB)])), "4096"),
        ("workspace_sync", push(".", json!(["a/".repeat(200)])), "128"),
        ("workspace_sync", push("rules", json!([])), "30000"),
        ("workspace_sync", push("heavy", json!([])), "4194304"),
    ] {
        assert_names(&client.fail(&format!("colab_{tool}"), arguments).message, limit);
    }

    let output = json!({"output_type": "display_data", "data": {"image/png": HUGE_PICTURE}});
    let cell = json!({"cell_type": "code", "source": "", "outputs": [output]});
    world.write("picture.ipynb", json!({"cells": [cell]}).to_string());
    let reply = client.reply(
        "colab_notebook_read",
        json!({"path": "picture.ipynb", "cells": [0], "outputs": true}),
    );
    assert_names(reply.text(), "256 MiB");

    // Within the limits, but a backtracking search of this name would never end.
    let name = "a".repeat(200);
    client.call("colab_run_command", json!({"argv": ["touch", name, format!("{name}b")]}));
    let include = ["*a".repeat(20) + "*b"];
    let pull = json!({"direction": "pull", "local_folder": "pulled", "remote_folder": "/content", "include": include});
    client.call("colab_workspace_sync", pull);
    assert_eq!(fs::read_dir(world.work().join("pulled")).unwrap().count(), 1);
    assert_eq!(client.worker_pid(), worker);
}

#[test]
fn the_command_line_reads_nothing_without_end() {
    let world = World::signed_out();
    let complaint = |arguments: &[&str], mebibytes| {
        let mut command = capped(world.colab_mcp(arguments), mebibytes);
        let output = command.stdin(File::open("/dev/zero").unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert_names(&complaint(&["call", "health", "-"], 1200), "512 MiB");
    for name in ["zero.py", "zero.ipynb"] {
        std::os::unix::fs::symlink("/dev/zero", world.work().join(name)).unwrap();
        assert!(complaint(&["run", name], 400).contains("is not a file"), "{name}");
    }
    File::create(world.work().join("large.py")).unwrap().set_len(1 << 40).unwrap();
    assert_names(&complaint(&["run", "large.py"], 400), "67108864");
}
