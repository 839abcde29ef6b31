//! `colab-mcp run` on notebooks.

use std::fs;

use colab_mcp_tests::{Finished, Program, Value, World, checkout, json, python};

use super::{code, notebook, reference, stream};

const INPUT: &str = "my notebook é.ipynb";
const OUTPUT: &str = "executed.ipynb";

fn run(world: &World, file: impl AsRef<[u8]>) -> Finished {
    let input = world.write(INPUT, &file);
    let finished = world.cli(&["run", INPUT, "--provider", "local", "--output", OUTPUT]);
    assert_eq!(fs::read(input).unwrap(), file.as_ref(), "the input was changed");
    finished
}

fn written(world: &World) -> Vec<u8> {
    fs::read(world.work().join(OUTPUT)).unwrap()
}

fn executed(world: &World) -> Vec<Value> {
    reference(world, "read", OUTPUT).0
}

#[test]
fn the_example_learns_and_plots_its_loss() {
    let world = World::local();
    let example = fs::read_to_string(checkout().join("docs/examples/train.ipynb")).unwrap();
    assert!(!example.contains("output_type"), "the example is stored without outputs");
    run(&world, example).success();

    let cells = executed(&world);
    let outputs: Vec<_> = cells.iter().flat_map(|c| c["outputs"].as_array().unwrap()).collect();
    let printed: String = outputs.iter().filter_map(|output| output["text"].as_str()).collect();
    let percent = |label| -> f64 {
        let line = printed.lines().find_map(|line| line.strip_prefix(label));
        line.expect(&printed).trim_end_matches('%').parse().unwrap()
    };
    assert!(percent("accuracy before training: ") < 50.0, "{printed}");
    assert!(percent("final accuracy: ") > 95.0, "{printed}");
    let mut plots = outputs.iter().filter_map(|output| output["data"]["image/png"].as_str());
    assert!(plots.next().expect("a plot").starts_with("iVBORw0KGgo"));
}

#[test]
fn a_progress_bar_is_saved_as_its_last_state() {
    let world = World::local();
    let bar = "from tqdm import trange\n\
               for _ in trange(50, mininterval=0, bar_format='{n}/{total}'): pass";
    run(&world, notebook([code(bar)]).to_string()).success();
    assert_eq!(executed(&world)[0]["outputs"], json!([stream("stderr", "50/50\n")]));
}

#[test]
fn the_file_is_as_jupyter_would_write_it() {
    let world = World::local();
    let sources = ["print('é\\n\\x0c\\u2028\\x7f\\x00\"')", "{'b': 'é', 'a': list(range(40))}"];
    let jupyter_saves = |path| {
        let mut save = world.command(python("current"));
        let script =
            "import nbformat, sys; nbformat.write(nbformat.read(sys.argv[1], 4), sys.stdout)";
        save.args(["-c", script, path]);
        Program::start(&world, save).finish().success().stdout
    };
    world.write(INPUT, notebook(sources.map(code)).to_string());
    run(&world, jupyter_saves(INPUT)).success();
    assert_eq!(executed(&world)[1]["execution_count"], 2);
    assert_eq!(String::from_utf8(written(&world)).unwrap(), jupyter_saves(OUTPUT));
}

#[test]
fn a_failing_cell_keeps_earlier_outputs_and_clears_stale_later_ones() {
    let world = World::local();
    let cells = ["print('done')", "1 / 0", "print('never')"].map(|source| {
        let mut cell = code(source);
        cell["outputs"] = json!([stream("stdout", "stale")]);
        cell["execution_count"] = json!(9);
        cell
    });
    let Finished { stdout, stderr, .. } = run(&world, notebook(cells).to_string()).failure();
    assert!((stdout + &stderr).contains("ZeroDivisionError"));

    let cells = executed(&world);
    assert_eq!(cells[0]["outputs"], json!([stream("stdout", "done\n")]));
    assert_eq!(cells[1]["outputs"][0]["ename"], "ZeroDivisionError");
    assert_eq!(cells[2]["outputs"], json!([]));
    let counts = Value::from_iter(cells.iter().map(|cell| cell["execution_count"].clone()));
    assert_eq!(counts, json!([1, 2, null]));
}

#[test]
fn a_damaged_notebook_is_refused_with_its_place_before_a_runtime_is_allocated() {
    let world = World::colab();
    for (text, cause) in [
        ("{\n \"cells\": [\n  {\"sou", "line 3, column 8: the file is truncated"),
        ("{\n<<<<<<< HEAD\n=======\n>>>>>>> main\n}", "line 2, column 1: a merge conflict"),
        ("{\n \"cells\": [{}]\n}", "line 2, column 12: cell 0 has no `cell_type`"),
    ] {
        let input = world.write(INPUT, text);
        let stderr = world.cli(&["run", INPUT, "--output", OUTPUT]).failure().stderr;
        assert!(stderr.contains(cause) && stderr.contains(INPUT), "{stderr}");
        assert_eq!(fs::read_to_string(input).unwrap(), text);
        assert!(!world.work().join(OUTPUT).exists());
    }
    assert_eq!(world.standin().requests().len(), 0);
}

