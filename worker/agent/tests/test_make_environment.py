"""Runs the script that makes a job's environment, with the real uv and indexes in folders."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
import uuid
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]
SCRIPTS = CHECKOUT / "worker/crates/jobs/src/scripts"
UV = CHECKOUT / "target/python/uv/bin/uv"
POETRY = """
[tool.poetry]
name = "loose-scripts"
version = "1"
[tool.poetry.dependencies]
tiny = "*"
[[tool.poetry.source]]
name = "ours"
url = "%s"
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""
VERSION_FROM_GIT = """
[project]
name = "%s"
dynamic = ["version"]
dependencies = %s
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"
[tool.setuptools_scm]
"""
PLAIN = """
[project]
name = "pkg"
version = "1"
readme = "about.md"
scripts = {greet = "pkg:greet"}
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
BUILD_HOOK = """
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
class Hook(BuildHookInterface):
    pass
"""
# The script is the same on every Python, and build tools take seconds to fetch and to run.
once = unittest.skipUnless(Path(sys.prefix).name == "current", "it runs in `current`")


def shipped_script():
    """Puts the script together as `scripts.rs` does, from the list and the template in it."""
    rust = SCRIPTS.with_suffix(".rs").read_text("utf-8")
    listed = re.search(r"(?s)make_environment_files!\[(.*?)\]", rust)[1]
    template = re.search(r'format!\(("\{loader\}.*")\)', rust)[1]
    package = SCRIPTS / "make_environment"
    files = {name: (package / name).read_text("utf-8") for name in json.loads(f"[{listed}]")}
    loader = (SCRIPTS / "load_package.py").read_text("utf-8")
    return json.loads(template).format(loader=loader, files=json.dumps(files, ensure_ascii=False))


class MakeEnvironment(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.top = Path(folder.name).resolve()
        self.variables = {
            **os.environ,
            "PATH": f"{UV.parent}{os.pathsep}{os.environ['PATH']}",
            "COLAB_MCP_STORE": str(self.top / "store"),
            "UV_CACHE_DIR": str(self.top / "cache"),
            "UV_PYTHON_DOWNLOADS": "never",
        }

    def write(self, name, text, encoding="utf-8"):
        path = self.top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding)

    def index(self, name, *releases, needs=""):
        """Makes an index of empty wheels, each given as `NAME-VERSION`, and returns its URL."""
        for release in releases:
            package, version = release.split("-")
            folder = self.top / name / package
            folder.mkdir(parents=True, exist_ok=True)
            info, wheel = f"{release}.dist-info", f"{release}-py3-none-any.whl"
            with zipfile.ZipFile(folder / wheel, "w") as archive:
                metadata = f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n"
                archive.writestr(f"{info}/METADATA", metadata + needs)
                archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
                archive.writestr(f"{info}/RECORD", "")
            with (folder / "index.html").open("a") as page:
                page.write(f'<a href="{wheel}">{wheel}</a>')
        return (self.top / name).as_uri()

    def run_in(self, folder, *argv):
        done = subprocess.run(
            argv, cwd=self.top / folder, env=self.variables, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def install(self, file, packages=(), root=".", python=sys.executable, more=(), **declared):
        plain = {"kind": "unlocked", "script": None, "is_package": False, "requires_python": None}
        orders = {
            "job": uuid.uuid4().hex,
            "folder": str(self.top / root / "own"),
            "project": "a",
            "origin": None,
            "declared": {**plain, "files": [file], "options": [], **declared},
            "packages": packages,
            "data": [],
            "runs_uv": False,
            "needs_kernel": False,
            **dict(more),
        }
        # As on a runtime, each upload has a new folder, which must not count as part of the image.
        with tempfile.TemporaryDirectory() as upload:
            script = Path(upload, "install.py")
            script.write_text(shipped_script(), "utf-8")
            self.run_in(f"{root}/job", python, script, json.dumps(orders))
            self.assertEqual(os.listdir(upload), [script.name])
        (image_layer,) = Path(orders["folder"]).glob("lib/*/site-packages/zzz-colab-mcp.pth")
        self.assertNotIn(Path(upload).name, image_layer.read_text())

    def versions(self, *names, python=("python",)):
        code = "import importlib.metadata as it, sys; print(*map(it.version, sys.argv[1:]))"
        program = self.top / "own/bin" / python[0]
        return self.run_in("job", program, *python[1:], "-c", code, *names).split()

    def test_lists_are_read_as_pip_reads_them(self):
        main, extra = self.index("main", "tiny-2", "tiny-3"), self.index("extra", "tiny-1")
        self.variables["PIP_INDEX_URL"] = self.index("outranked", "other-1")
        lines = f"--index-url {main}\r\n--extra-index-url {extra}\r\n-r base\r\n"
        self.write("job/requirements.txt", lines, "utf-16")
        self.write("job/.python-version", "3.8")
        for version in ("2", "3"):
            self.write("job/base", f"tiny=={version}", "utf-8-sig")
            self.install("requirements.txt")
            self.assertEqual(self.versions("tiny"), [version])
        self.assertEqual(self.versions("tiny", python=("uv", "run", "python")), ["3"])

    def test_a_scripts_block_may_follow_a_byte_order_mark(self):
        self.variables["UV_DEFAULT_INDEX"] = self.index("main", "tiny-1", "tiny-2")
        for version in ("1", "2"):
            block = f"# /// script\n# dependencies = ['tiny=={version}']\n# ///\n"
            self.write("job/a.py", block, "utf-8-sig")
            self.install("a.py", script="a.py")
            self.assertEqual(self.versions("tiny"), [version])

    def test_an_upgrade_leaves_what_it_does_not_name(self):
        self.variables["UV_DEFAULT_INDEX"] = self.index("main", "tiny-1", "psutil-999")
        self.index("main", "tiny-2", needs="Requires-Dist: psutil\n")
        self.write("job/requirements.txt", "tiny==1")
        self.install("requirements.txt", ["-U", "tiny"])
        tiny, psutil = self.versions("tiny", "psutil")
        self.assertEqual(tiny, "2")
        self.assertNotEqual(psutil, "999")

    def test_only_the_same_job_keeps_its_environment_and_only_if_it_is_whole(self):
        self.variables["UV_DEFAULT_INDEX"] = self.index("main", "tiny-1")
        self.write("job/requirements.txt", "tiny")

        def is_kept(job):
            self.write("own/mark", "")
            self.install("requirements.txt", more={"job": job})
            self.assertEqual(self.versions("tiny"), ["1"])
            return (self.top / "own/mark").exists()

        self.assertEqual([is_kept(job) for job in "aab"], [False, True, False])
        shutil.rmtree(self.top / "store/environments")
        self.assertFalse(is_kept("b"))

    @once
    def test_a_venvs_editable_install_imports_from_the_jobs_copy(self):
        settings = "packages = ['pkg', 'renamed']\npy-modules = ['single']\n"
        settings += "package-dir = {renamed = 'lib'}"
        project = f"[project]\nname = 'pkg'\nversion = '1'\n[tool.setuptools]\n{settings}"
        for folder in ("origin", "job"):
            self.write(f"{folder}/pyproject.toml", project)
            for module in ("pkg/__init__.py", "lib/__init__.py", "single.py"):
                self.write(f"{folder}/{module}", f"print('{folder}')")
        python = self.top / "origin/.venv/bin/python"
        self.run_in("origin", sys.executable, "-m", "venv", "--without-pip", ".venv")
        self.run_in("origin", UV, "pip", "install", "--python", python, "-e", ".")
        self.install("", python=python, more={"declared": None, "origin": str(self.top / "origin")})
        imported = self.run_in(
            ".", self.top / "own/bin/python", "-c", "import pkg, renamed, single"
        )
        self.assertEqual(imported.split(), ["job"] * 3)

    @once
    def test_poetrys_lock_is_followed_though_there_is_no_package_to_build(self):
        self.write("job/pyproject.toml", POETRY % self.index("ours", "tiny-1", "tiny-2"))
        self.write("job/poetry.lock", '[[package]]\nname = "tiny"\nversion = "1"\n')
        self.install("pyproject.toml", is_package=True, files=["pyproject.toml", "poetry.lock"])
        self.assertEqual(self.versions("tiny"), ["1"])

        unlocked = (self.top / "job/pyproject.toml").read_text()
        self.write("job/pyproject.toml", unlocked.replace('version = "1"', "package-mode = false"))
        (self.top / "job/poetry.lock").unlink()
        self.install("pyproject.toml")
        self.assertEqual(self.versions("tiny"), ["2"])

    @once
    def test_a_build_is_reused_only_if_it_would_come_out_the_same(self):
        def builds(root, files):
            """Installs a new copy of the project, and says whether uv was asked to build it."""
            for name, text in {"pyproject.toml": PLAIN, "about.md": "first", **files}.items():
                self.write(f"{root}/job/{name}", text.replace("ROOT", root))
            self.install("pyproject.toml", root=root, is_package=True)
            own = self.top / root / "own"
            self.assertEqual(self.run_in(".", own / "bin/greet").split(), [root, str(own)])
            return (own / "from-source.txt").exists()

        code = "import sys\ndef greet(): print('ROOT', sys.prefix)"
        in_src, flat = {"src/pkg/__init__.py": code}, {"pkg/__init__.py": code}
        self.assertTrue(builds("a", in_src))
        self.assertFalse(builds("b", in_src))
        self.assertTrue(builds("c", flat))
        self.assertTrue(builds("d", {**flat, "about.md": "second"}))
        hooked = PLAIN + "[tool.hatch.build.hooks.custom]"
        for root in ("e", "f"):
            files = {**flat, "pyproject.toml": hooked, "hatch_build.py": BUILD_HOOK}
            self.assertTrue(builds(root, files))

    @once
    def test_a_repository_keeps_its_version_and_may_be_editable(self):
        self.write("library/pyproject.toml", VERSION_FROM_GIT % ("library", []))
        self.write("library/library.py", "")
        git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
        for command in (["init"], ["add", "."], ["commit", "-m", "a"], ["tag", "v3.0"]):
            self.run_in("library", *git, *command)
        url = f"git+{(self.top / 'library').as_uri()}"
        self.write("job/pyproject.toml", VERSION_FROM_GIT % ("pkg", [f"library @ {url}"]))
        self.write("job/src/pkg/__init__.py", "")
        self.install("pyproject.toml", is_package=True)
        self.assertEqual(self.versions("pkg", "library"), ["0.0.0", "3.0"])

        self.write("job/requirements.txt", f"-e {url}#egg=library")
        self.install("requirements.txt")
        self.assertEqual(self.versions("library"), ["3.0"])
