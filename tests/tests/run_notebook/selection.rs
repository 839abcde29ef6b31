//! What is run: selections, tags, parameters and kernels.

use std::fs;

use colab_mcp_tests::*;

use super::{code, joined, load, markdown, reference, run, shown, stale, tagged, write};

#[test]
fn cells_run_as_selected_and_tagged_on_the_notebooks_own_kernel() {
    let session = Session::start(World::local());
    let (world, client) = (&session.world, &session.client);
    let step = |name| format!("log = globals().get('log', '') + '{name}'; print(log)");
    let cells = [
        code(&step('a')),
        markdown("1 / 0"),
        code(&step('c')),
        tagged("skip-execution", &step('d')),
        tagged("raises-exception", "raise KeyError"),
        code(&step('f')),
    ];
    write(world, "sub/n.ipynb", cells);
    let run_with = |more| run(&session, "sub/n.ipynb", more);

    let expected = json!({
        "status": "succeeded", "executed_cells": 4, "kernel": "sub/n.ipynb", "outputs_saved": true,
    });
    assert_has(&run_with(json!({})), expected);
    assert_eq!(shown(world, "sub/n.ipynb"), ["a\n", "", "ac\n", "", "KeyError", "acf\n"]);
    run_with(json!({"cells": [-1, "d", "b", "0", "a"]}));
    assert_eq!(
        shown(world, "sub/n.ipynb"),
        ["acffdaa\n", "", "ac\n", "acffd\n", "KeyError", "acff\n"]
    );

    let on_its_kernel = |code| {
        printed(&client.call("colab_execute", json!({"code": code, "kernel": "sub/n.ipynb"})))
    };
    for (range, ran) in [
        (json!({"start": "c", "end": 5}), "cf"),
        (json!({"end": "c"}), "ac"),
        (json!({"start": -1}), "f"),
        (json!({"start": 1, "end": 1}), ""),
    ] {
        on_its_kernel("log = ''");
        assert_eq!(run_with(range)["status"], "succeeded");
        assert_eq!(on_its_kernel("print(log, end='')"), ran);
    }
    reference(world, "read", "sub/n.ipynb");

    write(world, "n.ipynb", [code("import os; print('log' in dir(), os.getcwd())")]);
    let other = run(&session, "n.ipynb", json!({}));
    assert_eq!(printed(&other), format!("False {}\n", text(&session.started["root"])));
    assert_eq!(session.value("'log' in dir()"), "False");
}

#[test]
fn an_exception_stops_the_run_unless_told_otherwise() {
    let session = Session::start(World::local());
    let (world, client) = (&session.world, &session.client);
    let cells = [markdown("Title"), stale("x = 7; print(x)"), stale("1 / 0"), stale("print('on')")];
    write(world, "n.ipynb", cells);
    let before = fs::read(world.work().join("n.ipynb")).unwrap();
    let failed = json!({"status": "failed", "failed_cell": 2, "failed_cell_id": "c"});

    // A copy replaces whatever was there, and holds nothing that this run did not make.
    world.write("out/o.ipynb", "");
    let arguments = json!({"source": "n.ipynb", "output": "out/o.ipynb", "timeout": 100});
    let reply = client.call("colab_execute_notebook", arguments);
    assert_has(&reply, failed.clone());
    assert_has(
        &reply,
        json!({"output_path": world.work().join("out/o.ipynb"), "executed_cells": 2}),
    );
    assert_eq!(shown(world, "out/o.ipynb"), ["", "7\n", "ZeroDivisionError", ""]);
    assert_eq!(fs::read(world.work().join("n.ipynb")).unwrap(), before);
    assert_eq!(session.value("x"), "7");

    // In the notebook itself, a cell that was not reached loses nothing.
    assert_has(&run(&session, "n.ipynb", json!({})), failed.clone());
    assert_eq!(shown(world, "n.ipynb"), ["", "7\n", "ZeroDivisionError", "stale"]);
    let reply = run(&session, "n.ipynb", json!({"stop_on_error": false}));
    assert_has(&session.finished(&text(&reply["run_id"])), failed);
    assert_eq!(shown(world, "n.ipynb"), ["", "7\n", "ZeroDivisionError", "on\n"]);

    write(world, "dies.ipynb", [markdown(""), code("print(1)"), code("import os; os._exit(1)")]);
    let reply = run(&session, "dies.ipynb", json!({}));
    assert_has(&reply, json!({"cause": "kernel_died", "failed_cell": 2, "outputs_saved": true}));
    assert_eq!(run(&session, "dies.ipynb", json!({"end": 1}))["status"], "succeeded");

    write(world, "empty.ipynb", []);
    let arguments = json!({"source": "empty.ipynb", "output": "out/o.ipynb"});
    assert_eq!(client.call("colab_execute_notebook", arguments)["executed_cells"], 0);
    assert_eq!(load(world, "out/o.ipynb")["cells"], json!([]));
}

