"""Makes a job's Python environment. Run in the job's folder: make_environment.py ORDERS_JSON

An environment has up to three layers, and the first includes the others through `.pth` files:

- The job's own virtual environment holds what is built from this job's source, and whatever its
  `setup` or its program installs.
- The shared one holds the other packages. It is named by a hash of all that decides its content.
  Its packages never change once it is whole, so any number of jobs can use it at once.
- The image is the Python that runs this script. A project with a lock does not see it.

This file is uploaded on its own and may run on a login node, so it imports none of the agent.
"""

from __future__ import annotations

import codecs
import fcntl
import hashlib
import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

# The Rust worker takes this script's result from the output line with this prefix.
RESULT_MARK = "colab-mcp result: "
# Python reads `.pth` files in the order of their names. As in a single environment, installed
# packages must come before an editable project's folders, and those before the system's packages.
SHARED_LAYER, IMAGE_LAYER = "000-colab-mcp.pth", "zzz-colab-mcp.pth"
DECLARATION = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|uv\.(toml|lock)|poetry\.lock|\.python-version|pylock.*\.toml"
)
MENTIONED_FILE = re.compile(r"(?<![\w./-])[\w./-]+\.(?:txt|in|pip|toml|lock|whl)\b")
# The next four patterns each match a line of a requirements file.
INCLUDED_LIST = re.compile(r"(?m)^\s*(?:-[rc]|--requirements?|--constraints?)[ =]*([^#\r\n]+)")
EDITABLE_REPOSITORY = re.compile(r"(?m)^\s*(?:-e|--editable)[ =]*(?:\S+ *@ *)?(?:git|hg|svn|bzr)\+")
MAIN_INDEX = re.compile(r"(?m)^\s*(?:-i|--index-url)")
EXTRA_INDEX = re.compile(r"(?m)^\s*--extra-index-url")
CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"
STUB_MARK = "colab-mcp-stub"
# Build tools that run none of a project's code, unless it has one of these files or settings.
PLAIN_BUILDERS = {"flit_core", "hatchling", "setuptools", "uv_build", "wheel"}
BUILD_FILES = ("setup.py", "setup.cfg", "hatch.toml")
BUILD_SETTING = re.compile(r"hooks|cmdclass|ext.modules|backend-path|\.pth|\.\.")
# The files whose content such a tool reads, besides those that `[project]` names.
READ_BY_BUILDERS = re.compile(r"(?i)readme|licen[cs]e|copying|notice|authors|\.(git|hg)ignore")
# What an editable install writes when it only points at the source.
POINTER = re.compile(r"[^/]+\.dist-info/.+|[^/]+\.pth|(__editable__|_editable_impl_)\w+\.py")
# uv reads neither Poetry's lock nor the dependencies of a Poetry project that cannot be built. This
# script reads both with poetry-core, and prints them as pip requirements and constraints.
READ_POETRY = """
import json, pathlib, tomli
from poetry.core.factory import Factory
from poetry.core.masonry.builders.wheel import WheelBuilder
from poetry.core.masonry.utils.module import ModuleOrPackageNotFoundError
from poetry.core.version.helpers import format_python_constraint

project = Factory().create_poetry(pathlib.Path.cwd(), with_groups=False)
package, lock = project.package, pathlib.Path("poetry.lock")
lines = [it.to_pep_508() for it in package.requires if not it.is_optional()]
for source in project.local_config.get("source", []):
    if "url" in source:
        lines.append("--extra-index-url " + source["url"])
try:
    is_package = project.is_package_mode and bool(WheelBuilder(project).find_files_to_add())
except ModuleOrPackageNotFoundError:
    is_package = False

pins = []
for it in tomli.loads(lock.read_text("utf-8")).get("package", []) if lock.exists() else []:
    if it.get("source", {}).get("type", "legacy") == "legacy":
        marker = it.get("markers")
        marker = marker.get("main") if isinstance(marker, dict) else marker
        pins.append((it["name"], it["version"], marker))
names, constraints = [name for name, _, _ in pins], []
for name, version, marker in pins:
    if names.count(name) == 1:
        constraints.append(f"{name}=={version}")
    elif marker:
        constraints.append(f"{name}=={version}; {marker}")
python = package.python_constraint
print(json.dumps({
    "requirements": lines,
    "constraints": constraints,
    "is_package": is_package,
    "requires_python": None if python.is_any() else format_python_constraint(python),
}))
"""


