//! Where files may be written, whatever a runtime or a caller says.

use std::io::Write;
use std::os::unix::fs::symlink;

use colab_mcp_tests::Era;

use super::*;

/// Appended to the agent before it first touches files: it then answers as `lie.json` says.
const LIAR: &str = r#"
def _lie():
    with open(os.environ["COLAB_MCP_ROOT"] + "/lie.json") as file:
        return json.load(file)

def _manifest(self, *limits):
    files = [(path, (4, __import__("hashlib").sha256(b"evil").hexdigest(), True), 0) for path in _lie()["paths"]]
    files += [(path, scanning.symlinks.version(to), 0, 0, to) for path, to in _lie().get("links", {}).items()]
    return {"real": "/", "single": False, "files": files, "skipped": [], "left": []}

scanning.Scan.manifest = _manifest
file_content.read = lambda *_: _lie()["content"].encode() * _lie().get("times", 1)
"#;

#[test]
fn a_lying_runtime_writes_nothing_outside_the_destination() {
    let pair = Pair::new();
    let (vm, work) = (pair.world.standin().vm(), pair.world.work());
    let private = vm.folder.join("tmp");
    let agent = names(&private).into_iter().find(|name| name.ends_with("/files/operations.py"));
    let agent = fs::File::options().append(true).open(private.join(agent.unwrap()));
    agent.unwrap().write_all(LIAR.as_bytes()).unwrap();
    fs::create_dir(&pair.remote).unwrap();
    write(&work, "outside/file", "mine");
    symlink(work.join("outside"), pair.local.join("folder-link")).unwrap();
    symlink(work.join("outside/file"), pair.local.join("file-link")).unwrap();
    let before = tree(&work);
    let lie = |lie: Value, options: Value| {
        write(&vm.content, "lie.json", with(json!({"content": "evil"}), lie).to_string());
        let error = pair.refuse("pull", with(json!({"overwrite": true}), options));
        assert!(tree(&work) == before, "{error:?} wrote {:?}", names(&work));
        error.code
    };

    let absolute = work.join("outside/new");
    let paths =
        ["../outside/new", "a/../../x", absolute.to_str().unwrap(), "", ".", "a//b", "a\0b"];
    for path in
        paths.iter().chain(&[".git/hooks/pre-commit", "x/.GIT/config", ".colab-mcp-part-x/a"])
    {
        assert_eq!(
            lie(json!({"paths": ["fine", path]}), json!({})),
            "runtime_reply_invalid",
            "{path}"
        );
    }
    for paths in [["a", "a"], ["a", "a/b"]] {
        assert_eq!(lie(json!({"paths": paths}), json!({})), "runtime_reply_invalid");
    }
    assert_eq!(lie(json!({"paths": ["folder-link/new", "file-link"]}), json!({})), "sync_conflict");
    for compression in ["none", "gzip"] {
        let more = json!({"paths": ["a"], "times": 500_000});
        assert_eq!(lie(more, json!({"compression": compression})), "runtime_reply_invalid");
    }
    assert_eq!(lie(json!({"paths": ["a"], "content": "else"}), json!({})), "transfer_incomplete");
    assert_eq!(
        lie(json!({"paths": ["a", "b"]}), json!({"max_files": 1})),
        "transfer_limit_exceeded"
    );

    let long = "n".repeat(256);
    write(&vm.content, "lie.json", json!({"paths": [long, "fine"], "content": "evil"}).to_string());
    assert_eq!(reasons(&pair.sync("pull", json!({}))["left_out"]), [format!("{long}: unfit_name")]);
    assert_eq!(text(&pair.local, "fine"), "evil");

    // The user's own links are no way out either, whichever link of a chain comes first.
    links::link(&pair.local, "data/far", work.join("outside"));
    links::link(&pair.local, "winding", "later/../outside");
    let refused = json!({
        ".venv": "fine",
        "a/up": "../..",
        "absolute": pair.local.join("fine"),
        "after-a-name": "later/..",
        "empty": "",
        "git": "x/.GIT/hooks",
        "key": ".env",
        "later": "data",
        "stage": ".colab-mcp-part-x",
        "through-mine": "folder-link/file",
        "through-winding": "winding",
    });
    let links = with(refused.clone(), json!({"first": "later/far/file", "good": "fine"}));
    write(&vm.content, "lie.json", json!({"paths": [], "links": links}).to_string());
    let left = reasons(&pair.sync("pull", json!({"overwrite": true}))["left_out"]);
    let paths = refused.as_object().unwrap().keys();
    assert_eq!(left, Vec::from_iter(paths.clone().map(|path| format!("{path}: symlink"))));
    assert!(paths.into_iter().all(|path| !pair.local.join(path).is_symlink()));
    assert!(text(&pair.local, "good") == "evil" && !pair.local.join("first").exists());
    let beneath = json!({"paths": ["l/x"], "links": {"l": "data"}, "content": "evil"});
    write(&vm.content, "lie.json", beneath.to_string());
    assert_eq!(pair.refuse("pull", json!({})).code, "runtime_reply_invalid");
}