#[test]
fn parameters_arrive_exactly_and_are_written_only_into_a_copy() {
    const SECRET: &str = "hf_S3cr3t\"Value";
    let world = World::colab();
    world.set("COLAB_MCP_SECRETS", "HF_TOKEN").set("HF_TOKEN", SECRET);
    let session = Session::start(world);
    let world = &session.world;
    let report = "import json; print(json.dumps([rate, kept, größe]))";
    let defaults = tagged("parameters", "rate = 0; kept = 'default'; größe = None");
    write(world, "n.ipynb", [markdown("Title"), defaults, code(report)]);
    let reported =
        |path, index: usize| -> Value { serde_json::from_str(&shown(world, path)[index]).unwrap() };

    let every_character: String =
        ('\0'..'\u{3100}').chain(['\u{feff}', '😀', '\u{10ffff}']).collect();
    let awkward = json!({
        "'\"\n": [null, true, false, -0.0, 1.0, 0.1, 1e300, u64::MAX, i64::MIN, [], {}],
        "texts": ["\"; print('ran') #", "'''\\", "a\n%time 1\n!ls\n>>> 1?", "{x} $x", "12", "null"],
        "all": every_character,
    });
    let given = json!({"rate": 0.5, "größe": awkward});
    run(&session, "n.ipynb", json!({"parameters": given, "output": "o.ipynb"}));
    assert_eq!(reported("o.ipynb", 3), json!([0.5, "default", awkward]));
    let injected = &load(world, "o.ipynb")["cells"][2];
    assert_eq!(injected["metadata"]["tags"], json!(["injected-parameters"]));
    assert!(joined(&injected["source"]).starts_with("# Parameters\nrate = 0.5\n"), "{injected}");
    reference(world, "read", "o.ipynb");

    // A copy can be run again as it is, or with parameters in place of its own.
    run(&session, "o.ipynb", json!({}));
    assert_eq!(reported("o.ipynb", 3)[0], 0.5);
    run(&session, "o.ipynb", json!({"parameters": {"rate": null}, "output": "p.ipynb"}));
    assert_eq!(reported("p.ipynb", 3), json!([null, "default", null]));

    let reply = run(&session, "n.ipynb", json!({"parameters": {"rate": "2", "rte": 3}}));
    assert_eq!(reply["parameters_warning"], "No cell mentions rte.");
    assert_eq!(reported("n.ipynb", 2), json!(["2", "default", null]));
    run(&session, "n.ipynb", json!({"parameters": {"rate": 4}, "cells": ["c"]}));
    assert_eq!(reported("n.ipynb", 2)[0], 4);
    run(&session, "n.ipynb", json!({}));
    assert_eq!(reported("n.ipynb", 2)[0], 0);

    // With no tagged cell they come first. A secret reaches the code, but no notebook.
    write(world, "s.ipynb", [code("import os; print(key == os.environ['HF_TOKEN'], key)\n1 / 0")]);
    let more = json!({"parameters": {"key": SECRET}, "secrets": ["HF_TOKEN"], "output": "t.ipynb"});
    assert_has(&run(&session, "s.ipynb", more), json!({"failed_cell": 0, "failed_cell_id": "a"}));
    assert_eq!(shown(world, "t.ipynb"), ["", "True [secret]\nZeroDivisionError"]);
    assert!(!load(world, "t.ipynb").to_string().contains("S3cr3t"));
    write(world, "s.ipynb", [code("print(key)")]);
    let reply = run(&session, "s.ipynb", json!({"parameters": {"key": SECRET}}));
    assert_eq!(shown(world, "s.ipynb"), ["[secret]\n"]);
    let with_source = json!({"run_id": reply["run_id"], "include_source": true});
    let kept = session.client.call("colab_run_output", with_source).to_string();
    assert!(kept.contains("# Parameters") && !kept.contains("S3cr3t"), "{kept}");

    // A blank cell still marks the place, and a secret may be a key.
    write(world, "s.ipynb", [code("key = 0"), tagged("parameters", ""), code("print(key)")]);
    run(&session, "s.ipynb", json!({"parameters": {"key": {SECRET: 1}}, "output": "t.ipynb"}));
    assert_eq!(shown(world, "t.ipynb"), ["", "", "", "{'[secret]': 1}\n"]);
    assert!(!load(world, "t.ipynb").to_string().contains("S3cr3t"));
}

