//! What a stop does with the files that only its runtime has.

use colab_mcp_tests::{Disk, assert_has};

use super::*;

const STOP: &str = "colab_stop";

#[test]
fn the_only_copy_of_what_work_wrote_comes_home_at_a_stop_and_nothing_else_does() {
    let setup = json!({"setup": [["sh", "-c", "echo data > dataset; echo 1 > changed"]]});
    let pair = Pair::in_world(World::colab(), setup);
    write(&pair.local, "train.py", "pushed");
    write(&pair.local, "edited.py", "pushed");
    pair.sync("push", json!({}));
    pair.client.call("colab_execute", json!({"code": "open('model.pt', 'w').write('weights')"}));
    pair.work(
        "echo 2 > changed; echo work >> workspace/edited.py; echo k > vocab.key
        mkdir -p out/run-3 __pycache__ .cache/hub env/lib drive/MyDrive tagged
        echo old > out/run-3/old; touch -d 2001-01-01 out/run-3/old
        ln -s run-3 out/latest; ln -s ../model.pt out/last.pt; ln -s .. out/up; ln -s /etc out/etc
        mkfifo out/pipe; echo unmounted > drive/MyDrive/lone
        touch __pycache__/a.pyc .cache/hub/b env/pyvenv.cfg env/lib/c tagged/CACHEDIR.TAG .config/log
        for name in fetched deleted stale; do echo $name > $name; done",
    );
    for name in ["fetched", "deleted", "stale"] {
        pair.client.call("colab_files", json!({"action": "download", "path": name}));
    }
    let save_dir = pair.world.work().join("colab_results");
    fs::remove_file(save_dir.join("deleted")).unwrap();
    pair.work("echo newer > stale");

    let stopped = pair.client.call(STOP, json!({}));
    let folder = saved_folder(&stopped);
    let expected = [
        "changed",
        "deleted",
        "drive/MyDrive/lone",
        "model.pt",
        "out/last.pt",
        "out/latest/old",
        "out/run-3/old",
        "stale",
        "vocab.key",
        "workspace/edited.py",
    ];
    assert_eq!(names(&folder), expected);
    assert_eq!(folder.parent().unwrap(), save_dir);
    assert_eq!([text(&folder, "out/last.pt"), text(&folder, "stale")], ["weights", "newer\n"]);
    let bytes: usize = tree(&folder).values().map(Vec::len).sum();
    assert_has(&stopped["saved"], json!({"files": expected.len(), "bytes": bytes}));
    assert_eq!((stopped.get("destroyed"), &stopped["runtime_released"]), (None, &json!(true)));
    assert_eq!(pair.client.call(STOP, json!({}))["saved"], stopped["saved"]);

    let git = |arguments: &[&str]| pair.world.command("git").args(arguments).output().unwrap();
    git(&["init"]);
    assert_eq!(String::from_utf8(git(&["status", "--porcelain"]).stdout).unwrap(), "?? p/\n");
}

#[test]
fn a_stop_with_nothing_unsaved_asks_once_and_makes_no_folder() {
    let pair = Pair::without_executions();
    write(&pair.local, "train.py", "pushed");
    pair.sync("push", json!({}));
    pair.work("echo result > workspace/out");
    pair.sync("pull", json!({}));
    let endpoint = pair.world.standin().vm().endpoint;
    let messages = || {
        let vms = pair.world.standin().vms();
        vms.iter().find(|vm| vm.endpoint == endpoint).unwrap().messages.values().sum::<usize>()
    };
    eventually("the bulk socket is open", || {
        pair.world.standin().vm().messages["kernel_info_request"] > 1
    });
    let runs = || pair.world.sql("SELECT count(*) FROM runs");
    let (runs_before, before) = (runs(), messages());
    assert_eq!(pair.client.call(STOP, json!({})).get("saved"), None);
    assert_eq!((messages() - before, runs()), (1, runs_before));
    assert!(!pair.world.work().join("colab_results").exists());
}

