//! A project gets the environment that it declares. All packages are wheels that the tests build.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use colab_mcp_tests::{Program, Value, World, assert_has, checkout, json, printed, python, text};

use super::checkpoints::kill_the_server;
use super::{Bench, assert_says};

/// Builds wheels whose one module knows its version, and has a program that imports `pkg`.
const BUILD_WHEELS: &str = r##"
import pathlib, sys, zipfile
folder = pathlib.Path(sys.argv[1]); folder.mkdir()
def wheel(name, version, files):
    info = f'{name}-{version}.dist-info'
    files[f'{info}/METADATA'] = f'Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n'
    files[f'{info}/WHEEL'] = 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n'
    files[f'{info}/RECORD'] = ''.join(f'{path},,\n' for path in [*files, f'{info}/RECORD'])
    with zipfile.ZipFile(folder / f'{name}-{version}-py3-none-any.whl', 'w') as archive:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path); entry.external_attr = 0o100755 << 16
            archive.writestr(entry, content)
for name, version in [('tiny', 1), ('tiny', 2), ('extra', 1), ('six', 99)]:
    wheel(name, version, {
        f'{name}.py': f'V = {version}\ndef main():\n    import pkg; print(pkg.NAME)',
        f'{name}-{version}.dist-info/entry_points.txt': f'[console_scripts]\n{name}-run = {name}:main',
    })
wheel('uv', 1, {'uv-1.data/scripts/uv': f'#!/bin/sh\nexec {sys.argv[2]} "$@"\n'})
"##;
const SRC_LAYOUT: &str = "[project]\nname = 'pkg'\nversion = '1'\nrequires-python = '>=3.9'\n";
const SETUPTOOLS: &str =
    "[build-system]\nrequires = ['setuptools']\nbuild-backend = 'setuptools.build_meta'";

fn uv() -> PathBuf {
    checkout().join("target/python/uv/bin/uv")
}

impl Bench {
    /// A bench whose installers find those wheels, and nothing else.
    fn with_wheels(world: World) -> Self {
        let wheels = world.root().join("wheels");
        let mut build = world.command(python("current"));
        build.args(["-c", BUILD_WHEELS]).arg(&wheels).arg(uv());
        Program::start(&world, build).finish().success();
        let settings = format!(
            "python-downloads = 'never'\nno-index = true\nfind-links = [{}]",
            json!(wheels)
        );
        world.write(world.root().join("uv.toml"), settings);
        Self::in_world(world)
    }

    /// Submits the project in `source`.
    #[track_caller]
    fn project(&self, source: &str, argv: &[&str], more: Value) -> Value {
        let mut arguments = self.arguments("", more);
        (arguments["source"], arguments["argv"]) = (json!(source), json!(argv));
        arguments["output_dir"] = json!(format!("out/{source}"));
        let variables = &mut arguments["environment"];
        variables["UV_CONFIG_FILE"] = json!(self.world.root().join("uv.toml"));
        variables["PIP_FIND_LINKS"] = json!(self.world.root().join("wheels"));
        (variables["PIP_NO_INDEX"], variables["UV_NO_BUILD_ISOLATION"]) = (json!("1"), json!("1"));
        self.client.call("colab_job_start", arguments)
    }

    /// The final status of a job that must succeed and print this.
    #[track_caller]
    fn prints(&self, submitted: &Value, expected: &str) -> Value {
        let status = self.finished(&text(&submitted["run_id"]));
        assert_eq!(
            (text(&status["status"]), printed(&status)),
            ("succeeded".into(), expected.into()),
            "{status}"
        );
        status
    }

    fn run_uv(&self, folder: &str, arguments: &[&str]) {
        let mut command = self.world.command(uv());
        command.args(arguments).current_dir(self.world.work().join(folder));
        command.env("UV_CONFIG_FILE", self.world.root().join("uv.toml"));
        command.env("UV_PYTHON", python("current"));
        Program::start(&self.world, command).finish().success();
    }

    fn environments(&self, provider: &str) -> Vec<PathBuf> {
        let folder = self.world.state_dir().join(provider).join("store/environments");
        let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        entries.filter(|path| path.is_dir()).collect()
    }
}

fn local_with_uv() -> Bench {
    let world = World::local();
    symlink(uv(), world.root().join("bin/uv")).unwrap();
    Bench::with_wheels(world)
}

