//! One test's private machine.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};
use std::{env, fs, thread};

use crate::network::Network;
use crate::process::{self, OWNER, Process};
use crate::tripwire::Tripwire;
use crate::{ACCOUNT, Client, Era, Finished, Program, StandIn, binaries, lock, python, scratch};

/// A home, a state directory, a working directory and an environment that
/// inherits nothing. Clones share one world; when the last clone and the last
/// of its clients are dropped, every process started in it is killed.
///
/// The proxy variables lead to a tripwire, so a request for any host but
/// loopback goes nowhere and fails the test.
#[derive(Clone)]
pub struct World(Arc<Inner>);

struct Inner {
    root: PathBuf,
    variables: Mutex<BTreeMap<OsString, OsString>>,
    tripwire: Tripwire,
    /// Only a world with a cluster has one of its own.
    network: Option<Network>,
    standin: OnceLock<StandIn>,
}

impl World {
    /// Default settings, signed out, and nothing that answers for Colab.
    pub fn signed_out() -> Self {
        Self::on(None)
    }

    pub(crate) fn on(network: Option<Network>) -> Self {
        let world = Self(Arc::new(Inner {
            root: scratch::folder("w"),
            variables: Mutex::default(),
            tripwire: network.as_ref().map_or_else(Tripwire::start, |it| it.run(Tripwire::start)),
            network,
            standin: OnceLock::new(),
        }));
        let (bin, tmp) = (world.root().join("bin"), world.root().join("tmp"));
        for folder in [&world.home(), &world.work(), &bin, &tmp] {
            fs::create_dir(folder).unwrap();
        }
        world
            .set(OWNER, world.root())
            .set("HOME", world.home())
            .set("TMPDIR", tmp)
            .set("PATH", format!("{}:/usr/bin:/bin", bin.display()))
            .set("LANG", "C.UTF-8")
            // Shared, as building the font cache takes seconds.
            .set("MPLCONFIGDIR", crate::checkout().join("target/python/matplotlib"))
            .set("HTTPS_PROXY", world.0.tripwire.url())
            .set("HTTP_PROXY", world.0.tripwire.url())
            .set("NO_PROXY", "127.0.0.1,localhost,::1")
            .set("COLAB_MCP_COLAB_URL", world.0.tripwire.url())
            .set("COLAB_MCP_STATE_DIR", world.state_dir());
        world
    }

    /// The `local` provider, on current Jupyter.
    pub fn local() -> Self {
        let world = Self::signed_out();
        world.set("COLAB_MCP_PROVIDERS", "local").set("COLAB_MCP_PYTHON", python("current"));
        world
    }

    /// The `colab` provider, signed in to a stand-in of its own.
    pub fn colab() -> Self {
        let world = Self::facing(&StandIn::start());
        world.sign_in(ACCOUNT);
        world
    }

    /// Signed out, with this stand-in in Colab's place.
    pub fn facing(standin: &StandIn) -> Self {
        let world = Self::signed_out();
        world.0.standin.get_or_init(|| standin.clone());
        world.set("COLAB_MCP_COLAB_URL", standin.url());
        world
    }

    /// Writes the account's credentials to the file that `COLAB_MCP_CREDENTIALS`
    /// names, replacing any before, and returns its path.
    pub fn sign_in(&self, account: &str) -> PathBuf {
        let (staged, path) = (self.root().join("staged"), self.root().join("credentials.json"));
        let file = fs::File::options().write(true).create_new(true).mode(0o600).open(&staged);
        write!(file.unwrap(), "{}", self.standin().credentials(account)).unwrap();
        fs::rename(staged, &path).unwrap();
        // As a person's own sign-in does, this lets the account change.
        let _ = fs::remove_dir_all(self.state_dir().join("google/accounts"));
        self.set("COLAB_MCP_CREDENTIALS", &path);
        path
    }

    pub fn standin(&self) -> &StandIn {
        self.0.standin.get().expect("this world has no stand-in")
    }

    /// Holds the other folders, and `bin`, which is first on `PATH`.
    pub fn root(&self) -> &Path {
        &self.0.root
    }

    pub fn home(&self) -> PathBuf {
        self.root().join("home")
    }

    /// The working directory of every program started here.
    pub fn work(&self) -> PathBuf {
        self.root().join("work")
    }

