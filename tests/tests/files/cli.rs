//! The files of `colab-mcp run`.

use super::private::assert_says;
use super::*;

#[test]
fn run_brings_results_home_before_it_releases_and_replaces_none() {
    let world = World::colab();
    let saved = world.work().join("colab_results");
    world.write(
        "plain.py",
        "import os\nos.mkdir('out')\nopen('out/model', 'w').write('1')\nexit(3)",
    );
    assert_eq!(world.cli(&["run", "plain.py"]).status.code(), Some(3));
    assert_eq!(names(&saved), [".gitignore", "out/model"]);
    assert_eq!(text(&saved, "out/model"), "1");

    world.write("job/helper.py", "NAME = open('out/input').read()");
    world.write("job/out/input", "2");
    world.write("job/requirements.txt", "./never-installed");
    world.write(
        "job/main.py",
        "import helper\nfor f in ('out/model', 'junk'): open(f, 'w').write(helper.NAME)",
    );
    world.cli(&["run", "job/main.py", "--with-folder", "--results", "out"]).success();
    let mut all = names(&saved);
    all.retain(|name| name != ".gitignore");
    assert!(
        all.len() == 2 && all[1].starts_with("run-") && all[1].ends_with("/out/model"),
        "{all:?}"
    );
    assert_eq!([text(&saved, &all[0]), text(&saved, &all[1])], ["1", "2"]);
    assert!(world.standin().assignments().is_empty());

    let typo = world.cli(&["run", "job/main.py", "--with-folder", "--results", "oot"]).failure();
    assert!(typo.stderr.contains("no result matches oot"), "{}", typo.stderr);
    let junk = names(&saved).into_iter().find(|name| name.ends_with("/junk")).unwrap();
    assert_eq!(text(&saved, &junk.replace("junk", "out/model")), "2");
    assert!(world.standin().assignments().is_empty());

    world.set("COLAB_MCP_SAVE_DIR", "plain.py");
    let failed = world.cli(&["run", "plain.py"]).failure();
    assert!(failed.stderr.contains("cannot write"), "{}", failed.stderr);
    assert_eq!(world.standin().vms().len(), 3);
}

#[test]
fn run_saves_and_releases_after_a_second_interrupt_and_after_it_is_killed() {
    let world = World::colab();
    let saved = world.work().join("colab_results");
    // The handler does not print, as it may interrupt a print, which is not reentrant.
    let stubborn = "import signal, time
heard = []
signal.signal(signal.SIGINT, lambda *_: heard.append(1))
open('partial', 'w').write('1')
print('begun', flush=True)
while not heard: time.sleep(0.01)
print('ignored', flush=True)
time.sleep(600)";
    let cell = json!({"cell_type": "code", "metadata": {}, "outputs": [], "source": stubborn});
    let notebook = json!({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [cell]});
    world.write("stubborn.py", stubborn);
    world.write("stubborn.ipynb", notebook.to_string());
    for file in ["stubborn.py", "stubborn.ipynb"] {
        let run = world.start_cli(&["run", file]);
        run.wait_for_line("begun");
        run.signal(libc::SIGINT);
        run.wait_for_line("ignored");
        run.signal(libc::SIGINT);
        assert_eq!(run.finish().status.code(), Some(130));
        assert_eq!(text(&saved, "partial"), "1");
        assert!(world.standin().assignments().is_empty());
        fs::remove_file(saved.join("partial")).unwrap();
    }
    assert!(text(&world.work(), "stubborn.executed.ipynb").contains("begun\\n"));

    let waits = "import os, time
print('begun')
while not os.path.exists('gate'): time.sleep(0.05)
open('late', 'w').write('2')";
    world.write("waits.py", waits);
    let run = world.start_cli(&["run", "waits.py"]);
    run.wait_for_line("begun");
    run.signal(libc::SIGKILL);
    run.finish();
    write(&world.standin().vm().content, "gate", "");
    let _server = world.client();
    eventually("the runtime is released", || world.standin().assignments().is_empty());
    assert_eq!(text(&saved, "late"), "2");
}

#[test]
fn the_only_copy_of_other_files_is_saved_if_a_named_result_is_missing() {
    let world = World::colab();
    world.write("crash.py", "open('epoch1.pt', 'w').write('1'); exit(3)");
    world.write("slip.py", "for name in ('plot.png', 'model.pt'): open(name, 'w').write('1')");
    assert_eq!(world.cli(&["run", "crash.py", "--results", "model.pt"]).status.code(), Some(3));
    let slip =
        world.cli(&["run", "slip.py", "--results", "*.png", "--results", "modle.pt"]).success();
    assert!(!slip.stderr.contains("sample_data"), "{}", slip.stderr);
    let saved = names(&world.work().join("colab_results"));
    assert_eq!(saved, [".gitignore", "epoch1.pt", "model.pt", "plot.png"]);
    assert!(world.standin().assignments().is_empty());
}

#[test]
fn run_never_queues_waits_for_stock_or_restarts() {
    let world = World::colab();
    let standin = world.standin();
    world.set("COLAB_MCP_MAX_RUNTIMES", "1");
    world.set("COLAB_MCP_KEEPALIVE_SECONDS", "0.5");
    world.write("slow.py", "import time\nprint('begun')\ntime.sleep(600)");
    let slow = world.start_cli(&["run", "slow.py"]);
    slow.wait_for_line("begun");

    // The first run holds the only slot, yet the second gets as far as the provider's refusal.
    standin.set_out_of_stock(&["L4"]);
    let refused = world.cli(&["run", "slow.py", "--gpu", "L4"]).failure();
    assert_says(&refused.stderr, &["no_stock", "L4", "\nhint: "]);

    standin.reclaim(&standin.vm().endpoint);
    assert_eq!(slow.finish().status.code(), Some(1));
    assert_eq!(standin.vms().len(), 1);
}

#[test]
fn a_notebook_that_misses_its_folder_is_told_so_and_then_runs_in_it() {
    for world in [World::colab()].into_iter().chain(World::slurm()) {
        let code = "import helper\nopen('made', 'w').write(helper.NAME)";
        let cell = json!({"cell_type": "code", "metadata": {}, "outputs": [], "source": code});
        let notebook = json!({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [cell]});
        world.write("p/a.ipynb", notebook.to_string());
        world.write("p/helper.py", "NAME = 'found'");
        let failed = world.cli(&["run", "p/a.ipynb"]).failure();
        assert_says(&failed.stderr, &["helper.py was not sent", "code cell 1 of 1 raised"]);

        world.cli(&["run", "p/a.ipynb", "--with-folder"]).success();
        assert_eq!(names(&world.work().join("p")), ["a.executed.ipynb", "a.ipynb", "helper.py"]);
        assert!(!text(&world.work(), "p/a.executed.ipynb").contains("ModuleNotFoundError"));
        let saved = world.work().join("colab_results");
        assert_eq!(names(&saved), [".gitignore", "made"]);
        assert_eq!(text(&saved, "made"), "found");
    }
}
