//! The files of `colab-mcp run`.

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
    let stubborn = "import signal, time
signal.signal(signal.SIGINT, lambda *_: print('ignored', flush=True))
open('partial', 'w').write('1')
print('begun', flush=True)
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
    world.cli(&["run", "slip.py", "--results", "*.png", "--results", "modle.pt"]).success();
    let saved = names(&world.work().join("colab_results"));
    assert_eq!(saved, [".gitignore", "epoch1.pt", "model.pt", "plot.png"]);
    assert!(world.standin().assignments().is_empty());
}
