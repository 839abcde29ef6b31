//! `colab-mcp start`, `stop` and `open`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use colab_mcp_tests::process::SIGINT;
use colab_mcp_tests::{World, json, python};

use super::servers::{Jupyter, TOKEN};

#[test]
fn a_person_starts_joins_and_stops_a_session_on_an_unlisted_provider() {
    let world = World::local();
    let script = "#!/bin/sh\nuntil [ -e \"$GO\" ]; do sleep 0.05; done\nexec \"$REAL\" \"$@\"\n";
    let slow = world.write("slow-python", script);
    fs::set_permissions(&slow, PermissionsExt::from_mode(0o755)).unwrap();
    world.set("COLAB_MCP_PYTHON", slow).unset("COLAB_MCP_PROVIDERS");
    world.set("REAL", python("current")).set("GO", world.work().join("go"));
    let start = ["start", "mine", "--provider", "local", "--workdir", "w"];

    let first = world.start_cli(&start);
    first.wait_for_line("starting a Jupyter server");
    first.signal(SIGINT);
    assert_eq!(first.wait().status.code(), Some(130));
    let second = world.start_cli(&start);
    world.write("go", "");
    let ready = second.finish().success();
    assert!(ready.stderr.contains("connecting to the runtime"), "{ready:?}");
    assert!(ready.stdout.contains(python("current").to_str().unwrap()), "{ready:?}");
    assert_eq!(world.cli(&start).success().stdout, ready.stdout);
    assert_eq!(world.processes().iter().filter(|it| it.command.contains("serve.py")).count(), 1);
    let elsewhere = [&start[..5], &["another"]].concat();
    assert!(world.cli(&elsewhere).failure().stderr.contains("session_exists"));
    assert!(world.cli(&["open"]).failure().stderr.contains("has no JupyterLab"));

    assert!(world.cli(&["stop"]).success().stdout.contains("`mine` is stopped"));
    assert!(world.processes().iter().all(|it| !it.command.contains("serve.py")));
    world.cli(&["stop", "mine"]).success();
    let misplaced = world.cli(&["start", "--provider", "local", "--partition", "gpu"]).failure();
    assert!(misplaced.stderr.contains("for the slurm provider"), "{misplaced:?}");
}

#[test]
fn hardware_options_reach_the_provider() {
    let world = World::colab();
    assert!(world.cli(&["start", "--url", ""]).failure().stderr.contains("no link"));
    world.standin().set_out_of_stock(&["L4"]);
    let ready = world.cli(&["start", "--gpu", "L4", "--fallback", "T4"]).success();
    assert!(ready.stdout.contains("T4"), "{ready:?}");
    assert!(world.cli(&["open"]).failure().stderr.contains("not_supported"));
    world.cli(&["stop"]).success();
    assert!(world.standin().assignments().is_empty());
}

#[test]
fn slurm_options_reach_the_job_and_its_time_left_is_shown() {
    let Some(world) = World::slurm() else { return };
    let options = ["--partition", "gpu", "--gres", "gpu:1", "--cpus", "2", "--time", "30:00"];
    let ready = world.cli(&[&["start"], &options[..]].concat()).success();
    assert!(ready.stdout.contains("ends_at"), "{ready:?}");
    let job = world.cluster().run(&["squeue", "-h", "-o", "%P %C %l"]);
    assert_eq!(job.trim(), "gpu 2 30:00");
    let left = world.client().call("colab_sessions", json!({}))[0]["seconds_left"].as_u64();
    assert!(left.is_some_and(|seconds| (1200..=1800).contains(&seconds)), "{left:?}");
    world.cli(&["stop"]).success();
}

#[test]
fn a_link_can_come_from_stdin_and_its_token_is_not_shown() {
    let world = World::signed_out();
    let server = Jupyter::start(&world, &[]);
    let mut start = world.start_cli(&["start", "--url", "-", "--debug"]);
    start.type_line(&format!("{}lab?token={TOKEN}", server.url));
    let ready = start.finish().success();
    assert!(!format!("{ready:?}").contains(TOKEN), "{ready:?}");
    assert_eq!(server.kernels().len(), 2);
    world.cli(&["stop"]).success();
    assert_eq!(server.kernels().len(), 0);
}

#[test]
fn a_run_on_a_borrowed_server_brings_home_only_what_it_made() {
    let world = World::signed_out();
    let server = Jupyter::start(&world, &[]);
    world.set("COLAB_MCP_JUPYTER_URL", format!("{}?token={TOKEN}", server.url));
    world.write(server.folder.join("root/theirs.txt"), "");
    world.write("make.py", "open('made.txt', 'w').write('new')");
    world.cli(&["run", "make.py", "--provider", "jupyter"]).success();
    let results = fs::read_dir(world.work().join("colab_results")).unwrap().flatten();
    let mut home: Vec<_> = results.map(|entry| entry.path()).collect();
    while let Some(folder) = home.pop_if(|path| path.is_dir()) {
        home.extend(fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path()));
    }
    home.retain(|path| !path.ends_with("colab_results/.gitignore"));
    let names: Vec<_> = home.iter().filter_map(|path| path.file_name()).collect();
    assert_eq!((names, server.kernels().len()), (vec!["made.txt".as_ref()], 0));
}