#[test]
fn the_only_copy_of_over_a_gigabyte_holds_a_stop_until_the_caller_chooses() {
    let pair = Pair::new();
    let standin = pair.world.standin();
    pair.work("mkdir -p data/raw/a out; truncate -s 1100M data/raw/a/big; echo w > out/model.pt");
    let running = pair.client.call("colab_process_start", json!({"argv": ["sleep", "999"]}));

    let held = pair.client.fail(STOP, json!({}));
    assert_eq!(held.code, "unsaved_files");
    let largest = json!({"path": "data/raw", "files": 1, "bytes": 1100 * MIB});
    assert_eq!(held.details["unsaved"]["folders"][0], largest);
    assert!(held.hint.contains("still bills") && held.hint.contains("keep"), "{held:?}");
    let session = pair.session();
    assert_eq!(session["held"]["code"], "unsaved_files");
    assert_has(&session["expires"], json!({"reason": "hold", "at": held.details["held_until"]}));
    let status = pair.client.call("colab_run_status", json!({"run_id": running["run_id"]}));
    assert_eq!(status["status"], "running");

    let mistyped = pair.client.fail(STOP, json!({"keep": ["model.pt", "modle.json"]}));
    assert!(mistyped.message.contains("`modle.json` in `keep` matches none"), "{mistyped:?}");
    for refused in [json!({"keep": ["../x"]}), json!({"keep": ["out"], "force": true})] {
        assert_ne!(pair.client.fail(STOP, refused).code, "unsaved_files");
    }
    let told = pair.world.cli(&["stop"]).failure().stderr;
    assert!(told.contains("data/raw") && told.contains("--keep GLOB"), "{told}");
    assert!(!pair.world.work().join("colab_results").exists() && standin.assignments().len() == 1);

    let stopped = pair.client.call(STOP, json!({"keep": ["model.pt"]}));
    assert_eq!(names(&saved_folder(&stopped)), ["out/model.pt"]);
    assert_has(&stopped["destroyed"], json!({"files": 1, "bytes": 1100 * MIB}));
    assert!(standin.assignments().is_empty());
}

#[test]
fn a_forced_stop_or_an_empty_keep_saves_nothing_and_names_what_it_destroyed() {
    let world = World::colab();
    for option in ["--force", "--keep"] {
        let pair = Pair::in_world(world.clone(), json!({}));
        pair.work("echo weights > model.pt");
        let told = world.cli(&["stop", "s", option]).success().stdout;
        assert!(told.contains("destroyed \"model.pt\" (8 B)"), "{told}");
        let record = pair.client.call(STOP, json!({}));
        assert_eq!(record["destroyed"]["largest"], json!([{"path": "model.pt", "bytes": 8}]));
        assert!(world.standin().assignments().is_empty() && record.get("saved").is_none());
    }
}

#[test]
fn the_only_copy_of_an_attached_runtimes_earlier_files_comes_home_too() {
    let world = World::colab();
    let theirs = world.standin().open_in_browser(colab_mcp_tests::ACCOUNT, "T4");
    write(&theirs.content, "from-the-browser.pt", "weights");
    let pair = Pair::in_world(world, json!({"attach": theirs.endpoint}));
    assert_eq!(names(&saved_folder(&pair.client.call(STOP, json!({})))), ["from-the-browser.pt"]);
}

#[test]
fn the_only_copy_comes_home_at_a_pause_beside_a_log_that_is_still_growing() {
    let pair = Pair::new();
    pair.client.call("colab_create_notebook", json!({"path": "n.ipynb"}));
    let script = "echo weights > model.pt; while :; do echo step >> log; sleep 0.01; done";
    pair.client.call("colab_process_start", json!({"argv": ["sh", "-c", script]}));
    eventually("it has begun", || pair.root().join("log").exists());
    let paused = pair
        .client
        .call("colab_pause_notebook", json!({"session": "s", "notebook_path": "n.ipynb"}));
    assert_eq!(names(&saved_folder(&paused)), ["log", "model.pt"]);
    assert_eq!(paused.get("destroyed"), None);
}