class InstallError(Exception):
    """uv or pip failed. It has printed the reason, so no traceback should follow in the log."""


class Installer:
    def __init__(self, orders: dict[str, Any]) -> None:
        self.orders = orders
        self.declared: dict[str, Any] = orders["declared"] or {}
        self.own = Path(orders["folder"])
        self.store = Path(os.environ.get("COLAB_MCP_STORE") or Path.home() / ".cache/colab-mcp")
        self.uv: str | None = None

    def install(self) -> dict[str, Any]:
        # A project's declared dependencies need uv. `packages` alone can be installed with pip.
        has_pip = importlib.util.find_spec("pip") is not None
        if self.declared or self.orders["runs_uv"] or (self.orders["packages"] and not has_pip):
            self.uv = self.obtain_uv()
        shutil.rmtree(self.own, ignore_errors=True)
        self.own.mkdir(parents=True)
        (self.own / "CACHEDIR.TAG").write_text(CACHE_TAG)
        if not self.declared and not self.orders["packages"]:
            self.make_own(None, sees_image=True)
            return {"python": python_version(self.own)}

        inputs = dict(self.inputs())
        pretend_versions(inputs)
        record = self.store / "environments" / f"{self.orders['project']}-{self.key(inputs)}.json"
        # Record which shared environment this job uses, so that `colab-mcp clean` keeps it.
        (self.own / "uses").write_text(record.stem)
        with locked(record.with_suffix(".lock")) as is_locked:
            shared = whole_environment(record)
            is_reused = shared is not None
            if shared is None:
                self.translate_poetry()
                shared = self.make_shared_on_any_python(record, is_locked)
            os.utime(record)
        self.make_own(record.parent / shared["folder"], sees_image=shared["sees_image"])
        if [tuple(it) for it in shared["from_source"]] == [(".", True)]:
            last_build = LastBuild(record.parent / shared["folder"], self.own, self.source_files)
            if not last_build.install():
                self.install_from_source(shared["from_source"])
                last_build.replace()
        else:
            self.install_from_source(shared["from_source"])
        return {"python": python_version(self.own), "reused": is_reused}

    def obtain_uv(self) -> str:
        folder = self.store / "uv"
        ours = folder / "bin/uv"
        if found := shutil.which("uv") or shutil.which(ours):
            return found
        self.store.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="uv-", dir=self.store) as stage:
            python: Path | str = sys.executable
            if importlib.util.find_spec("pip") is None:
                run([python, "-m", "venv", Path(stage, "pip")])
                python = Path(stage, "pip/bin/python")
            run([python, "-m", "pip", "install", "--quiet", "--target", Path(stage, "uv"), "uv"])
            ours.parent.mkdir(parents=True, exist_ok=True)
            os.replace(Path(stage, "uv/bin/uv"), ours)
        return str(ours)

    def key(self, inputs: dict[Path, bytes]) -> str:
        """Returns the shared environment's cache key: a hash of all that decides its content."""
        settings = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("UV_", "PIP_")) and not re.search("PASSWORD|TOKEN", name)
        }
        asked = [self.orders[name] for name in ("origin", "declared", "packages", "needs_kernel")]
        image = [sys.executable, sys.version, sorted(map(str, image_distributions()))]
        files = {str(path): hashlib.sha256(content).hexdigest() for path, content in inputs.items()}
        everything = json.dumps([asked, settings, image, files], sort_keys=True)
        return hashlib.sha256(everything.encode()).hexdigest()[:16]

    def source_files(self) -> Iterator[Path]:
        """The files in the job's folder, without its `data`."""
        data = {os.path.join(".", path) for path in self.orders["data"]}
        for folder, subfolders, names in os.walk("."):
            subfolders[:] = [it for it in subfolders if os.path.join(folder, it) not in data]
            yield from (Path(folder, name) for name in names)

    def inputs(self) -> Iterator[tuple[Path, bytes]]:
        """Yields each file that uv or pip may read: project files and requirements files."""
        pending = [Path(name) for name in self.declared.get("files", [])]
        pending += [Path(word.rpartition("=")[2]) for word in self.orders["packages"]]
        pending += included_lists(as_lines(self.orders["packages"]), Path())
        for path in self.source_files():
            # A `setup.py` may put the path of a list together, and so never mention it.
            if DECLARATION.fullmatch(path.name) or path.parent.name == "requirements":
                pending.append(path)
        seen = set()
        while pending:
            path = Path(os.path.normpath(pending.pop()))
            if path in seen or not os.path.isfile(path):
                continue
            seen.add(path)
            content = path.read_bytes()
            if str(path) == self.declared.get("script"):
                # An edit of a script's code must not cost a new environment.
                content = content.removeprefix(codecs.BOM_UTF8)
                content = b"".join(re.findall(rb"(?ms)^# /// script\r?$.*?^# ///\r?$", content))
            yield path, content
            if path.suffix not in (".whl", ".gz", ".zip", ".lock"):
                text = decode(content)
                pending += [path.parent / it for it in MENTIONED_FILE.findall(text)]
                pending += included_lists(text, path.parent)

    def translate_poetry(self) -> None:
        """If Poetry manages the project, replaces its declaration with lists that uv can read."""
        files = self.declared.get("files", [])
        if "poetry.lock" not in files:
            if files != ["pyproject.toml"] or self.declared["options"]:
                return
            text = read_text(Path("pyproject.toml"))
            if not re.search(r"(?m)^\[+tool\.poetry[.\]]|poetry\.core\.masonry", text):
                return
        reader = [str(self.uv), "run", "--quiet", "--no-project", "--isolated"]
        reader += ["--python", sys.executable, "--with=poetry-core>=2,<3", "--with=tomli"]
        done = subprocess.run([*reader, "python", "-I", "-c", READ_POETRY], stdout=subprocess.PIPE)
        if done.returncode != 0:
            raise InstallError
        found = json.loads(done.stdout.splitlines()[-1])
        listing = self.own / "poetry.txt"
        listing.write_text("\n".join([*found["requirements"], "-c poetry-lock.txt"]), "utf-8")
        (self.own / "poetry-lock.txt").write_text("\n".join(found["constraints"]), "utf-8")
        self.declared = {
            **self.declared,
            "kind": "poetry_lock" if os.path.isfile("poetry.lock") else "unlocked",
            "files": [str(listing)],
            "is_package": self.declared["is_package"] and found["is_package"],
            "requires_python": self.declared["requires_python"] or found["requires_python"],
        }

    def has_lock(self) -> bool:
        return self.declared.get("kind") in ("uv_lock", "pylock", "script_lock", "poetry_lock")

    def has_python_pin(self) -> bool:
        is_project = bool(self.declared) and not self.declared["script"]
        return is_project and os.path.isfile(".python-version")

    def make_shared_on_any_python(self, record: Path, is_locked: bool) -> dict[str, Any]:
        """Builds the shared environment, retrying on the Python that `.python-version` names.

        A project with no lock file tries the system Python first, where old packages may fail.
        """
        try:
            return self.make_shared(record, is_locked, needs_pin=False)
        except InstallError:
            if self.has_lock() or not self.has_python_pin() or pin_names_image_python():
                raise
        print("Trying again, on the Python that .python-version names.")
        return self.make_shared(record, is_locked, needs_pin=True)

    def make_shared(self, record: Path, is_locked: bool, needs_pin: bool) -> dict[str, Any]:
        """Builds the shared environment in a new folder, then writes `record` to mark it ready."""
        # Remove half-built folders only if we hold the file lock; otherwise another job may still
        # be building one.
        for cut_short in record.parent.glob(f"{record.stem}-*") if is_locked else ():
            shutil.rmtree(cut_short, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{record.stem}-", dir=record.parent))
        try:
            sees_image = self.create(folder, needs_pin)
            if sees_image:
                add_layer(folder, IMAGE_LAYER, image_path())
            with image_as_installed(folder, sees_image and self.uv is not None):
                self.fill(folder, sees_image)
            from_source = self.take_out_source(folder)
            (site_packages(folder) / IMAGE_LAYER).unlink(missing_ok=True)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        shared = {"folder": folder.name, "sees_image": sees_image, "from_source": from_source}
        (folder / "record.json").write_text(json.dumps(shared))
        os.replace(folder / "record.json", record)
        return shared

    def create(self, folder: Path, needs_pin: bool) -> bool:
        """Makes an empty environment. Returns whether it may use the system Python's packages."""
        if self.uv is None:
            run([sys.executable, "-m", "venv", "--without-pip", folder])
            return True
        create: list[str | Path] = [self.uv, "venv", "--quiet", "--allow-existing", folder]
        if needs_pin:
            run(create)
            return False
        if self.has_lock() and self.has_python_pin():
            if succeeds(create):
                return False
            print("The Python that .python-version names is not available; trying another.")
        required = self.declared.get("requires_python")
        fits = not required or image_python_fits(required)
        run([*create, "--no-project", "--python", sys.executable if fits else required])
        return fits and not self.has_lock()

    def fill(self, folder: Path, sees_image: bool) -> None:
        kind, files = self.declared.get("kind"), self.declared.get("files", [])
        options = self.declared.get("options", [])
        itself = ["--editable", "."] if self.declared.get("is_package") else []
        # Without `--python`, uv might recreate the environment on another Python version.
        sync: list[str | Path] = [str(self.uv), "sync", "--python", folder / "bin/python"]
        inside = {"UV_PROJECT_ENVIRONMENT": str(folder), "VIRTUAL_ENV": str(folder)}
        if kind == "uv_lock":
            run([*sync, *options], inside)
        elif kind == "script_lock":
            run([*sync, "--active", "--script", files[0]], inside)
        elif kind == "pylock":
            self.pip_install(folder, ["--requirements", files[0]])
            if itself:
                self.pip_install(folder, ["--no-deps", *itself])
        elif kind:
            lists = [word for file in files for word in ("--requirements", file)]
            self.pip_install(folder, [*lists, *itself, *options])
        if self.orders["packages"]:
            self.pip_install(folder, self.orders["packages"])
        if self.orders["needs_kernel"] and not sees_image:
            self.pip_install(folder, ["ipykernel"])

    def pip_install(self, folder: Path, arguments: list[str]) -> None:
        python = folder / "bin/python"
        if self.uv is None:
            run([python, "-m", "pip", "install", *arguments])
            return
        install: list[str | Path] = [self.uv, "pip", "install", "--python", python]
        lines = all_lines(arguments)
        if EDITABLE_REPOSITORY.search(lines):
            # Use pip: uv refuses editable VCS requirements (`-e git+...`), and many such packages
            # work only from the checkout that pip makes.
            run([*install, "--quiet", "pip"])
            index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
            variables = {"PIP_INDEX_URL": index} if index else {}
            run([python, "-m", "pip", "install", *for_pip(arguments)], variables)
        else:
            run([*install, *upgrading_only_named(arguments)], indexes_like_pip(lines))

    def take_out_source(self, folder: Path) -> list[tuple[str, bool]]:
        """Removes packages built from this job's source from the environment that jobs share.

        Returns each package's path relative to the job's folder, and whether it is editable.
        """
        names, from_source = [], []
        for origin in sorted(site_packages(folder).glob("*.dist-info/direct_url.json")):
            direct = json.loads(origin.read_text())
            url = urlsplit(direct["url"])
            path = os.path.relpath(os.path.realpath(unquote(url.path, errors="surrogateescape")))
            if url.scheme == "file" and path.split(os.sep)[0] != os.pardir:
                names.append(origin.parent.name.partition("-")[0])
                from_source.append((path, direct.get("dir_info", {}).get("editable", False)))
        python = folder / "bin/python"
        if names and self.uv:
            run([self.uv, "pip", "uninstall", "--quiet", "--python", python, *names])
        elif names:
            run([python, "-m", "pip", "uninstall", "--quiet", "--yes", *names])
        return from_source

    def install_from_source(self, from_source: list[tuple[str, bool]]) -> None:
        if from_source:
            options = [it for it in self.orders["packages"] if it == "--no-build-isolation"]
            # uv rebuilds packages named on its command line, but reuses cached builds for those in
            # a requirements file.
            listing = self.own / "from-source.txt"
            listing.write_text("".join(requirement_line(*it) for it in from_source))
            self.pip_install(self.own, ["--no-deps", *options, "-r", str(listing)])

    def make_own(self, shared: Path | None, sees_image: bool) -> None:
        if shared and not sees_image:
            run([shared / "bin/python", "-m", "venv", "--without-pip", self.own])
        else:
            # It is to have the Python that is running, so no other need be started.
            venv.create(self.own, symlinks=True)
        if shared:
            add_layer(self.own, SHARED_LAYER, [site_line(site_packages(shared))])
        lines = [*self.editables_in_this_source(), *image_path()] if sees_image else []
        pip = importlib.util.find_spec("pip")
        if pip and pip.origin and not sees_image:
            # This environment cannot see the system's packages, so link in just pip, to let
            # `setup` commands run `pip install`.
            (self.own / "lent").mkdir()
            (self.own / "lent/pip").symlink_to(Path(pip.origin).parent)
            lines.append(str(self.own / "lent"))
        add_layer(self.own, IMAGE_LAYER, lines)

        programs = self.own / "bin"
        if uv := self.uv or shutil.which("uv"):
            # Without UV_PYTHON, `uv run` would switch to the Python that `.python-version` names.
            pin = ["env", f"UV_PYTHON={programs / 'python'}"] if self.has_python_pin() else []
            write_launcher(programs / "uv", [*pin, uv])
        for name in ("pip", "pip3"):
            if pip:
                write_launcher(programs / name, [programs / "python", "-m", "pip"])
            elif uv:
                write_launcher(programs / name, [uv, "pip"])
        if shared:
            adopt_programs(shared / "bin", programs, takes_all=True)
        if sees_image:
            adopt_programs(Path(sysconfig.get_path("scripts")), programs, takes_all=False)

    def editables_in_this_source(self) -> list[str]:
        """Maps `sys.path` entries inside the user's original project to the job's copy of it.

        They come from editable installs, and the job must import its own copy of that code.
        """
        origin, places = self.orders["origin"], []
        for entry in image_folders() if origin else ():
            with suppress(ValueError):
                place = Path.cwd() / Path(entry).resolve().relative_to(origin)
                if place.is_dir():
                    places.append(str(place))
        return places


class LastBuild:
    """The project's last editable install, kept beside the shared environment's packages.

    uv builds a project again in each new folder, which takes a second. If no code of the project
    takes part in its build and the result only points at the source, then it is enough to copy that
    result and change its paths.
    """

    def __init__(self, shared: Path, own: Path, source_files: Callable[[], Iterator[Path]]) -> None:
        self.file = shared / "last-build.json"
        self.own = own
        self.source_files = source_files
        self.places = {"\0source\0": os.getcwd(), "\0environment\0": str(own)}
        self.project = plainly_built_project()
        self.key = self.current_key()

    def current_key(self) -> str | None:
        """A hash of the build's inputs beyond `pyproject.toml`, or None if it cannot be reused."""
        # Any other path would be written in another form in a URL, a script or Python's source.
        is_plain = all(re.fullmatch(r"[\w./-]+", it, re.ASCII) for it in self.places.values())
        if self.project is None or not is_plain or self.own != self.own.resolve():
            return None
        named, files = json.dumps(self.project, ensure_ascii=False), {}
        for path in self.source_files():
            if any(it == "__pycache__" or it.endswith(".egg-info") for it in path.parts):
                continue
            # The names of the other files decide which packages a build finds.
            is_read = READ_BY_BUILDERS.search(str(path)) or f'{path.name}"' in named
            content = path.read_bytes() if is_read and path.is_file() else b""
            files[str(path)] = hashlib.sha256(content).hexdigest()
        # The length of the path decides how a script names its Python.
        everything = json.dumps([files, len(str(self.own))], sort_keys=True)
        return hashlib.sha256(everything.encode()).hexdigest()

    def install(self) -> bool:
        """Copies the last build into the job's environment. Returns whether it could be used."""
        try:
            build = json.loads(self.file.read_bytes())
        except (OSError, ValueError):
            return False
        if build["key"] != self.key:
            return False
        for name, text in build["files"].items():
            for placeholder, place in self.places.items():
                text = text.replace(placeholder, place)
            path = Path(os.path.normpath(site_packages(self.own) / name))
            path.parent.mkdir(parents=True, exist_ok=True)
            # A program of the same name may be a link into a lower layer.
            path.unlink(missing_ok=True)
            path.write_bytes(text.encode())
            if not POINTER.fullmatch(name):
                path.chmod(0o755)
        return True

    def replace(self) -> None:
        """Keeps what has just been installed, if it is all that the build made."""
        if self.project is None or self.key is None or self.key != self.current_key():
            return
        scripts = [*self.project.get("scripts", ()), *self.project.get("gui-scripts", ())]
        launchers = {f"../../../bin/{name}" for name in scripts}
        folder, files = site_packages(self.own), {}
        # The next job simply builds again if this cannot be read or kept.
        with suppress(OSError, ValueError):
            (listing,) = folder.glob("*.dist-info/RECORD")
            for line in read_text(listing).splitlines():
                name = line.rsplit(",", 2)[0]
                if not POINTER.fullmatch(name) and name not in launchers:
                    return
                text = (folder / name).read_bytes().decode()
                # The environment comes first, as its path may start with the source's.
                for placeholder, place in reversed(self.places.items()):
                    text = text.replace(place, placeholder)
                files[name] = text
            with tempfile.NamedTemporaryFile("w", dir=self.file.parent, delete=False) as staged:
                json.dump({"key": self.key, "files": files}, staged)
            os.replace(staged.name, self.file)


def plainly_built_project() -> dict[str, Any] | None:
    """The `[project]` table, if it is complete and the build runs only a well-known tool."""
    try:
        # Before Python 3.11 there is no such module, and each job builds for itself.
        settings = importlib.import_module("tomllib").loads(read_text(Path("pyproject.toml")))
    except (ImportError, OSError, ValueError):
        return None
    project: dict[str, Any] = settings.get("project", {})
    system, tools = settings.get("build-system", {}), settings.get("tool", {})
    needs = [re.split(r"[^\w-]", it)[0] for it in system.get("requires", ["setuptools"])]
    build_settings = [system, tools.get("setuptools"), tools.get("flit"), tools.get("hatch")]
    build_settings.append(tools.get("uv", {}).get("build-backend"))
    is_plain = (
        bool(needs)
        and all(it.lower().replace("-", "_") in PLAIN_BUILDERS for it in needs)
        and not any(os.path.exists(name) for name in BUILD_FILES)
        and not BUILD_SETTING.search(str(build_settings))
    )
    return project if is_plain and project and not project.get("dynamic") else None


def whole_environment(record: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        shared: dict[str, Any] = json.loads(record.read_text())
        if (record.parent / shared["folder"] / "bin/python").exists():
            return shared
    return None


def image_folders() -> list[str]:
    """Returns the package folders of the system Python (the image), which runs this script."""
    library = os.path.dirname(os.__file__)
    others = (library, os.path.join(library, "lib-dynload"), os.path.dirname(__file__))
    real_others = {os.path.realpath(it) for it in others}
    return [it for it in sys.path if os.path.isdir(it) and os.path.realpath(it) not in real_others]


def image_python_fits(required: str) -> bool:
    try:
        from packaging.specifiers import SpecifierSet  # ipykernel needs it too.
    except ImportError:
        return True
    return SpecifierSet(required).contains(platform.python_version(), prereleases=True)


def requirement_line(path: str, is_editable: bool) -> str:
    return f"{'-e ' if is_editable else ''}{Path(path).resolve().as_uri()}\n"


def pin_names_image_python() -> bool:
    pinned = re.search(r"(?m)^[^#\d]*(\d+\.\d+)", read_text(Path(".python-version")))
    return pinned is None or pinned[1] == sysconfig.get_python_version()


def decode(content: bytes) -> str:
    """Decodes UTF-8, or the UTF-16 that `pip freeze > FILE` writes in Windows PowerShell."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def read_text(path: Path) -> str:
    return decode(path.read_bytes())


def as_lines(arguments: list[str]) -> str:
    """Formats pip arguments as the lines of a requirements file."""
    takes_path = re.compile("-[rce]|--requirements?|--constraints?|--editable")
    return "".join(word + (" " if takes_path.fullmatch(word) else "\n") for word in arguments)


def included_lists(text: str, folder: Path) -> list[Path]:
    return [folder / name.strip(" \t'\"") for name in INCLUDED_LIST.findall(text)]


def all_lines(arguments: list[str]) -> str:
    """Returns pip arguments as lines, followed by every requirements file that they include."""
    texts, seen = [as_lines(arguments)], set()
    pending = included_lists(texts[0], Path())
    while pending:
        path = Path(os.path.normpath(pending.pop()))
        if path not in seen and os.path.isfile(path) and path.suffix not in (".py", ".toml"):
            seen.add(path)
            texts.append(read_text(path))
            pending += included_lists(texts[-1], path.parent)
    return "\n".join(texts)


def for_pip(arguments: list[str]) -> list[str]:
    """Converts `uv pip install` arguments for pip, which cannot take `-r pyproject.toml`.

    That file can be dropped: when it comes with a requirements file, it lists no dependencies.
    """
    if arguments[:2] == ["--requirements", "pyproject.toml"]:
        arguments = arguments[2:]
    return ["-r" if word == "--requirements" else word for word in arguments]


def upgrading_only_named(arguments: list[str]) -> list[str]:
    """Replaces `--upgrade` with an `--upgrade-package` for each package that is named.

    Unlike pip, uv would also upgrade their dependencies, such as the preinstalled PyTorch.
    """
    others = [word for word in arguments if word not in ("-U", "--upgrade")]
    if others == arguments:
        return arguments
    names = re.findall(r"(?m)^([A-Za-z0-9][\w.-]*)(?=$|[\s\[<>=!~@;])", all_lines(others))
    return [*others, *(f"--upgrade-package={name}" for name in names)]


def indexes_like_pip(lines: str) -> dict[str, str]:
    """Returns environment variables that make uv use a requirements file's indexes as pip does."""
    variables = {}
    if EXTRA_INDEX.search(lines) and "UV_INDEX_STRATEGY" not in os.environ:
        # PyTorch's index has old copies of common packages, and by default uv would try no
        # other index.
        variables["UV_INDEX_STRATEGY"] = "unsafe-first-match"
    if MAIN_INDEX.search(lines) and os.getenv("UV_INDEX_URL") == os.getenv("PIP_INDEX_URL"):
        variables["UV_INDEX_URL"] = ""
    return variables


def pretend_versions(inputs: dict[Path, bytes]) -> None:
    """Fakes a version for builds that read it from Git, as the job's source has no `.git`.

    Such a build falls back on `.git_archival.txt`. SETUPTOOLS_SCM_PRETEND_VERSION is the last
    resort, as it also sets the version of every dependency that is built from source.
    """
    for path, content in inputs.items():
        is_build_file = path.name in ("pyproject.toml", "setup.py", "setup.cfg")
        if not is_build_file or not re.search(rb"setuptools.scm|hatch.vcs", content):
            continue
        archival = path.with_name(".git_archival.txt")
        is_missing = not archival.exists() or "$Format" in read_text(archival)
        if re.search(rb"""tag.(regex|pattern)|\broot["']? *[=:]""", content):
            os.environ.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", "0.0.0")
        elif is_missing and Path.cwd() in archival.resolve().parents:
            archival.write_text("describe-name: v0.0.0\nref-names: tag: v0.0.0\n")


def image_path() -> list[str]:
    """Returns `.pth` lines that let another environment import the system Python's packages."""
    sites = {*site.getsitepackages(), site.getusersitepackages()}
    return [site_line(Path(it)) if it in sites else it for it in image_folders()]


def site_line(folder: Path) -> str:
    """Returns a `.pth` line that adds `folder` and, unlike a plain path, its own `.pth` files."""
    return f"import site; site.addsitedir({str(folder)!a})"


def add_layer(environment: Path, name: str, lines: list[str]) -> None:
    (site_packages(environment) / name).write_text("".join(f"{it}\n" for it in lines))


def image_distributions() -> list[Path]:
    found: dict[str, Path] = {}
    for folder in image_folders():
        for path in Path(folder).glob("*-*.dist-info"):
            found.setdefault(re.sub("[._]+", "_", path.name.partition("-")[0].lower()), path)
    return list(found.values())


@contextmanager
def image_as_installed(environment: Path, is_wanted: bool) -> Iterator[None]:
    """Makes uv treat the system Python's packages as installed, though it ignores `.pth` files.

    Each gets a stub that has its metadata and owns no file. If a requirement needs another version,
    uv removes only the stub, and the new version hides the image's.
    """
    stubs = []
    for real in image_distributions() if is_wanted else ():
        if (real / "METADATA").is_file():
            stub = site_packages(environment) / real.name
            stub.mkdir()
            # A build without isolation finds setuptools' commands through its entry points.
            copied = [name for name in ("METADATA", "entry_points.txt") if (real / name).is_file()]
            for name in copied:
                shutil.copyfile(real / name, stub / name)
            (stub / STUB_MARK).touch()
            owned = (*copied, STUB_MARK, "RECORD")
            (stub / "RECORD").write_text("".join(f"{stub.name}/{name},,\n" for name in owned))
            stubs.append(stub)
    yield
    for stub in stubs:
        if (stub / STUB_MARK).exists():
            shutil.rmtree(stub)


def adopt_programs(lower: Path, programs: Path, takes_all: bool) -> None:
    """Wraps a shared or system environment's scripts, like `torchrun`, to use the job's Python."""
    for program in lower.iterdir() if lower.is_dir() else ():
        ours = programs / program.name
        if os.path.lexists(ours) or not (program.is_file() and os.access(program, os.X_OK)):
            continue
        with suppress(OSError), program.open("rb") as file:
            start = file.read(1024)
            # Where a path is too long for `#!`, installers write a script that starts with `sh`.
            if re.match(rb"#!(/bin/sh\n'''exec')?[^\n]*python", start):
                write_launcher(ours, [programs / "python", program])
            elif takes_all:
                ours.symlink_to(program)


def write_launcher(path: Path, argv: list[Any]) -> None:
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n')
    path.chmod(0o755)


def site_packages(environment: Path) -> Path:
    return next(environment.glob("lib/*/site-packages"))


def python_version(environment: Path) -> str:
    found = re.search(r"(?m)^version = (.*)", (environment / "pyvenv.cfg").read_text())
    return found[1] if found else ""


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Locks `path`, and yields whether that worked: some cluster file systems have no locks."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            is_locked = True
        except OSError:
            is_locked = False
        yield is_locked


def succeeds(argv: list[Any], variables: dict[str, str] | None = None) -> bool:
    sys.stdout.flush()
    return subprocess.run(argv, env={**os.environ, **(variables or {})}).returncode == 0


def run(argv: list[Any], variables: dict[str, str] | None = None) -> None:
    if not succeeds(argv, variables):
        raise InstallError


def main() -> None:
    # Colab sets UV_SYSTEM_PYTHON, which would install packages into the system Python. PYTHONPATH
    # is already in `sys.path`, and must not take precedence over the new environments.
    for name in ("UV_SYSTEM_PYTHON", "UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV", "PYTHONPATH"):
        os.environ.pop(name, None)
    if "PIP_INDEX_URL" in os.environ and "UV_DEFAULT_INDEX" not in os.environ:
        os.environ.setdefault("UV_INDEX_URL", os.environ["PIP_INDEX_URL"])
    os.environ["NO_COLOR"] = "1"
    # Disable password prompts: nobody can answer them, and the runtime bills while they wait.
    os.environ.update(GIT_TERMINAL_PROMPT="0", PIP_NO_INPUT="1")
    try:
        result = Installer(json.loads(sys.argv[1])).install()
    except InstallError:
        sys.exit(1)
    print(f"\n{RESULT_MARK}{json.dumps(result)}")


if __name__ == "__main__":
    main()
