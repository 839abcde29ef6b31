//! What notebooks that were written for Colab count on.

use colab_mcp_tests::*;

use super::outputs::run_notebook;
use super::{assert_mentions, kernel};

#[test]
fn a_clear_with_tags_clears_only_the_outputs_that_have_them() {
    let session = Session::start(World::colab());
    let standin = session.world.standin();
    standin.grant_consent(&standin.vm().endpoint);
    session.execute("from google.colab import drive, output");
    let nested = "print('a')
with output.use_tags('outer'):
    print('b')
    with output.use_tags('inner'): print('c'); display('d')
    print('e')
print('f')";
    let replaced = "print('a')
for step in range(3):
    with output.use_tags('bar'): print(step)
    output.clear(wait=True, output_tags='bar')";
    let cases = [
        ("print('loss')\nx = !echo found\nprint(x)".to_owned(), "loss\n['found']\n"),
        (
            "print('a'); drive.mount('drive', force_remount=True)".to_owned(),
            "a\nMounted at drive\n",
        ),
        (format!("{nested}\noutput.clear(output_tags='inner')"), "a\nb\ne\nf\n"),
        (format!("{nested}\noutput.clear(output_tags='outer')"), "a\nf\n"),
        (format!("{nested}\noutput.clear(output_tags=['outer', 'inner'])"), "a\nb\ne\nf\n"),
        (format!("{nested}\noutput.clear(); print('g')"), "g\n"),
        (replaced.to_owned(), "a\n2\n"),
        // Tags reach no further than their cell.
        ("output.clear(output_tags='bar'); print('z')".to_owned(), "z\n"),
    ];
    for (code, shown) in &cases {
        let reply = session.execute(code);
        assert_eq!(printed(&reply), *shown, "{code}");
        assert!(!reply["outputs"].to_string().contains("display_data"), "{reply}");
    }

    let mut cells = vec!["from google.colab import drive, output"];
    cells.extend(cases.iter().map(|(code, _)| code.as_str()));
    let (_, saved) = run_notebook(&session, &cells);
    for (index, (code, shown)) in cases.iter().enumerate() {
        let lines: Vec<&str> = shown.split_inclusive('\n').collect();
        let expected = json!([{"name": "stdout", "output_type": "stream", "text": lines}]);
        assert_eq!(saved["cells"][index + 1]["outputs"], expected, "{code}");
    }

    let pip = "!pip install --help >/dev/null; echo Successfully installed traitlets-9.0 other-1.0";
    assert_mentions(
        &session.execute(pip)["outputs"],
        "had already imported: traitlets. The kernel",
    );
}

#[test]
fn secrets_stay_out_when_output_tags_change_in_the_middle_of_one() {
    let world = World::colab();
    world.set("COLAB_MCP_SECRETS", "KEY").set("KEY", "hunter2-0123456789");
    let session = Session::start(world);
    let code = "import os
from google.colab import output
print(os.environ['KEY'][:9], end='', flush=True)
with output.use_tags('rest'): print(os.environ['KEY'][9:])";
    let arguments = json!({"code": code, "secrets": ["KEY"], "timeout": 100});
    assert_eq!(printed(&session.client.call("colab_execute", arguments)), "[secret]\n");
}

#[test]
fn a_kernel_keeps_its_folder() {
    let world = World::colab();
    world.set("COLAB_MCP_SECRETS", "KEY").set("KEY", "0123456789");
    let session = Session::start(world);
    let folder = || session.value("import os; os.path.basename(os.getcwd())");
    session.execute("!mkdir repo other\n%cd repo");
    assert_eq!(folder(), "'repo'");
    session.client.call("colab_execute", json!({"code": "1", "secrets": ["KEY"], "timeout": 100}));
    kernel(&session, "free_memory");
    assert_eq!(folder(), "'repo'");
    let process = session.client.call("colab_run_command", json!({"argv": ["pwd"]}));
    assert_eq!(text(&process["stdout"]).trim(), text(&session.started["root"]));

    session.execute("!rmdir ../repo");
    assert_mentions(&session.execute("1")["outputs"], "folder was deleted");
    assert_eq!(folder(), "'content'");
    session.execute("%cd other");
    kernel(&session, "restart");
    assert_eq!(folder(), "'content'");

    let (failed, _) = run_notebook(&session, &["%cd other", "print(open('data').read())"]);
    assert_has(&failed, json!({"status": "failed", "failed_cell": 1}));
    std::fs::write(session.path("other/data"), "found").unwrap();
    let resume = json!({"path": "n.ipynb", "start": 1, "timeout": 100});
    assert_eq!(printed(&session.client.call("colab_notebook_run", resume)), "found\n");
}