    /// Where the binaries keep their state. They create it.
    pub fn state_dir(&self) -> PathBuf {
        self.home().join(".config/colab-mcp")
    }

    /// Writes a file and its parents. A relative path is under [`Self::work`].
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Sets a variable for the programs started from now on.
    pub fn set(&self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &Self {
        lock(&self.0.variables).insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    pub fn unset(&self, name: &str) -> &Self {
        lock(&self.0.variables).remove(OsStr::new(name));
        self
    }

    /// Lends this machine's `PATH` and Rust toolchain, offline.
    pub fn allow_cargo(&self) -> &Self {
        let home = env::home_dir().unwrap();
        self.set("CARGO_HOME", home.join(".cargo")).set("RUSTUP_HOME", home.join(".rustup"));
        self.inherit(&["PATH", "CARGO_HOME", "RUSTUP_"]).set("CARGO_NET_OFFLINE", "true")
    }

    /// Lends this machine's `PATH` and its way to PyPI, in place of the tripwire.
    pub fn allow_package_installs(&self) -> &Self {
        self.unset("HTTPS_PROXY").unset("HTTP_PROXY");
        self.inherit(&["PATH", "PYENV_", "PIP_", "UV_", "SSL_CERT_", "HTTPS_PROXY", "https_proxy"])
    }

    fn inherit(&self, prefixes: &[&str]) -> &Self {
        for (name, value) in env::vars_os() {
            if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                self.set(name, value);
            }
        }
        self
    }

    /// Any program, set to run in this world in a process group of its own.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        process::let_children_hear_signals();
        let mut command = Command::new(program);
        command.env_clear().envs(&*lock(&self.0.variables));
        command.current_dir(self.work()).process_group(0);
        self.0.network.iter().for_each(|network| network.hold(&mut command));
        command
    }

    /// Does something on this world's network, such as a request to a cluster's node.
    pub fn on_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.0.network {
            Some(network) => network.run(work),
            None => work(),
        }
    }

    /// `colab-mcp` with these arguments, not yet started.
    pub fn colab_mcp(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&binaries().supervisor);
        command.args(arguments);
        command
    }

    /// Runs `colab-mcp` to its end, with no input.
    pub fn cli(&self, arguments: &[&str]) -> Finished {
        self.start_cli(arguments).finish()
    }

    /// Starts `colab-mcp`, to be watched, typed at or signalled.
    pub fn start_cli(&self, arguments: &[&str]) -> Program {
        Program::start(self, self.colab_mcp(arguments))
    }

    /// A new `colab-mcp serve`, after the `initialize` handshake.
    pub fn client(&self) -> Client {
        self.client_in(Era::Initialize)
    }

    /// A new `colab-mcp serve`, after this era's opening.
    pub fn client_in(&self, era: Era) -> Client {
        let client = Client::spawn(self, self.colab_mcp(&["serve"]), era);
        client.open();
        client
    }

    /// All that was started in this world and still runs, detached or not.
    /// What runs on a stand-in's runtimes is not included.
    pub fn processes(&self) -> Vec<Process> {
        process::owned_by(self.root())
    }

    /// Kills all that was started in this world, as a reboot would. Runtimes go on.
    pub fn kill_everything(&self) {
        process::end_all(self.root());
    }

    /// Runs one statement on the store, and returns the first row that it gives.
    pub fn sql(&self, statement: &str) -> String {
        let script = "import sqlite3, sys\n\
            with sqlite3.connect(sys.argv[1], 60) as db: print(*db.execute(sys.argv[2]).fetchone() or [])";
        let mut command = self.command(python("current"));
        command.args(["-c", script]).arg(self.state_dir().join("store.sqlite3")).arg(statement);
        Program::start(self, command).finish().success().stdout.trim().to_owned()
    }

    /// The first line of each request that reached the tripwire, which is also
    /// Colab's address in a world with no stand-in.
    pub fn tripped(&self) -> Vec<String> {
        self.0.tripwire.requests()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        process::end_all(&self.root);
        let _ = fs::remove_dir_all(&self.root);
        if !thread::panicking() {
            let mut escapes = self.tripwire.requests();
            escapes.retain(|line| line.starts_with("CONNECT ") || line.contains(" http://"));
            assert!(escapes.is_empty(), "requests tried to leave loopback: {escapes:?}");
        }
    }
}