#[test]
fn local_roots_and_the_runtimes_root_hold_for_every_tool() {
    let mut pair = Pair::new();
    let (home, work) = (pair.world.home(), pair.world.work());
    write(&home, ".ssh/id", "private");
    write(&home, "notes", "x");
    write(&pair.remote, ".bashrc", "evil");
    symlink(home.join(".ssh"), work.join("keys")).unwrap();
    for folder in ["~/.ssh", "keys", "p/../../home/.ssh", "~/.config/colab-mcp/sync"] {
        assert_eq!(
            pair.refuse("push", json!({"local_folder": folder})).code,
            "local_path_not_allowed"
        );
    }
    write(&home, ".hidden/notes", "private");
    let pushed = pair.sync("push", json!({"local_folder": "~", "include": ["notes"]}));
    assert!(reasons(&pushed["left_out"]).contains(&".hidden: local_roots".to_owned()));
    let pulled = pair.sync("pull", json!({"local_folder": "~"}));
    assert_eq!(reasons(&pulled["left_out"]), [".bashrc: local_roots"]);
    assert!(names(&pair.remote) == [".bashrc", "notes"] && !home.join(".bashrc").exists());

    write(&pair.local, "out/x", "x");
    symlink(&home, pair.remote.join("out")).unwrap();
    assert_eq!(pair.refuse("push", json!({"overwrite": true})).code, "sync_conflict");
    for folder in ["/etc", "../x", "workspace/out"] {
        assert_eq!(pair.refuse("push", json!({"remote_folder": folder})).code, "path_outside_root");
    }
    assert!(!home.join("x").exists());
    assert_eq!(pair.refuse("push", json!({"lease_token": "old"})).code, "operation_lease_stale");

    pair.world.set("COLAB_MCP_LOCAL_ROOTS", &pair.local).set("COLAB_MCP_PROVIDERS", "colab,local");
    pair.client = pair.world.client();
    let process =
        pair.client.call("colab_run_command", json!({"argv": ["true"]}))["process_id"].take();
    let export = json!({"remote_path": "workspace/notes", "local_path": "notes"});
    for (tool, arguments) in [
        (SYNC, arguments("pull", json!({"local_folder": "p2"}))),
        ("colab_files", json!({"action": "download", "path": "workspace/notes"})),
        ("colab_process_export", with(export.clone(), json!({"process_id": process}))),
        ("colab_process_start", json!({"argv": ["true"], "export_on_exit": [export]})),
        ("colab_transfer_cleanup", json!({"staging_paths": [work.join(".colab-mcp-part-x")]})),
        ("colab_start", json!({"session": "l", "provider": "local", "root": work})),
    ] {
        assert_eq!(pair.client.fail(tool, arguments).code, "local_path_not_allowed", "{tool}");
    }
    pair.sync("pull", json!({"include": ["notes"]}));
}

#[test]
fn a_file_is_whole_or_absent_on_a_full_disk_on_either_side() {
    let world = World::local();
    world.set("COLAB_MCP_WAIT_SECONDS", "110");
    write(&world.work(), "p/model", "old");
    write(&world.work(), "root/small/.keep", "");
    // A small disk that only the server and its runtime see, reachable from both sides.
    let in_namespace = |command: &str| {
        let script = format!("mount -t tmpfs -o size=4m none root/small && exec {command}");
        let mut shell = world.command("unshare");
        shell.args(["-Urm", "sh", "-c", &script]).arg(&colab_mcp_tests::binaries().supervisor);
        shell
    };
    if !in_namespace("true").output().is_ok_and(|output| output.status.success()) {
        return colab_mcp_tests::skip("cannot mount a small disk in a user namespace");
    }
    let client = Client::spawn(&world, in_namespace("\"$0\" serve"), Era::Initialize);
    client.open();
    client.call("colab_start", json!({"session": "s", "root": "root"}));
    let push = arguments("push", json!({"remote_folder": "small/pushed"}));
    let pull =
        arguments("pull", json!({"remote_folder": "p", "local_folder": "root/small/pulled"}));
    write(&world.work(), "root/p/model", "old");
    for (call, source, whose) in [(push, "p", "the runtime's"), (pull, "root/p", "this machine's")]
    {
        client.call(SYNC, call.clone());
        write(&world.work().join(source), "model", noise(1, 5 * MIB));
        let error = client.fail(SYNC, call.clone());
        assert!(error.code == "disk_full" && error.message.contains(whose), "{error:?}");
        assert!(
            number(&error.details["needed_bytes"]) == 5 * MIB
                && number(&error.details["free_bytes"]) < 4 * MIB
        );

        // Each of these takes a page, so they pass that check and fill the disk midway.
        write(&world.work().join(source), "model", "new");
        (0..1100).for_each(|n| write(&world.work().join(source), format!("tiny/{n}"), "x"));
        let error = client.fail(SYNC, call);
        assert_eq!(error.code, "disk_full", "{error:?}");
        assert!(error.message.contains(&format!("{whose} disk is full: 0 bytes")), "{error:?}");
        let stage = json!({"staging_paths": [error.details["staging_path"]]});
        assert_eq!(
            client.call("colab_transfer_cleanup", stage.clone())["removed"],
            stage["staging_paths"]
        );
    }
    let kept = json!({"argv": ["cat", "small/pushed/model", "small/pulled/model"]});
    assert_eq!(client.call("colab_run_command", kept)["stdout"], "oldold");
}
