//! A failure points to the next step.

use colab_mcp_tests::*;

use super::{code, run, write};

/// The `name=value` arguments of the first call of `tool` that the text names.
fn arguments(advice: &Value, tool: &str) -> Value {
    let advice = text(advice);
    let (_, call) = advice.split_once(&format!("{tool} ")).expect(&advice);
    let mut arguments = json!({"timeout": 100});
    for (name, value) in call.split(' ').map_while(|word| word.split_once('=')) {
        let value = value.trim_end_matches('.');
        arguments[name] = serde_json::from_str(value).unwrap_or(json!(value));
    }
    arguments
}

#[test]
fn a_failed_notebook_names_its_kernel_and_the_files_that_were_never_pushed() {
    let session = Session::start(World::colab());
    let (world, client) = (&session.world, &session.client);
    world.write("study/helpers.py", "rate = 3");
    world.write("study/data/rows.csv", "4");
    let cells =
        ["kept = 7", "import helpers", "print(kept, helpers.rate, open('./data/rows.csv').read())"];
    write(world, "study/n.ipynb", cells.map(code));

    // Doing just what each reply says brings the notebook to its end.
    let mut reply = run(&session, "study/n.ipynb", json!({}));
    for missing in ["`helpers.py`", "`data/rows.csv`"] {
        let mut inspect = arguments(&reply["next"], "colab_execute");
        inspect["code"] = json!("import importlib; importlib.invalidate_caches(); print(kept)");
        assert!(text(&reply["hint"]).starts_with(missing), "{reply}");
        client.call("colab_workspace_sync", arguments(&reply["hint"], "colab_workspace_sync"));
        assert_eq!(printed(&client.call("colab_execute", inspect)), "7\n");
        reply = run(&session, "study/n.ipynb", arguments(&reply["next"], "colab_notebook_run"));
    }
    assert_eq!(printed(&reply), "7 3 4\n");

    world.write("settings.json", "{}");
    assert!(
        text(&session.execute("open('settings.json')")["hint"]).contains("colab_workspace_sync")
    );
    for absent in ["open('absent.json')", "import absent", "{}['settings.json']"] {
        assert_eq!(session.execute(absent).get("hint"), None, "{absent}");
    }
}

#[test]
fn a_notebook_that_misses_a_file_on_its_own_disk_is_told_to_change_folder() {
    let world = World::local();
    let client = world.client();
    let started = client.call("colab_start", json!({"session": "s", "root": ".", "timeout": 100}));
    let session = Session { client, world, started };
    session.world.write("study/helpers.py", "");
    write(&session.world, "study/n.ipynb", [code("import helpers")]);
    let reply = run(&session, "study/n.ipynb", json!({}));
    assert!(text(&reply["hint"]).contains("%cd"), "{reply}");
}
