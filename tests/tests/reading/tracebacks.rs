//! A traceback in a reply shows the user's frames, and is kept whole.

use colab_mcp_tests::*;

use super::{follow, small, write_notebook};

const FAILING: &str = "import json\ndef parse(text):\n    return json.loads(text)\nparse('{')";

#[track_caller]
fn assert_folded(shown: &Value) {
    let shown = shown.to_string();
    let own = shown.find("json.loads(text)").expect(&shown);
    assert!(own < shown.find("3 library frames (json) left out").expect(&shown), "{shown}");
    assert!(
        shown.contains("Raised at json/decoder.py:") && !shown.contains("raw_decode"),
        "{shown}"
    );
    assert!(shown.contains("JSONDecodeError: Expecting"), "{shown}");
}

/// Colab's stand-in has IPython 7.34, and the local provider the newest.
#[test]
fn a_reply_shows_the_users_own_frames_first_and_folds_the_libraries() {
    for world in [World::colab(), World::local()] {
        let session = Session::start(world);
        let (world, client) = (&session.world, &session.client);
        let assert_whole_in = |reply: &Value, field: &str| {
            let whole = follow(client, &reply["whole_traceback"]);
            assert!(text(&whole[field]).contains("raw_decode"), "{whole}");
        };
        let cell = session.execute(FAILING);
        assert_folded(&cell["outputs"]);
        assert_whole_in(&cell, "text");

        write_notebook(world, "n.ipynb", &[FAILING]);
        let ran = small(client, "colab_notebook_run", json!({"path": "n.ipynb", "timeout": 100}));
        assert_folded(&ran["outputs"]);
        assert_whole_in(&ran, "text");
        let saved = std::fs::read_to_string(world.work().join("n.ipynb")).unwrap();
        assert!(saved.contains("raw_decode") && !saved.contains("left out"));
        let read =
            small(client, "colab_notebook_read", json!({"path": "n.ipynb", "outputs": true}));
        assert_folded(&read["cells"][0]["outputs"]);
        assert!(text(&read["next"]).contains("start_output"), "{read}");

        let noisy = format!("import sys; print('noise\\n' * 9000, file=sys.stderr)\n{FAILING}");
        world.write(session.path("failing.py"), noisy);
        let argv = json!([session.started["python"], "failing.py"]);
        let command = small(client, "colab_run_command", json!({"argv": argv, "timeout": 100}));
        assert_folded(&command["stderr"]);
        assert_whole_in(&command, "data");
        let status = small(client, "colab_run_status", json!({"run_id": command["run_id"]}));
        assert_folded(&status["outputs"]);
        assert_whole_in(&status, "text");
    }
}