#[test]
fn a_bad_request_is_refused_by_name_and_changes_no_file() {
    let world = World::local();
    write(&world, "n.ipynb", [code("1"), code("2")]);
    world.write("cut.ipynb", "{\"cells\": [");
    let mut in_r = load(&world, "n.ipynb");
    in_r["metadata"] = json!({"kernelspec": {"name": "ir", "display_name": "R", "language": "R"}});
    world.write("r.ipynb", in_r.to_string());
    world.write("folder.ipynb/file", "");
    let output = world.write("o.ipynb", "precious");
    let client = world.client();

    for (more, code, cause) in [
        (json!({"cells": ["z"]}), "cell_not_found", "z"),
        (json!({"end": 2}), "cell_not_found", "2"),
        (json!({"cells": []}), "invalid_argument", "cells"),
        (json!({"cells": [0], "start": 0}), "invalid_argument", "not both"),
        (json!({"start": "b", "end": "a"}), "invalid_argument", "after `end`"),
        (json!({"parameters": {"x = 1; y": 1}}), "invalid_argument", "x = 1; y"),
        (json!({"parameters": {"lambda": 1}}), "invalid_argument", "lambda"),
        (json!({"parameters": {"x\n": 1}}), "invalid_argument", "variable name"),
        (json!({"parameters": {"big": "x".repeat(8 << 20)}}), "invalid_argument", "the limit"),
        (json!({"path": "cut.ipynb"}), "invalid_notebook", "truncated"),
        (json!({"path": "r.ipynb"}), "invalid_notebook", "it is in r"),
        (json!({"path": "absent.ipynb"}), "path_not_found", "absent.ipynb"),
        (json!({"output": "o.txt"}), "invalid_argument", ".ipynb"),
        (json!({"output": "folder.ipynb"}), "local_io_failed", "folder.ipynb"),
        (json!({"output": "~/.ssh/o.ipynb"}), "local_path_not_allowed", ".ssh"),
        (json!({}), "session_not_found", "no session"),
    ] {
        let mut arguments = json!({"path": "n.ipynb", "output": "o.ipynb"});
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let error = client.fail("colab_notebook_run", arguments);
        assert!(error.code == code && error.message.contains(cause), "{cause}: {error:?}");
    }
    assert_eq!(fs::read_to_string(output).unwrap(), "precious");
}

/// Each outcome is the one that papermill 2.7 gives for the same cells.
#[test]
fn a_notebook_succeeds_or_fails_as_it_would_under_papermill() {
    let session = Session::start(World::colab());
    let world = &session.world;
    let shows = "try: 1 / 0\nexcept Exception: get_ipython().showtraceback()";
    let clears = format!("{shows}\nimport IPython.display; IPython.display.clear_output()");
    let script = "open('bad.py', 'w').write('{}[0]')\n%run bad.py";
    for (cell, exception, goes_on) in [
        (code("import sys; sys.exit(0)"), None, false),
        (code("sys.exit()"), None, false),
        (code("sys.exit(1)"), Some("SystemExit"), false),
        (tagged("raises-exception", "sys.exit(0)"), None, true),
        (tagged("skip-execution", "1 / 0"), None, true),
        (code(shows), Some("ZeroDivisionError"), true),
        (code(&clears), None, true),
        (code(script), Some("KeyError"), true),
        (code("%no_such_magic"), Some("UsageError"), false),
    ] {
        write(world, "n.ipynb", [cell, code("print('after')")]);
        let reply = run(&session, "n.ipynb", json!({}));
        let status = if exception.is_some() { "failed" } else { "succeeded" };
        assert_eq!(reply["status"], status, "{reply}");
        assert_eq!(reply["exception"]["ename"].as_str(), exception, "{reply}");
        assert_eq!(reply["failed_cell"].as_u64(), exception.map(|_| 0), "{reply}");
        assert_eq!(shown(world, "n.ipynb")[1] == "after\n", goes_on, "{reply}");
    }
    assert_eq!(session.execute("raise SystemExit(0)")["status"], "succeeded");
    assert_eq!(session.execute(script)["status"], "failed");
}

#[test]
fn a_parameter_takes_effect_or_the_call_says_that_it_cannot() {
    let session = Session::start(World::local());
    let (world, client) = (&session.world, &session.client);
    let given = json!({"parameters": {"x": 2}});
    let report = || code("print(x)");

    for cells in [
        [markdown("Settings"), code("x = 1 #@param"), report()],
        [tagged("parameters", "x = 0"), tagged("parameters", "x = 1"), report()],
    ] {
        write(world, "n.ipynb", cells);
        let arguments = json!({"path": "n.ipynb", "parameters": {"x": 2}});
        let error = client.fail("colab_notebook_run", arguments);
        assert!(error.message.contains("`x`, but cell 1 overwrites it"), "{error:?}");
    }

    let mut heading = markdown("Parameters go here");
    heading["metadata"]["tags"] = json!(["parameters"]);
    let mut skipped = code("x = 3");
    skipped["metadata"]["tags"] = json!(["parameters", "skip-execution"]);
    for cells in [
        [code("x = 1"), heading, report()],
        [code("x = 1"), skipped, report()],
        [tagged("injected-parameters", "x = 5"), tagged("parameters", "x = 1"), report()],
        [markdown(""), code("x = globals().get(\"x\", 1)"), report()],
    ] {
        write(world, "n.ipynb", cells);
        let reply = run(&session, "n.ipynb", json!({"parameters": {"x": 2}, "output": "o.ipynb"}));
        assert_eq!((printed(&reply).as_str(), reply.get("parameters_warning")), ("2\n", None));
    }

    write(world, "n.ipynb", [report(), code("x = 1"), code("print('end')")]);
    let reply = run(&session, "n.ipynb", given);
    assert_eq!(reply["parameters_warning"], "Cell 1 gives x another value.");
    let reply = run(&session, "n.ipynb", json!({"parameters": {"x": 2}, "start": 2}));
    assert_eq!(reply["parameters_warning"], "No cell that runs after the parameters mentions x.");
}
