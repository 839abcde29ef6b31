//! What travels beside content: links, modification times and empty folders.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::*;

/// Makes a link, in the place of any file or link that is there.
pub fn link(folder: &Path, path: &str, target: impl AsRef<Path>) {
    let path = folder.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let _ = fs::remove_file(&path);
    symlink(target, path).unwrap();
}

fn target(folder: &Path, path: &str) -> Option<String> {
    Some(fs::read_link(folder.join(path)).ok()?.to_str().unwrap().to_owned())
}

fn long_ago(days: u64) -> SystemTime {
    UNIX_EPOCH + Duration::new(1_000_000_000 + days * 86_400, 123_456_789)
}

fn write_at(folder: &Path, path: &str, content: &str, time: SystemTime) {
    write(folder, path, content);
    fs::File::open(folder.join(path)).unwrap().set_modified(time).unwrap();
}

#[track_caller]
fn modified(folder: &Path, path: &str) -> SystemTime {
    folder.join(path).metadata().unwrap().modified().unwrap()
}

#[test]
fn links_times_and_empty_folders_travel_both_ways() {
    let pair = Pair::without_executions();
    for direction in ["push", "pull"] {
        sync::empty(&pair);
        let (from, to) = pair.ends(direction);
        write_at(from, "runs/3/model", "weights", long_ago(0));
        write(from, "only-skipped/a.tmp", "");
        fs::create_dir_all(from.join("logs/today")).unwrap();
        let absolute = from.join("runs/3/model");
        let carried = [
            ("latest", "./runs/3/", "./runs/3/"),
            ("runs/best", "../latest/model", "../latest/model"),
            ("runs/absolute", absolute.to_str().unwrap(), "3/model"),
            ("winding", "latest/../3", "runs/3"),
            ("runs/top", "..", ".."),
            ("dangling", "not/yet", "not/yet"),
        ];
        let back_in = format!("../{}/runs", from.file_name().unwrap().display());
        let left = [
            ("back-in", back_in.as_str()),
            ("chained", "etc/passwd"),
            ("etc", "/etc"),
            ("hooks", ".git/hooks"),
            ("loop", "loop"),
            ("notes", ".env"),
            ("over", "runs/top/.."),
        ];
        for (path, target) in carried.iter().map(|it| (it.0, it.1)).chain(left) {
            link(from, path, target);
        }
        let options = json!({"exclude": ["*.tmp"]});

        let plan = pair.sync(direction, with(options.clone(), json!({"dry_run": true})));
        assert_eq!(fs::read_dir(to).unwrap().count(), 0);
        for reply in [plan, pair.sync(direction, options.clone())] {
            assert_eq!(reasons(&reply["left_out"]), left.map(|it| format!("{}: symlink", it.0)));
            assert_eq!(reply["folders_created"], json!(["logs/today/"]));
            assert_eq!(number(&reply["files_transferred_count"]), 1 + carried.len());
            assert_eq!(reply["files_transferred"][0]["link_target"], "not/yet");
        }
        for (path, _, arrived) in carried {
            assert_eq!(target(to, path).as_deref(), Some(arrived), "{direction} {path}");
        }
        assert!(left.iter().all(|(path, _)| target(to, path).is_none()));
        assert_eq!(modified(to, "runs/best"), long_ago(0));
        assert!(to.join("logs/today").is_dir() && !to.join("only-skipped").exists());

        let (again, trips) = pair.round_trips(|| pair.sync(direction, options.clone()));
        assert_eq!((trips, &again["transfer_id"]), (1, &Value::Null), "{again}");
        // A target that was respelled is the same link on the way back.
        let back = pair.sync(if direction == "push" { "pull" } else { "push" }, options);
        assert_eq!(
            (&back["transfer_id"], back.get("changed_at_destination")),
            (&Value::Null, None)
        );

        fs::create_dir(from.join("not-included")).unwrap();
        fs::create_dir(from.join("runs/4")).unwrap();
        let narrow = pair.sync(direction, json!({"include": ["*.py", "runs/**"]}));
        assert_eq!(narrow["folders_created"], json!(["runs/4/"]));
    }
}

