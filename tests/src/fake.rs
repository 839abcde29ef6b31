//! A checkout whose worker is a script and whose cargo only copies it, so that the real
//! supervisor can be shown many builds, good and bad, in little time.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::{Client, Era, World, binaries, checkout, eventually, python};

pub struct FakeCheckout {
    pub world: World,
    pub root: PathBuf,
    /// In the checkout's target directory, until [`Self::install`].
    pub supervisor: PathBuf,
}

impl FakeCheckout {
    /// A git repository with a supervisor, and a worker called `first`, as cargo would leave them.
    pub fn built() -> Self {
        let fake = Self::unbuilt();
        fake.build();
        fake
    }

    /// The same without the worker's binary.
    pub fn unbuilt() -> Self {
        let world = World::signed_out();
        let root = world.root().join("check out");
        let fake = Self { supervisor: root.join("target/debug/colab-mcp"), root, world };
        fake.world.set("FAKE_EVENTS", fake.world.root().join("events"));
        fake.write(".gitignore", "/target\n");
        fake.write("Cargo.toml", "[workspace]\nresolver = \"3\"\nmembers = [\"worker\"]\n");
        let package = "[package]\nname = \"colab-mcp-worker\"\nedition = \"2024\"\n";
        fake.write("worker/Cargo.toml", package);
        fake.edit("first", "");
        fake.commit(&fake.root);

        fs::create_dir_all(fake.root.join("target/debug")).unwrap();
        fs::hard_link(&binaries().supervisor, &fake.supervisor).unwrap();
        std::os::unix::fs::symlink(checkout().join("tests/fake/cargo.sh"), fake.cargo()).unwrap();
        fake
    }

    /// Moves to a pair of binaries outside the checkout.
    pub fn install(mut self) -> Self {
        let folder = self.world.root().join("installed");
        fs::create_dir(&folder).unwrap();
        for name in ["colab-mcp", "colab-mcp-worker"] {
            fs::rename(self.root.join("target/debug").join(name), folder.join(name)).unwrap();
        }
        self.supervisor = folder.join("colab-mcp");
        self
    }

    /// Changes the worker's source. It will offer a tool called `name`; `tests/fake/worker.py`
    /// has the faults.
    pub fn edit(&self, name: &str, fault: &str) {
        let script = include_str!("../fake/worker.py")
            .replace("NAME = \"first\"", &format!("NAME = {}", json!(name)))
            .replace("FAULT = \"\"", &format!("FAULT = {}", json!(fault)));
        self.write("worker/worker.py", &format!("#!{} -S\n{script}", python("colab").display()));
    }

    pub fn write(&self, path: &str, content: &str) {
        self.world.write(self.root.join(path), content);
    }

    /// Builds as a person would, behind the supervisor's back. It leaves no event.
    pub fn build(&self) {
        let mut cargo = self.world.command(self.cargo());
        succeed(cargo.current_dir(&self.root).env("FAKE_EVENTS", "/dev/null"));
    }

    pub fn cargo(&self) -> PathBuf {
        self.world.root().join("bin/cargo")
    }

    /// Makes builds wait, once they have read the sources, until [`Self::release_builds`].
    pub fn hold_builds(&self) {
        fs::write(self.world.root().join("events.hold"), "").unwrap();
    }

    pub fn release_builds(&self) {
        fs::remove_file(self.world.root().join("events.hold")).unwrap();
    }

    /// Commits all that is in `folder`, making it a repository if it is none.
    pub fn commit(&self, folder: &Path) {
        let message = folder.to_str().unwrap();
        for arguments in [&["init"][..], &["add", "."], &["commit", "--message", message]] {
            self.git(folder, arguments);
        }
    }

    pub fn git(&self, folder: &Path, arguments: &[&str]) -> String {
        let mut git = self.world.command("git");
        git.args(["-c", "user.name=Test", "-c", "user.email=test@localhost"]);
        succeed(git.args(arguments).current_dir(folder))
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.world.command(&self.supervisor);
        command.args(arguments);
        command
    }

    pub fn client(&self) -> Client {
        self.client_of(&["serve"], Era::Initialize)
    }

    /// A client that has opened the connection and listed the tools.
    pub fn client_of(&self, arguments: &[&str], era: Era) -> Client {
        let client = Client::spawn(&self.world, self.command(arguments), era);
        client.open();
        client.tools();
        client
    }

    /// What the workers and cargo have done so far, in order, each with its pid.
    pub fn events(&self) -> Vec<(u32, String)> {
        let events = fs::read_to_string(self.world.root().join("events")).unwrap_or_default();
        let parse = |line: &str| {
            let (pid, event) = line.strip_suffix('\n')?.split_once(' ')?;
            Some((pid.parse().unwrap(), event.to_owned()))
        };
        events.split_inclusive('\n').filter_map(parse).collect()
    }

    /// How many events begin with `prefix`.
    pub fn count(&self, prefix: &str) -> usize {
        self.events().iter().filter(|(_, event)| event.starts_with(prefix)).count()
    }

    #[track_caller]
    pub fn wait_for(&self, prefix: &str) {
        eventually(&format!("the event `{prefix}`"), || self.count(prefix) > 0);
    }

    /// Waits until exactly these processes are left, and checks that no socket is.
    #[track_caller]
    pub fn assert_only_left(&self, pids: &[u32]) {
        eventually(&format!("only {pids:?} run"), || {
            let running = self.world.processes();
            running.len() == pids.len() && running.iter().all(|process| pids.contains(&process.pid))
        });
        let litter: Vec<_> = fs::read_dir(self.world.root().join("tmp")).unwrap().collect();
        assert!(litter.is_empty(), "{litter:?}");
    }
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
