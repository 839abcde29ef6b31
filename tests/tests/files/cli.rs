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
    assert_eq!((names(&saved), text(&saved, "out/model")), (vec!["out/model".into()], "1".into()));

    world.write("job/helper.py", "NAME = open('out/input').read()");
    world.write("job/out/input", "2");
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
    assert_eq!(text(&world.standin().vm().content, "out/model"), "2");
    world.cli(&["call", "stop"]).success();

    world.set("COLAB_MCP_SAVE_DIR", "plain.py");
    let failed = world.cli(&["run", "plain.py"]).failure();
    assert!(failed.stderr.contains("The results are still on session"), "{}", failed.stderr);
    assert_eq!(text(&world.standin().vm().content, "out/model"), "1");
}

#[test]
fn the_only_copy_of_other_files_is_saved_if_a_named_result_is_missing() {
    let world = World::colab();
    world.write("crash.py", "open('epoch1.pt', 'w').write('1'); exit(3)");
    world.write("slip.py", "for name in ('plot.png', 'model.pt'): open(name, 'w').write('1')");
    assert_eq!(world.cli(&["run", "crash.py", "--results", "model.pt"]).status.code(), Some(3));
    world.cli(&["run", "slip.py", "--results", "*.png", "--results", "modle.pt"]).success();
    let saved = names(&world.work().join("colab_results"));
    for name in ["/epoch1.pt", "plot.png", "/model.pt"] {
        assert!(saved.iter().any(|path| path.ends_with(name)), "{name} in {saved:?}");
    }
    assert!(world.standin().assignments().is_empty());
}