fn a_failed_command_is_named(world: World) {
    world.set("COLAB_MCP_SECRETS", "KEY").set("KEY", "hunter2-0123456789");
    let session = Session::start(world);
    session.execute("import os, sys");
    let failed = |command: &str, status: i32| json!({"command": command, "exit_code": status});
    let capture = "x = get_ipython().getoutput('echo out; exit 5'); assert x == ['out']";
    for (code, expected) in [
        ("!exit 77\nprint('on')", json!([failed("exit 77", 77)])),
        ("!exit 255", json!([failed("exit 255", 255)])),
        ("pid = '$$'\n!kill -9 {pid}", json!([failed("kill -9 $$", -9)])),
        ("!exit 1\n!true\n!exit 1\n!true", json!([failed("exit 1", 1), failed("exit 1", 1)])),
        (capture, json!([failed("echo out; exit 5", 5)])),
        ("!!exit 6", json!([failed("exit 6", 6)])),
        ("def leave(status):\n    !exit {status}\nleave(7)", json!([failed("exit 7", 7)])),
        ("!true\nos.system('exit 1')", Value::Null),
    ] {
        let reply = session.execute(code);
        assert_eq!(reply["status"], "succeeded", "{reply}");
        assert_eq!(reply["failed_commands"], expected, "{code}");
        assert_eq!(session.finished(&text(&reply["run_id"]))["failed_commands"], expected);
    }
    let pip = session.execute("%pip no-such-subcommand\n1 / 0");
    assert_has(&pip, json!({"status": "failed", "failed_command_count": 1}));
    assert_mentions(&pip["failed_commands"], "pip no-such-subcommand");
    let overview = session.client.call("colab_run_status", json!({}));
    assert_mentions(&overview["runs"], "\"failed_command_count\":1");

    let code = "!false {os.environ['KEY']}";
    let secret = json!({"code": code, "secrets": ["KEY"], "timeout": 100});
    let masked = session.client.call("colab_execute", secret);
    assert_eq!(masked["failed_commands"], json!([failed("false [secret]", 1)]));

    let body =
        json!({"loop_code": "!exit {i}", "n_iterations": 9, "batch_size": 4, "timeout": 100});
    let looped = session.client.call("colab_run_chunked", body);
    let ends = [1, 2, 3, 6, 7, 8].map(|status| failed(&format!("exit {status}"), status));
    assert_has(&looped, json!({"failed_command_count": 8, "failed_commands": ends}));

    let (reply, _) = run_notebook(&session, &["!true", "!exit 77", "!true"]);
    let expected = json!([{"command": "exit 77", "exit_code": 77, "cell": 1}]);
    assert_has(&reply, json!({"status": "succeeded", "failed_commands": expected}));
}

#[test]
fn a_failed_command_is_named_on_colabs_shell() {
    a_failed_command_is_named(World::colab());
}

#[test]
fn a_failed_command_is_named_on_plain_ipython() {
    a_failed_command_is_named(World::local());
}

#[test]
fn files_download_brings_the_file_home_and_replaces_nothing() {
    let mut session = Session::start(World::colab());
    let saved = session.world.work().canonicalize().unwrap().join("colab_results");
    let read = |name: &str| std::fs::read_to_string(saved.join(name)).unwrap_or_default();
    let setup = "import os, tempfile
from google.colab import files
def offer(path, content):
    with open(path, 'w') as file: file.write(content)
    files.download(path)";
    session.execute(setup);

    for (content, name) in [("one", "a.tar.gz"), ("one", "a.tar.gz"), ("two", "a (1).tar.gz")] {
        let reply = session.execute(&format!("offer('a.tar.gz', '{content}')"));
        let expected = json!([{
            "remote_path": "/content/a.tar.gz", "status": "downloaded", "local_path": saved.join(name),
        }]);
        assert_has(&reply, json!({"status": "succeeded", "downloads": expected, "outputs": []}));
        assert_eq!(read(name), content);
    }
    assert_eq!(read("a.tar.gz"), "one");

    let missing =
        session.execute("offer(tempfile.gettempdir() + '/outside', 'far'); files.download('no')");
    assert_eq!(
        (&missing["exception"]["ename"], read("outside")),
        (&json!("FileNotFoundError"), "far".into())
    );
    let gone = session.execute("offer('gone', ''); os.remove('gone')");
    assert_eq!(gone["downloads"][0]["status"], "failed", "{gone}");
    assert_mentions(&gone["downloads"][0]["error"], "path_not_found");

    let (reply, _) = run_notebook(
        &session,
        &[setup, "offer('n', 'first')", "offer('n', 'second')", "os.remove('n')"],
    );
    for (index, content) in ["first", "second"].into_iter().enumerate() {
        let local = text(&reply["downloads"][index]["local_path"]);
        assert_eq!(std::fs::read_to_string(local).unwrap(), content);
    }

    // With the client closed, and before the run has ended.
    let later = AT_GATE.replace("gate", "end");
    let cells = [&format!("{AT_GATE}offer('late', 'here')"), &later].map(|source| {
        json!({"cell_type": "code", "metadata": {}, "source": source, "outputs": [], "execution_count": null})
    });
    let notebook = json!({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4});
    session.world.write("n.ipynb", notebook.to_string());
    let run = session.client.call("colab_notebook_run", json!({"path": "n.ipynb", "timeout": 0.1}));
    session.client.close();
    session.open_gate();
    eventually("the file is home", || read("late") == "here");
    std::fs::write(session.path("end"), "").unwrap();
    session.client = session.world.client();
    let status = session.finished(&text(&run["run_id"]));
    assert_eq!(status["downloads"][0]["local_path"], json!(saved.join("late")), "{status}");

    eventually("no copy is left on the runtime", || {
        let mut entries = std::fs::read_dir(session.path("")).unwrap().flatten();
        !entries.any(|entry| entry.file_name().to_string_lossy().contains("download"))
    });
    // What has been downloaded is not brought home again.
    let stopped = session.client.call("colab_stop", json!({}));
    let rescued = std::path::PathBuf::from(text(&stopped["saved"]["local_folder"]));
    assert!(rescued.join("arrived").exists() && !rescued.join("a.tar.gz").exists(), "{stopped}");
}