#[test]
fn the_only_copy_of_a_file_that_cannot_be_saved_holds_the_stop_and_costs_no_other() {
    let pair = Pair::new();
    pair.work(r#"echo weights > model.pt; echo odd > "$(printf 'caf\351')""#);
    let held = pair.client.fail(STOP, json!({}));
    assert_eq!(
        (held.code.as_str(), &held.details["unsaved"]["files"]),
        ("unsaved_files", &json!(1))
    );
    assert_eq!(names(&saved_folder(&held.details)), ["model.pt"]);
    assert_eq!(pair.world.standin().assignments().len(), 1);

    pair.work("mv caf* cafe");
    assert_eq!(names(&saved_folder(&pair.client.call(STOP, json!({})))), ["cafe", "model.pt"]);
}

#[test]
fn the_only_copy_is_saved_even_if_the_save_directory_cannot_be_written() {
    let world = World::colab();
    world.write("colab_results", "a file where the folder belongs");
    let pair = Pair::in_world(world, json!({}));
    pair.work("echo weights > model.pt");
    let folder = saved_folder(&pair.client.call(STOP, json!({})));
    assert!(folder.starts_with(pair.world.state_dir()) && names(&folder) == ["model.pt"]);
}

#[test]
fn saving_never_fills_this_machines_disk() {
    let world = World::colab();
    // Each refused stop must be followed by the next call within this time.
    world.set("COLAB_MCP_JOB_HOLD_MINUTES", "0.15");
    let Some(_disk) = Disk::mount(&world.work().join("colab_results"), 10 << 20) else { return };
    let pair = Pair::in_world(world, json!({}));
    pair.work("truncate -s 9900K data.csv; truncate -s 4M model.pt");
    let download = json!({"action": "download", "path": "data.csv"});
    assert_eq!(pair.client.fail("colab_files", download).code, "disk_full");

    let held = pair.client.fail(STOP, json!({}));
    assert_has(&held.details, json!({"code": "unsaved_files", "cause": "disk_full"}));
    assert_eq!(held.details.get("saved"), None);
    pair.work("ln -s data.csv link");
    let held = pair.client.fail(STOP, json!({"keep": ["link"]}));
    assert_has(&held.details, json!({"code": "unsaved_files", "cause": "disk_full"}));
    let released = pair.released();
    assert_eq!(names(&saved_folder(&released)), ["model.pt"]);
    assert_eq!(released["destroyed"]["largest"][0]["path"], "data.csv");
}

#[test]
fn drive_is_flushed_before_a_release_and_no_pull_walks_it_or_the_images_folders() {
    let pair = Pair::new();
    let mount = "from google.colab import drive; drive.mount('/content/drive')";
    pair.work("mkdir -p drive/MyDrive; echo 1 > drive/MyDrive/unmounted; echo 1 > result");
    pair.sync("pull", json!({"remote_folder": "/content"}));
    assert_eq!(names(&pair.local), ["result"]);
    pair.work("rm -r drive");
    pair.world.standin().grant_consent(&pair.world.standin().vm().endpoint);
    assert_eq!(pair.client.call("colab_execute", json!({"code": mount}))["status"], "succeeded");
    pair.work("echo weights > drive/MyDrive/model.pt; echo 1 > result");

    let pulled = pair.sync("pull", json!({"remote_folder": "/content"}));
    let left = [".config: image_folder", "drive: mount", "sample_data: image_folder"];
    assert_eq!(
        (reasons(&pulled["left_out"]), names(&pair.local)),
        (left.map(String::from).into(), vec!["result".into()])
    );
    let named = json!({"action": "download", "path": "drive/MyDrive", "local_path": "named"});
    pair.client.call("colab_files", named);
    assert_eq!(names(&pair.world.work().join("named")), ["model.pt"]);

    pair.work("echo later > drive/MyDrive/later.pt");
    let uploaded = pair.world.standin().vm().folder.with_extension("drive");
    fs::write(&uploaded, "a file where the upload goes").unwrap();
    assert_eq!(pair.client.fail(STOP, json!({})).code, "drive_not_flushed");
    fs::remove_file(&uploaded).unwrap();
    assert_eq!(pair.client.call(STOP, json!({})).get("saved"), None);
    assert_eq!(names(&uploaded), ["later.pt", "model.pt"]);
}

#[test]
fn another_file_system_under_the_root_is_neither_pulled_nor_saved() {
    if !Disk::isolate() {
        return;
    }
    let pair = Pair::new();
    let _disk = Disk::mount(&pair.remote.join("my bucket"), 1 << 20);
    pair.work(
        "cd workspace; echo 1 > 'my bucket/kept'; ln -s 'my bucket/kept' link; echo 2 > mine",
    );
    let download = json!({"action": "download", "path": "workspace", "local_path": "p"});
    let pulled = pair.client.call("colab_files", download);
    assert_eq!(reasons(&pulled["left_out"]), ["link: link_outside", "my bucket: mount"]);
    assert_eq!(names(&pair.local), ["mine"]);
    let stopped = pair.client.call(STOP, json!({}));
    assert_eq!((stopped.get("saved"), stopped.get("destroyed")), (None, None));
}

#[test]
fn the_results_folder_ignores_itself_also_when_a_pull_names_it() {
    let pair = Pair::new();
    pair.work("mkdir -p workspace; echo 1 > workspace/result");
    pair.sync("pull", json!({"local_folder": "colab_results"}));
    assert_eq!(text(&pair.world.work().join("colab_results"), ".gitignore"), "*\n");
}
