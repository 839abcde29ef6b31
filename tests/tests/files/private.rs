//! What never leaves this machine, by any route, and what still comes home.

use std::os::unix::fs::symlink;

use colab_mcp_tests::assert_has;

use super::*;

/// Prints the files that a job or `colab-mcp run` was given.
const LIST_FILES: &str = "import os
found = [os.path.join(top, name)[2:] for top, _, names in os.walk('.') for name in names]
print(*sorted(it for it in found if not it.startswith(('sample_data', '.config'))))";

fn fake_key(kind: &str) -> String {
    format!("-----BEGIN {kind}-----\n{}\n-----END {kind}-----\n", "FAKE".repeat(16))
}

/// Runs `list.py` as a job, and returns the reply.
fn job(pair: &Pair, more: Value) -> Value {
    let job = json!({"argv": ["python", "list.py"], "gpu": "CPU", "timeout": 110});
    pair.client.call("colab_job_start", with(job, more))
}

#[track_caller]
pub(super) fn assert_says(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    for word in words {
        assert!(text.contains(word), "{text} does not say {word:?}");
    }
}

#[test]
fn a_push_from_a_repository_obeys_its_exclude_file_and_the_global_ignore_file() {
    let pair = Pair::new();
    let (home, repository) = (pair.world.home(), pair.world.work());
    write(&home, "dotfiles/ignore", "*.swp\n*.bak\n");
    symlink(home.join("dotfiles/ignore"), home.join("ignored")).unwrap();
    write(&home, ".gitconfig", "[core]\n\texcludesFile = ~/ignored\n");
    write(&pair.local, ".gitignore", "!wanted.txt\n");
    for path in ["a.py", "a.swp", "a.bak", "notes.txt", "wanted.txt"] {
        write(&pair.local, path, "x");
    }
    let skipping_rules = || {
        let reply = pair.sync("push", json!({"dry_run": true}));
        let skipped = reply["skipped"].as_array().cloned().unwrap_or_default();
        let mut rules = Vec::from_iter(skipped.iter().map(|it| it["rule"].to_string()));
        rules.sort();
        rules.join(" ")
    };
    assert_eq!(skipping_rules(), "", "Git has no say outside a repository");

    // A `.gitignore` overrides the exclude file, which overrides the global one.
    write(&repository, ".git/info/exclude", "*.txt\n!*.bak\n");
    let global = home.join("ignored");
    let expected = format!(r#""../.git/info/exclude: *.txt" "{}: *.swp""#, global.display());
    assert_eq!(skipping_rules(), expected);
    pair.sync("push", json!({}));
    assert_eq!(names(&pair.remote), [".gitignore", "a.bak", "a.py", "wanted.txt"]);

    // A worktree shares the exclude file of its main repository.
    fs::rename(repository.join(".git"), home.join("main.git")).unwrap();
    write(&home, "main.git/worktrees/w/commondir", "../..\n");
    write(&repository, ".git", format!("gitdir: {}/main.git/worktrees/w\n", home.display()));
    assert_eq!(skipping_rules(), expected);

    pair.sync("push", json!({"gitignore": false}));
    pair.assert_equal();
}

#[test]
fn secrets_stay_out_when_gitignore_names_them_and_the_reply_says_how_to_send_them() {
    let pair = Pair::new();
    let repository = pair.world.work();
    write(&repository, ".git/HEAD", "");
    write(&repository, ".gitignore", "*.log\n/p/data/\n/list.py\n");
    write(&pair.local, "sub/.gitignore", "private.txt\n");
    write(&pair.local, "list.py", LIST_FILES);
    for path in ["a.log", "sub/private.txt", "data/big", "data/raw/wanted.csv", "data/raw/other"] {
        write(&pair.local, path, [b'x'; 100]);
    }

    // An ignore file counts even where it is not itself sent.
    let pushed = pair.sync("push", json!({"exclude": [".gitignore"]}));
    assert_eq!(names(&pair.remote), ["list.py"]);
    let data = json!({"rule": "../.gitignore: /p/data/", "examples": ["data/"], "bytes": 300});
    assert_has(&pushed["skipped"][0], data.clone());
    assert_says(&pushed["skipped_note"], &["data/", "500 bytes", "`include_ignored`"]);

    let wanted = json!({"include_ignored": ["data/raw/wanted.csv"]});
    let expected = "data/raw/wanted.csv list.py sub/.gitignore";
    pair.sync("push", wanted.clone());
    assert_eq!(names(&pair.remote).join(" "), expected);
    pair.sync("push", json!({"gitignore": false}));
    pair.assert_equal();

    // A folder that is named is sent, though it is ignored.
    let named = pair.sync("push", json!({"local_folder": "p/data", "remote_folder": "data"}));
    assert_eq!(named["files_transferred_count"], 3);

    // Results are usually ignored, so a pull obeys the files only when it is asked to.
    write(&pair.remote, ".gitignore", "out/\n");
    for path in ["out/deep/model", "out/deep/junk"] {
        write(&pair.remote, path, "x");
    }
    pair.sync("pull", json!({"gitignore": true, "include_ignored": ["model"]}));
    assert_eq!(names(&pair.local.join("out")), ["deep/model"]);
    pair.sync("pull", json!({}));
    assert_eq!(names(&pair.local.join("out")), ["deep/junk", "deep/model"]);
    fs::remove_dir_all(pair.local.join("out")).unwrap();
    fs::remove_file(pair.local.join(".gitignore")).unwrap();
    pair.client.call("colab_stop", json!({"force": true}));

    let plain = json!({"source": "p", "request_id": "once"});
    let ran = job(&pair, plain.clone());
    assert_eq!(colab_mcp_tests::printed(&ran), "list.py sub/.gitignore\n");
    assert_has(&ran["source"]["skipped"][0], data);
    assert_says(&ran["source"]["skipped_note"], &["`include_ignored`"]);
    let spelled_out = with(plain.clone(), json!({"gitignore": true, "include_ignored": []}));
    assert_eq!(job(&pair, spelled_out)["run_id"], ran["run_id"]);
    for other in [wanted, json!({"gitignore": false})] {
        let arguments = with(json!({"argv": ["python", "list.py"], "gpu": "CPU"}), plain.clone());
        let error = pair.client.fail("colab_job_start", with(arguments, other));
        assert_eq!(error.code, "request_id_conflict");
    }

    for command in [
        "job submit --source p --include-ignored wanted.csv --gpu CPU --follow python list.py",
        "run p/list.py --with-folder --include-ignored wanted.csv",
    ] {
        let ran = pair.world.cli(&Vec::from_iter(command.split(' '))).success();
        assert_eq!(ran.stdout.trim(), expected);
        assert_says(&ran.stderr, &["400 bytes", "--include-ignored"]);
    }
}

#[test]
fn secrets_stay_out_under_any_name_and_whatever_the_patterns_say() {
    let pair = Pair::new();
    let by_name = [
        "id_rsa",
        "sub/.netrc",
        "credentials.json",
        "Kaggle.json",
        ".aws/credentials",
        ".cache/huggingface/token",
        "client_secret_1.json",
        "release.jks",
        ".env",
        "prod.env",
        ".mcp.json",
    ];
    for path in by_name {
        write(&pair.local, path, "fake");
    }
    let windows = format!("\u{feff}{}", fake_key("RSA PRIVATE KEY").replace('\n', "\r\n"));
    write(&pair.local, "deploy", fake_key("OPENSSH PRIVATE KEY"));
    write(&pair.local, "notes.txt", windows);
    write(&pair.local, "project-1.json", r#"{"type": "service_account", "private_key": "fake"}"#);
    write(&pair.local, "id_rsa.pub", "ssh-rsa fake");
    write(&pair.local, "list.py", format!("{LIST_FILES}\n'-----BEGIN RSA PRIVATE KEY-----'\n"));
    let sent = "id_rsa.pub list.py";

    let everything = json!({"include": ["**"], "include_ignored": ["**"], "gitignore": false});
    for options in [json!({}), everything.clone()] {
        let pushed = pair.sync("push", options);
        assert_eq!(names(&pair.remote).join(" "), sent);
        assert_says(&pushed["skipped_note"], &["and 11 more", "`secrets`"]);
    }
    for (folder, include) in [("p/.aws", "**"), ("p", "deploy")] {
        let error = pair.refuse("push", json!({"local_folder": folder, "include": [include]}));
        assert_eq!(error.code, "empty_selection");
        assert_says(format!("{error:?}"), &["`secrets`"]);
    }

    // The same kinds of file do come home. Only `.env` is not put into a project.
    write(&pair.remote, "vocab.key", "a result");
    write(&pair.remote, "made-there", fake_key("PRIVATE KEY"));
    write(&pair.remote, ".env", "planted");
    pair.sync("pull", json!({"overwrite": true}));
    assert_eq!([text(&pair.local, "vocab.key"), text(&pair.local, ".env")], ["a result", "fake"]);
    assert!(pair.local.join("made-there").exists());
    assert!(pair.sync("push", json!({"delete": true}))["deleted"].is_null());
    pair.client.call("colab_stop", json!({"force": true}));

    let ran = job(&pair, with(json!({"source": "p"}), everything));
    assert_eq!(colab_mcp_tests::printed(&ran).trim(), sent);
    assert_says(&ran["source"]["skipped_note"], &["`secrets`"]);

    let results = "for name in ('.env', 'a.pem', 'b.key'): open(name, 'w').write('a result')";
    write(&pair.local, "list.py", format!("{LIST_FILES}\n{results}"));
    let ran = pair.world.cli(&["run", "p/list.py", "--with-folder", "--no-gitignore"]).success();
    assert_eq!(ran.stdout.trim(), sent);
    for name in [".env", "a.pem", "b.key"] {
        assert_eq!(text(&pair.world.work().join("colab_results"), name), "a result");
    }
}

#[test]
fn secrets_stay_out_of_a_push_that_reads_no_unchanged_file_again() {
    let pair = Pair::new();
    let bytes_read = || {
        let counters = fs::read_to_string(format!("/proc/{}/io", pair.client.worker_pid()));
        counters.ok()?.lines().next()?.strip_prefix("rchar: ")?.parse::<usize>().ok()
    };
    if bytes_read().is_none() {
        return colab_mcp_tests::skip("this system does not count what a process reads");
    }
    write(&pair.local, "deploy", fake_key("PRIVATE KEY"));
    for number in 0..40 {
        write(&pair.local, format!("data/{number}"), noise(number, 100_000));
    }
    // What was read of a file is remembered once the file is two seconds old.
    eventually("a push reads less than half of the files", || {
        let before = bytes_read().unwrap();
        pair.sync("push", json!({}));
        bytes_read().unwrap() - before < 2_000_000
    });
    assert_says(&pair.sync("push", json!({}))["skipped_note"], &["deploy"]);
    assert!(!pair.remote.join("deploy").exists());
}

#[test]
fn secrets_stay_out_as_the_home_folder_is_never_sent_whole() {
    let pair = Pair::new();
    let home = pair.world.home();
    write(&home, "Documents/taxes", "private");
    write(&home, "project/train.py", "");
    let script = home.join("list.py");
    write(&home, "list.py", LIST_FILES);
    symlink(&home, pair.world.work().join("link")).unwrap();

    for folder in ["~", "~/Documents/..", "link", "../home/.", "..", "/", "/tmp/.."] {
        for include in [json!([]), json!(["**"]), json!(["project/**", "*.py"])] {
            let pushed = pair.refuse("push", json!({"local_folder": folder, "include": include}));
            let job = json!({"argv": ["true"], "source": folder, "include": include});
            for error in [pushed, pair.client.fail("colab_job_start", job)] {
                assert_eq!(error.code, "local_path_not_allowed", "{folder}");
                assert_says(&error.message, &["never sent whole"]);
            }
        }
    }
    let ran = pair.world.cli(&["run", script.to_str().unwrap(), "--with-folder"]).failure();
    assert_says(&ran.stderr, &["is the home folder"]);
    assert_eq!(pair.world.standin().vms().len(), 1, "a refusal allocated a runtime");
    assert!(!pair.remote.exists());

    pair.sync("push", json!({"local_folder": "~", "include": ["project/**"]}));
    assert_eq!(names(&pair.remote), ["project/train.py"]);
}

#[test]
fn a_download_or_an_export_may_go_straight_into_the_home_folder() {
    let pair = Pair::new();
    let home = pair.world.home();
    write(&pair.remote, "out/model.pt", "weights");
    let download = json!({"action": "download", "path": "workspace/out/model.pt"});
    pair.client.call("colab_files", with(download.clone(), json!({"local_path": "~/model.pt"})));
    let process = pair.client.call("colab_run_command", json!({"argv": ["true"]}));
    for (remote, local) in [("workspace/out/model.pt", "~/exported.pt"), ("workspace/out", "~/out")]
    {
        let export = json!({"remote_path": remote, "local_path": local});
        let export = with(export, json!({"process_id": process["process_id"]}));
        pair.client.call("colab_process_export", export);
    }
    for path in ["model.pt", "exported.pt", "out/model.pt"] {
        assert_eq!(text(&home, path), "weights");
    }
    let hidden = pair.client.fail("colab_files", with(download, json!({"local_path": "~/.model"})));
    assert_eq!(hidden.code, "local_path_not_allowed");
}