#[test]
fn links_and_empty_folders_take_part_in_the_record_as_files_do() {
    let pair = Pair::new();
    for direction in ["push", "pull"] {
        sync::empty(&pair);
        let (from, to) = pair.ends(direction);
        for name in ["retargeted", "both", "there", "gone", "to-file", "to-folder", "to-empty"] {
            link(from, name, direction);
        }
        for name in ["to-link", "folder-to-link/a", "emptied/a"] {
            write(from, name, direction);
        }
        for name in ["gone-empty", "filled", "now-skipped", "used-there", "empty-to-file"] {
            fs::create_dir(from.join(name)).unwrap();
        }
        pair.sync(direction, json!({}));

        fs::remove_dir_all(from.join("folder-to-link")).unwrap();
        for name in ["gone", "to-file", "to-folder", "to-empty", "emptied/a"] {
            fs::remove_file(from.join(name)).unwrap();
        }
        for name in ["gone-empty", "used-there", "empty-to-file"] {
            fs::remove_dir(from.join(name)).unwrap();
        }
        for name in ["retargeted", "both", "to-link", "folder-to-link"] {
            link(from, name, "source");
        }
        // The file's content is the old link's target, and is still a change.
        for name in ["to-file", "to-folder/a", "filled/a", "now-skipped/a.tmp", "empty-to-file"] {
            write(from, name, direction);
        }
        fs::create_dir(from.join("to-empty")).unwrap();
        link(to, "both", "destination");
        link(to, "there", "destination");
        write(to, "used-there/result", "");

        let error = pair.refuse(direction, json!({"delete": true, "exclude": ["*.tmp"]}));
        assert_eq!(reasons(&error.details["conflicts"]), ["both: changed_on_both_sides"]);
        assert_eq!(error.details["changed_at_destination"], json!(["there"]));
        for name in ["retargeted", "to-link", "folder-to-link"] {
            assert_eq!(target(to, name).unwrap(), "source", "{direction} {name}");
        }
        for name in ["to-file", "to-folder/a", "filled/a", "empty-to-file"] {
            assert_eq!(text(to, name), direction);
            let mode = to.join(name).symlink_metadata().unwrap().permissions().mode();
            assert_eq!(mode & 0o111, 0, "{direction} {name}");
        }
        for name in ["emptied", "now-skipped", "to-empty"] {
            assert_eq!(fs::read_dir(to.join(name)).unwrap().count(), 0, "{direction} {name}");
        }
        assert!(target(to, "gone").is_none() && !to.join("gone-empty").exists());
        assert!(to.join("used-there/result").exists());
        assert_eq!(target(to, "both").unwrap(), "destination");

        pair.sync(direction, json!({"overwrite": true}));
        assert_eq!(
            [target(to, "both").unwrap(), target(to, "there").unwrap()],
            ["source", direction]
        );
    }
}

#[test]
fn an_edit_with_an_old_time_leaves_no_stale_bytecode_or_build_product() {
    let pair = Pair::new();
    let build = "cd workspace; [ built -nt m.py ] || cp m.py built
        env -u PYTHONDONTWRITEBYTECODE python -c 'import m; print(m.N)' > imported";
    let results = || [text(&pair.remote, "built"), text(&pair.remote, "imported")];
    // The second edit is later than the first, but earlier than the build.
    for (number, days) in [(1, 1), (2, 2), (3, 0)] {
        write_at(&pair.local, "m.py", &format!("N = {number}"), long_ago(days));
        pair.sync("push", json!({}));
        pair.work(build);
        assert_eq!(results(), [format!("N = {number}"), format!("{number}\n")]);
    }
    write_at(&pair.local, "ahead", "", SystemTime::now() + Duration::from_secs(86_400));
    pair.sync("push", json!({}));
    assert!(modified(&pair.remote, "ahead") <= SystemTime::now());

    write_at(&pair.remote, "m.py", "N = 4", long_ago(5));
    pair.sync("pull", json!({}));
    assert_eq!(modified(&pair.local, "m.py"), long_ago(5));
    write_at(&pair.remote, "m.py", "N = 5", long_ago(5));
    pair.sync("pull", json!({}));
    assert!(text(&pair.local, "m.py") == "N = 5" && modified(&pair.local, "m.py") > long_ago(9));
}