#[test]
fn a_project_keeps_the_images_packages_and_gets_its_own_again_after_a_loss() {
    let bench = Bench::with_wheels(World::colab());
    let world = &bench.world;
    // No wheel has matplotlib, so only the image can satisfy it. The image has an older six.
    let needs = "dependencies = ['matplotlib', 'tiny<2', 'six>=99']\n";
    world.write("a/pyproject.toml", format!("{SRC_LAYOUT}{needs}{SETUPTOOLS}"));
    world.write("a/src/pkg/__init__.py", "NAME = 'as submitted'");
    world.write("a/src/tiny.py", "raise SystemExit('it must not hide an installed package')");
    world.write("a/patched", "no");
    let code = "
import extra, psutil, six, tiny
if attempt == 1: gate('first')
write('model.txt', f'{tiny.V} {extra.V} {six.V} {read(\"patched\")}')";
    world.write("a/train.py", format!("{}{code}", super::PRELUDE));
    world.write("a/train.sh", "set -e; python train.py; tiny-run");
    let setup =
        json!([["sh", "-c", "test -f train.py && pip install -q extra && printf yes > patched"]]);
    let submitted =
        bench.project("a", &["bash", "train.sh"], json!({"setup": setup, "timeout": null}));
    assert_eq!(submitted["install"]["from"], "pyproject.toml");
    bench.reach("first");
    bench.reclaim();
    let status = bench.finished(&text(&submitted["run_id"]));
    assert_has(&status, json!({"status": "succeeded", "attempt": 2}));
    assert!(printed(&status).ends_with("as submitted\n"), "{status}");
    assert_eq!(bench.home("a/model.txt").unwrap(), "1 1 99 yes");
    assert_eq!(status["artifacts"]["files"], 1, "what the build left is no result: {status}");

    world.write("b/pyproject.toml", "[tool.ruff]\nline-length = 100");
    world.write("b/requirements.txt", "tiny==7");
    let submitted = bench.project("b", &["python", "-V"], json!({}));
    let failed = bench.finished(&text(&submitted["run_id"]));
    assert_has(&failed, json!({"status": "failed", "cause": "setup_failed"}));
    assert_eq!(failed["install"]["from"], "requirements.txt");
    assert_says(&json!(printed(&failed)), "tiny==7");
    assert_says(&failed["message"], "tiny==7");
    assert_eq!(bench.assert_released(), 3);
}

#[test]
fn jobs_on_a_lasting_disk_share_an_environment_that_none_can_change() {
    let bench = local_with_uv();
    let world = &bench.world;
    let builder = "[build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'";
    world.write("a/pyproject.toml", format!("{SRC_LAYOUT}dependencies = ['tiny<2']\n{builder}"));
    world.write("a/src/pkg/__init__.py", "NAME = 'first'");
    world.write("a/src/pkg/wait.py", format!("{}gate('first')", super::PRELUDE));
    let show = "import importlib.util as u, pkg, tiny\nprint(pkg.NAME, tiny.V, bool(u.find_spec('extra')))";
    world.write("a/src/pkg/show.py", show);
    world.write("a/both.sh", "python -m pkg.wait; python -m pkg.show");
    let first = bench.project("a", &["sh", "both.sh"], json!({}));
    bench.reach("first");

    world.write("a/src/pkg/__init__.py", "NAME = 'second'");
    let argv = ["python", "-m", "pkg.show"];
    let other = bench.project("a", &argv, json!({"packages": ["tiny==2"]}));
    let same = bench.project("a", &argv, json!({"setup": [["uv", "pip", "install", "extra"]]}));
    assert_eq!(bench.prints(&other, "second 2 False\n")["install"]["reused"], false);
    assert_eq!(bench.prints(&same, "second 1 True\n")["install"]["reused"], true);
    assert_eq!(bench.environments("local").len(), 2);

    // The first job still runs, so its folder and its environment stay.
    let listed = world.cli(&["clean"]).success().stdout;
    assert!(
        listed.contains("a job is using it") && listed.contains("With --yes, 3 of"),
        "{listed}"
    );
    assert_eq!(bench.environments("local").len(), 2);
    world.cli(&["clean", "--yes"]).success();
    let roots = || fs::read_dir(world.state_dir().join("local/roots")).unwrap().count();
    assert_eq!((bench.environments("local").len(), roots()), (1, 1));
    bench.open("first");
    bench.prints(&first, "first 1 False\n");

    // An environment whose making was cut has no record.
    let [cut] = bench.environments("local").try_into().unwrap();
    let record = format!("{}.json", cut.to_str().unwrap().rsplit_once('-').unwrap().0);
    fs::remove_file(record).unwrap();
    // The image's own programs run in the job's environment too.
    let keep = "set -e; tiny-run; ipython -c 'import pkg, tiny' > /dev/null; touch wanted unwanted";
    world.write("a/keep.sh", keep);
    let again = bench.project("a", &["sh", "keep.sh"], json!({"artifacts": ["wanted"]}));
    assert_eq!(bench.prints(&again, "second\n")["install"]["reused"], false);
    assert!(!cut.exists());

    let spared = world.cli(&["clean", "--yes", "--older-than", "1"]).success().stdout;
    assert!(spared.contains("nothing to remove"), "{spared}");
    let cleaned = world.cli(&["clean", "--yes"]).success().stdout;
    assert!(cleaned.contains("files that did not come home"), "{cleaned}");
    assert_eq!((bench.environments("local").len(), roots()), (0, 1));
}

