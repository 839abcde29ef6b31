//! What a job takes from the user's project besides its packages: data, a notebook, its commit.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use colab_mcp_tests::{Program, Value, World, assert_has, json, printed, text};

use super::{Bench, assert_says};

#[test]
fn what_cannot_run_is_refused_before_a_runtime_is_asked_for() {
    let bench = Bench::new();
    let world = &bench.world;
    for name in ["a/train.py", "a/local/run.py", "a/rows/1.csv", "bad/train.py"] {
        world.write(name, "");
    }
    world.write("a/.gitignore", "local/");
    world.write("bad/pyproject.toml", "[project");
    for (folder, place) in [("path", "path = '..'"), ("member", "workspace = true")] {
        let project = "[project]\ndependencies = ['My_Lib>=1']\n[tool.uv.sources]";
        world.write(format!("{folder}/pyproject.toml"), format!("{project}\nmy-lib = {{{place}}}"));
        world.write(format!("{folder}/train.py"), "");
    }
    fs::create_dir(world.work().join("empty")).unwrap();
    for (more, words) in [
        (json!({"source": null}), "no `source`"),
        (json!({"argv": ["torchrun", "--nproc_per_node", "2", "trian.py"]}), "no such file"),
        (json!({"argv": ["python", "-u", "local/run.py"]}), ".gitignore: local/"),
        (json!({"source": "bad"}), "pyproject.toml is not valid TOML"),
        (json!({"source": "path"}), "takes my-lib from .., but it is outside `source`"),
        (json!({"source": "member"}), "a workspace outside `source`"),
        (json!({"packages": ["-r", "missing.txt"]}), "`packages` names missing.txt"),
        (json!({"packages": ["--constraint=local/run.py"]}), ".gitignore: local/"),
        (json!({"data": ["rows"], "packages": ["-r", "rows/1.csv"]}), "only after the install"),
        (json!({"data": ["absent"]}), "not a folder"),
        (json!({"data": ["empty"]}), "no file to send"),
        (json!({"data": ["."]}), "all of `source`"),
        (json!({"data": ["rows"], "checkpoints": ["rows/state"]}), "inside `data`"),
        (json!({"argv": null}), "`argv` is required"),
        (json!({"notebook": "a.ipynb"}), "with `notebook`"),
        (json!({"parameters": {"a": 1}}), "needs `notebook`"),
        (json!({"session": "s", "gpu": "T4"}), "`gpu` has no effect"),
        (json!({"session": "s"}), "no session is named"),
    ] {
        let mut arguments = json!({"source": "a", "argv": ["python", "train.py"]});
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        arguments.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        assert_says(&json!(bench.client.fail("colab_job_start", arguments).message), words);
    }
    assert_eq!(bench.assert_released(), 0);
}

#[test]
fn a_job_records_its_commit_and_names_the_rule_that_kept_a_file_from_it() {
    let world = World::colab();
    world.set("COLAB_MCP_SECRETS", "API_KEY").set("API_KEY", "hunter2-hunter2");
    let bench = Bench::in_world(world);
    let world = &bench.world;
    let git = |arguments: &[&str]| {
        let mut command = world.command("git");
        command.args(["-c", "user.name=a", "-c", "user.email=a@example.test"]).args(arguments);
        Program::start(world, command).finish().success().stdout
    };
    world.write(".gitignore", "*.csv\nout/");
    for name in ["a/rate.txt", "a/rows.csv", "beside.txt"] {
        world.write(name, "old\n");
    }
    world.write("a/.env", "TOKEN=committed-by-mistake\n");
    for arguments in [&["init"][..], &["add", "."], &["commit", "-m", "First"]] {
        git(arguments);
    }
    world.write("beside.txt", "no part of the source\n");
    let clean = bench.submit("open('rows.csv')", json!({"source": "a"}));
    let status = bench.finished(&clean);
    assert_eq!(
        status["git"],
        json!({"commit": git(&["rev-parse", "HEAD"]).trim(), "dirty": false})
    );
    assert_says(
        &status["warnings"],
        "rows.csv, but it was skipped by the rule `../.gitignore: *.csv`",
    );

    world.write("a/rate.txt", "new hunter2-hunter2\n");
    world.write("a/untracked.py", "fresh\n");
    world.write("a/.env", "TOKEN=changed-by-mistake\n");
    world.write("a/id_rsa", "untracked-by-mistake\n");
    world.standin().set_out_of_stock(&["T4"]);
    let dirty = bench.submit("", json!({"source": "a", "gpu": "T4", "timeout": null}));
    let status = bench.status(&dirty);
    assert_eq!(status["git"]["dirty"], true);
    let diff = fs::read_to_string(text(&status["git"]["diff"])).unwrap();
    assert!(diff.contains("-old\n+new [secret]\n") && diff.contains("+fresh\n"), "{diff}");
    assert!(
        diff.contains("a/.env") && !diff.contains("mistake") && !diff.contains("beside"),
        "{diff}"
    );
}