#[test]
fn a_download_and_an_export_keep_times_and_empty_folders_and_bring_links_as_content() {
    let pair = Pair::new();
    write_at(&pair.remote, "model", "weights", long_ago(0));
    link(&pair.remote, "last", "model");
    fs::create_dir(pair.remote.join("plots")).unwrap();
    fs::create_dir_all(pair.local.join("again/plots")).unwrap();
    let download = json!({"action": "download", "path": "workspace", "local_path": "p/download"});
    pair.client.call("colab_files", download.clone());
    let done = pair.client.call("colab_run_command", json!({"argv": ["true"]}));
    for local in ["p/export", "p/again"] {
        let export = json!({"remote_path": "workspace", "local_path": local});
        pair.client
            .call("colab_process_export", with(export, json!({"process_id": done["process_id"]})));
    }
    for folder in ["download", "export", "again"].map(|name| pair.local.join(name)) {
        assert_eq!((target(&folder, "last"), text(&folder, "last")), (None, "weights".into()));
        assert_eq!([modified(&folder, "model"), modified(&folder, "last")], [long_ago(0); 2]);
        assert!(folder.join("plots").is_dir(), "{folder:?}");
    }
    link(&pair.local, "download/last", "model");
    let forced = pair.client.fail("colab_files", with(download, json!({"overwrite": true})));
    assert_eq!(reasons(&forced.details["conflicts"]), ["last: in_the_way"]);
}

#[test]
fn a_stop_brings_home_no_link_that_was_synced() {
    let pair = Pair::new();
    write_at(&pair.local, "data/input", "sent", long_ago(0));
    link(&pair.local, "pushed", "data");
    pair.sync("push", json!({}));
    pair.work("cd workspace; echo 1 > model; ln -s $PWD/model pulled");
    pair.sync("pull", json!({}));
    pair.work("cd workspace; echo 2 > pushed/output; ln -s model made");
    let saved = saved_folder(&pair.client.call("colab_stop", json!({})));
    assert_eq!(names(&saved), ["workspace/data/output", "workspace/made"]);
}

#[test]
fn a_job_and_a_run_take_links_times_and_empty_folders_along_and_bring_none_back() {
    let world = World::colab();
    let (client, project) = (world.client(), world.work().join("p"));
    let code = "import os
assert os.readlink('alias') == 'data' and open('last').read() == 'sent'
assert os.stat('last').st_mtime_ns == 1_000_000_000_123_456_789
assert not os.path.lexists('etc') and os.listdir('logs') == []
for path in ['logs/result', 'out/state']:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    open(path, 'w').close()
    os.utime(path, ns=(0, os.stat('last').st_mtime_ns))";
    write(&project, "main.py", code);
    write_at(&project, "data/input", "sent", long_ago(0));
    link(&project, "alias", project.join("data"));
    link(&project, "last", "alias/input");
    link(&project, "etc", "/etc");
    fs::create_dir(project.join("logs")).unwrap();
    fs::create_dir(project.join("unused")).unwrap();

    world.cli(&["run", "p/main.py", "--with-folder"]).success();
    // The job's checkpoint lies behind a link, and comes home under both of its paths.
    fs::create_dir(project.join("runs")).unwrap();
    link(&project, "out", "runs");
    let job = json!({
        "source": "p", "argv": ["python", "main.py"], "checkpoints": ["out/state"], "output_dir": "job",
    });
    let job = client.call("colab_job_start", job)["run_id"].take();
    let status = client.call("colab_run_status", json!({"run_id": job, "timeout": 115}));
    assert_eq!(status["status"], "succeeded", "{status}");
    for (name, expected) in [
        ("colab_results", &["logs/result", "out/state"][..]),
        ("job", &["logs/result", "out/state", "runs/state"][..]),
    ] {
        let folder = world.work().join(name);
        let mut results = names(&folder);
        results.retain(|name| name != ".gitignore");
        assert_eq!(results, expected);
        assert!(results.iter().all(|path| modified(&folder, path) == long_ago(0)), "{folder:?}");
        assert!(!folder.join("unused").exists());
    }
}