#[test]
fn no_build_meets_a_projects_data_or_outputs_and_a_restart_appends_to_its_log() {
    let world = World::local();
    // This is the Python that has setuptools.
    world.set("COLAB_MCP_PYTHON", python("colab"));
    symlink(uv(), world.root().join("bin/uv")).unwrap();
    let bench = Bench::with_wheels(world);
    let world = &bench.world;
    // setuptools refuses to build this project if it finds any folder beside `pkg`.
    world.write("a/pyproject.toml", format!("{SRC_LAYOUT}{SETUPTOOLS}"));
    world.write("a/pkg/__init__.py", "");
    world.write("a/train.log", "earlier run\n");
    world.write("rows/1.csv", "row");
    let code = "
import pkg
with open('train.log', 'a') as log: print(attempt, read('rows/1.csv'), file=log)
write('runs/last.ckpt', 'saved')
if attempt == 1: gate('first')";
    world.write("a/scripts/train.py", format!("{}{code}", super::PRELUDE));
    let submitted = bench.project("a", &["python", "scripts/train.py"], json!({"data": ["rows"]}));
    let job = text(&submitted["run_id"]);
    bench.when(&job, "checkpointed", |it| it["checkpoint"].is_object());
    bench.reach("first");
    kill_the_server(&bench);
    assert_has(&bench.finished(&job), json!({"status": "succeeded", "attempt": 2}));
    assert_eq!(bench.home("a/train.log").unwrap(), "earlier run\n1 row\n2 row\n");
}

#[test]
fn a_lock_is_followed_exactly_and_a_scripts_block_outranks_it() {
    let bench = local_with_uv();
    let world = &bench.world;
    let show = "import importlib.util as u, tiny\nprint(tiny.V, bool(u.find_spec('psutil')))";
    let extra = "[project.optional-dependencies]\nmore = ['extra']";
    for folder in ["a", "b"] {
        let project = format!("{SRC_LAYOUT}dependencies = ['tiny>=1']\n{extra}");
        world.write(format!("{folder}/pyproject.toml"), project);
        world.write(format!("{folder}/show.py"), show);
    }
    bench.run_uv("a", &["lock", "--upgrade-package", "tiny==1"]);
    bench.run_uv("a", &["export", "--output-file", "../b/pylock.toml"]);
    world.write("a/more.py", format!("import extra\n{show}"));
    world.write("a/alone.py", format!("# /// script\n# dependencies = ['tiny']\n# ///\n{show}"));

    let cases = [
        ("a", &["uv", "run", "--extra", "more", "more.py"][..], "uv.lock", "1 False\n"),
        ("b", &["python", "show.py"], "pylock.toml", "1 False\n"),
        ("a", &["uv", "run", "alone.py"], "alone.py", "2 True\n"),
    ];
    for (source, argv, from, expected) in cases {
        let status = bench.prints(&bench.project(source, argv, json!({})), expected);
        assert_eq!(status["install"]["from"], from);
    }
    let plain = bench.project("a", &["python", "show.py"], json!({"install": "none"}));
    let failed = bench.finished(&text(&plain["run_id"]));
    assert!(failed.get("install").is_none() && printed(&failed).contains("'tiny'"), "{failed}");

    let wheel = "wheels/tiny-1-py3-none-any.whl";
    world.write(format!("c/{wheel}"), "");
    world.write("c/.gitignore", "wheels/");
    world.write("c/requirements.txt", format!("./{wheel}"));
    let failed = bench.finished(&text(&bench.project("c", &["true"], json!({}))["run_id"]));
    assert_eq!(failed["cause"], "setup_failed");
    assert!(failed["warnings"].to_string().contains(".gitignore: wheels/"), "{failed}");

    // What a job with no declaration installs is its own too. An earlier release would not see to
    // that, so it must find no plan that it can read.
    world.write("d/wait.py", format!("{}gate('installed')", super::PRELUDE));
    world.write("d/train.sh", "set -e; uv pip install -q extra; python wait.py");
    let installs = bench.project("d", &["sh", "train.sh"], json!({}));
    bench.reach("installed");
    let folder = world.state_dir().join("jobs").join(text(&installs["run_id"]));
    assert!(folder.join("plan-2.json").exists() && !folder.join("plan.json").exists());
    let look = "import importlib.util as u; print(u.find_spec('extra'))";
    bench.prints(&bench.project("d", &["python", "-c", look], json!({})), "None\n");
    bench.open("installed");
    bench.prints(&installs, "");
}