/// Runs a notebook whose last cell prints `é` and gives 42, and returns the file it leaves.
#[track_caller]
fn runs(file: impl AsRef<[u8]>) -> Vec<u8> {
    let world = World::local();
    run(&world, file).success();
    let outputs = &executed(&world).pop().unwrap()["outputs"];
    assert_eq!(outputs[0], stream("stdout", "é\n"));
    assert_eq!(outputs[1]["data"], json!({"text/plain": "42"}));
    written(&world)
}

#[track_caller]
fn assert_keeps(written: &[u8], parts: &[&str]) {
    let written = str::from_utf8(written).unwrap();
    for part in parts {
        assert!(written.contains(part), "`{part}` is gone from {written}");
    }
}

const ANSWER: &str = "print('é')\n6 * 7";

#[test]
fn a_notebook_from_colab_runs() {
    let file = r#"{
  "nbformat": 4,
  "nbformat_minor": 0,
  "metadata": {
    "colab": {"provenance": []},
    "kernelspec": {"name": "python3", "display_name": "Python 3"},
    "accelerator": "GPU",
    "widgets": {"application/vnd.jupyter.widget-state+json": {"a": {"max": Infinity, "v": NaN}}}
  },
  "cells": [
    {
      "cell_type": "code",
      "source": ["print('é')  #@param\n", "6 * 7"],
      "metadata": {"id": "x1Yz", "outputId": "1f"},
      "execution_count": null,
      "outputs": []
    }
  ]
}"#;
    let (untouched, _) = file.split_once("null").unwrap();
    assert_keeps(&runs(file), &[untouched, "\"outputs\": [\n        {\n          \"name\""]);
}

#[test]
fn a_one_line_notebook_from_kaggle_runs() {
    let mut cell = code("");
    cell["source"] = json!(ANSWER);
    cell["metadata"] = json!({"_uuid": "8f28", "trusted": true});
    let written = runs(notebook([cell]).to_string());
    assert_keeps(&written, &[r#"{"_uuid":"8f28","trusted":true}"#]);
    assert!(!written.contains(&b'\n'));
}

#[test]
fn a_notebook_from_vs_code_on_windows_runs() {
    let mut cell = code(&ANSWER.replace('\n', "\r\n"));
    cell["metadata"] = json!({"vscode": {"languageId": "python"}});
    // An id, which this version of the format does not allow.
    cell["id"] = json!("5a1c");
    let written =
        runs(format!("\u{feff}{:#}\n", notebook([code("1"), cell])).replace('\n', "\r\n"));
    assert_keeps(&written, &["\u{feff}{\r\n", r#""id": "5a1c""#]);
    assert!(!String::from_utf8(written).unwrap().replace("\r\n", "").contains('\n'));
}

#[test]
fn a_notebook_in_utf_16_from_powershell_runs() {
    let text = format!("\u{feff}{:#}", notebook([code(ANSWER)]));
    let file: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(runs(&file).starts_with(&file[..40]));
}

#[test]
fn a_notebook_with_missing_and_repeated_ids_attachments_and_lone_surrogates_runs() {
    let attachment = r#""attachments": {"a.png": {"image/png": "iVBO"}}, "source": "\ud83d""#;
    let old_output = r#"{"output_type": "stream", "name": "stdout", "text": "\udc80"}"#;
    let file = format!(
        r#"{{"nbformat": 4, "nbformat_minor": 5, "metadata": {{}}, "cells": [
            {{"cell_type": "markdown", "id": "a", "metadata": {{}}, {attachment}}},
            {{"cell_type": "raw", "id": "a", "source": "not code"}},
            {{"cell_type": "code", "outputs": [{old_output}], "source": {}}}
        ]}}"#,
        json!(ANSWER)
    );
    assert_keeps(&runs(file), &[attachment]);
}

#[test]
fn a_notebook_in_format_3_runs_and_stays_in_format_3() {
    let code =
        |input| json!({"cell_type": "code", "input": input, "language": "python", "outputs": []});
    let heading = json!({"cell_type": "heading", "level": 1, "metadata": {}, "source": ["Old"]});
    let rich = "from IPython.display import *\ndisplay(JSON([1]), Markdown('a'), HTML('b'))";
    let sheets = json!([{"cells": [heading, code(rich), code("")]}, {"cells": [code(ANSWER)]}]);
    let file = json!({"metadata": {}, "nbformat": 3, "nbformat_minor": 0, "worksheets": sheets});
    assert_keeps(&runs(format!("{file:#}")), &[r#""nbformat": 3"#, r#""output_type": "pyout""#]);
}
