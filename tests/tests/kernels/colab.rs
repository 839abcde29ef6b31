//! What notebooks that were written for Colab count on.

use colab_mcp_tests::*;

use crate::outputs::run_notebook;
use crate::{assert_mentions, kernel};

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