#[test]
fn a_usable_venv_wins_but_imports_from_the_snapshot() {
    let bench = Bench::with_wheels(World::local());
    let world = &bench.world;
    world.write("pyproject.toml", format!("{SRC_LAYOUT}dependencies = ['not-to-be-had']"));
    world.write("src/pkg/__init__.py", "");
    let make = "import subprocess, sys, sysconfig, pathlib
subprocess.check_call([sys.executable, '-m', 'venv', '--without-pip', '.venv'])
site = next(pathlib.Path('.venv').glob('lib/*/site-packages'))
(site / 'a.pth').write_text(f\"{sysconfig.get_path('purelib')}\\n{pathlib.Path('src').resolve()}\")
(site / 'only_here.py').touch()";
    let mut command = world.command(python("current"));
    command.args(["-c", make]);
    Program::start(world, command).finish().success();

    let code = "import os, only_here, pkg; print(os.path.relpath(pkg.__file__))";
    let job = bench.project(".", &["python", "-c", code], json!({}));
    assert_eq!(bench.prints(&job, "src/pkg/__init__.py\n")["install"]["from"], ".venv");

    // It does not win over what a project in another folder declares.
    symlink(uv(), world.root().join("bin/uv")).unwrap();
    let other = world.root().join("other");
    world.write(other.join("requirements.txt"), "tiny==1");
    world.set("COLAB_MCP_LOCAL_ROOTS", world.root());
    let bench = Bench { client: world.client(), world: world.clone() };
    let argv = ["python", "-c", "import tiny; print(tiny.V)"];
    let job = bench.project(other.to_str().unwrap(), &argv, json!({}));
    assert_eq!(bench.prints(&job, "1\n")["install"]["from"], "requirements.txt");
}

#[test]
fn a_cluster_installs_from_its_login_node_with_a_uv_that_it_fetches() {
    let Some(world) = World::slurm_over_ssh() else { return };
    let bench = Bench::with_wheels(world);
    let world = &bench.world;
    world.write("a/requirements.txt", "-r more/base.txt");
    world.write("a/more/base.txt", "tiny\n-e .");
    let builder = "[build-system]\nrequires = []\nbuild-backend = 'builder'\nbackend-path = ['.']";
    world.write("a/pyproject.toml", builder);
    let backend = "import os, zipfile
def build_editable(folder, *_, **__):
    files = {'pkg.py': f'NAME = {os.environ.get(\"SLURM_JOB_ID\", \"login node\")!r}',
        'pkg-1.dist-info/METADATA': 'Metadata-Version: 2.1\\nName: pkg\\nVersion: 1',
        'pkg-1.dist-info/WHEEL': 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true'}
    files['pkg-1.dist-info/RECORD'] = ''.join(f'{it},,\\n' for it in [*files, 'pkg-1.dist-info/RECORD'])
    with zipfile.ZipFile(f'{folder}/pkg-1-py3-none-any.whl', 'w') as wheel:
        for item in files.items(): wheel.writestr(*item)
    return 'pkg-1-py3-none-any.whl'";
    world.write("a/builder.py", backend);
    world.write("rows/1.csv", "row\n");
    let job =
        bench.project("a", &["sh", "-c", "tiny-run; cat rows/1.csv"], json!({"data": ["rows"]}));
    bench.prints(&job, "login node\nrow\n");

    world.write("a/more/base.txt", "tiny==7");
    let failed = bench.finished(&text(&bench.project("a", &["true"], json!({}))["run_id"]));
    assert_has(&failed, json!({"status": "failed", "cause": "setup_failed"}));
    assert_says(&failed, "tiny==7");
    assert!(world.cluster().jobs("pending,running").is_empty());
    let cleaned = world.cli(&["clean", "--yes"]).success().stdout;
    assert!(cleaned.contains("Removed 4 of"), "two jobs, an environment and the data: {cleaned}");
}