#[test]
fn data_is_sent_once_is_no_result_and_is_whole_for_the_next_job() {
    let bench = Bench::in_world(World::local());
    let world = &bench.world;
    world.write("a/.gitignore", "data/");
    for name in ["a/data/x/rows.pt", "a/data/old.pt", "disk/more.pt", "shared/words.txt"] {
        world.write(name, "whole");
    }
    world.write("a/data/id_rsa", "key");
    symlink(world.work().join("disk"), world.work().join("a/linked")).unwrap();
    let run = |code: &str| {
        let data = json!(["data", "a/linked", "../shared"]);
        let more = json!({"source": "a", "data": data, "checkpoints": ["*.pt"]});
        let status = bench.finished(&bench.submit(code, more));
        assert_eq!(status["status"], "succeeded", "{status}");
        status
    };
    let stored = || {
        let folders = fs::read_dir(world.state_dir().join("local/store/data")).unwrap();
        let mut files = folders.map(|folder| folder.unwrap().path().join("x/rows.pt"));
        files.find_map(|file| file.metadata().ok()).unwrap().ino()
    };

    let status = run("
print(sorted(os.listdir('data')), read('data/x/rows.pt'), read('linked/more.pt'), read('../shared/words.txt'))
write('model.pt', ''); write('data/made.txt', '')");
    assert_eq!(printed(&status), "['old.pt', 'x'] whole whole whole\n");
    assert_says(&status["warnings"], "id_rsa");
    assert_eq!([&status["checkpoint"]["files"], &status["artifacts"]["files"]], [1, 1], "{status}");
    let first_copy = stored();

    let status = run("
print(sorted(os.listdir('data')))
os.chmod('data/x/rows.pt', 0o600); write('data/x/rows.pt', 'wrong'); os.remove('linked/more.pt')");
    assert_eq!((printed(&status), stored()), ("['old.pt', 'x']\n".into(), first_copy));

    fs::remove_file(world.work().join("a/data/old.pt")).unwrap();
    let status = run("print(os.listdir('data'), read('data/x/rows.pt'), read('linked/more.pt'))");
    assert_eq!(printed(&status), "['x'] whole whole\n");
    assert_eq!(fs::read_to_string(world.work().join("a/data/x/rows.pt")).unwrap(), "whole");
}

pub fn write_notebook(world: &World, path: &str, cells: &[&str]) {
    let cell = |source: &&str| json!({"cell_type": "code", "execution_count": null, "metadata": {}, "outputs": [], "source": source});
    let cells: Value = cells.iter().map(cell).collect();
    let notebook = json!({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4});
    world.write(path, notebook.to_string());
}

#[test]
fn a_notebook_runs_as_the_job_and_comes_home_executed() {
    let bench = Bench::new();
    let world = &bench.world;
    world.write("a/notebooks/beside.txt", "beside");
    let cells = [
        super::PRELUDE,
        "if attempt == 1: gate('first')",
        "left_open = open('model.txt', 'w'); left_open.write(read('beside.txt') * times)",
        "print('in', os.path.basename(sys.prefix))",
    ];
    write_notebook(world, "a/notebooks/train.ipynb", &cells);
    let notebook = |more: Value| {
        let mut arguments = bench.arguments("", more);
        arguments.as_object_mut().unwrap().remove("argv");
        text(&bench.client.call("colab_job_start", arguments)["run_id"])
    };
    let job = notebook(json!({
        "source": "a", "notebook": "a/notebooks/train.ipynb", "parameters": {"times": 2},
        "packages": ["psutil"],
    }));
    bench.reach("first");
    bench.reclaim();
    let status = bench.finished(&job);
    assert_has(&status, json!({"status": "succeeded", "attempt": 2}));
    assert_says(&status["outputs"], "in .colab-mcp-env");
    assert_says(&status["outputs"], "12");
    assert_eq!(bench.home("notebooks/model.txt").unwrap(), "besidebeside");
    let executed = fs::read_to_string(text(&status["executed_notebook"])).unwrap();
    assert_eq!(Some(&executed), bench.home("notebooks/train.ipynb").as_ref());
    assert!(executed.contains("times = 2") && executed.contains("in .colab-mcp-env"), "{executed}");
    assert!(
        !fs::read_to_string(world.work().join("a/notebooks/train.ipynb"))
            .unwrap()
            .contains("stdout")
    );

    write_notebook(
        world,
        "alone.ipynb",
        &["open('so_far', 'w').close(); 1 / zero", "print('never')"],
    );
    let submit =
        ["job", "submit", "--gpu", "CPU", "--output-dir", "out", "--notebook", "alone.ipynb"];
    let said = world.cli(&[&submit[..], &["--parameter", "zero=0", "--follow"]].concat()).failure();
    assert!(said.stderr.contains("a cell raised ZeroDivisionError"), "{}", said.stderr);
    assert!(bench.home("alone.ipynb").unwrap().contains("ZeroDivisionError"));
    assert!(bench.home("so_far").is_some());
    assert_eq!(bench.assert_released(), 3);
}
