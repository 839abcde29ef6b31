//! Transfers by WebRTC, against real aiortc and coturn, on networks with no way out.

mod cuts;
mod direct;
mod install;
mod net;
mod paths;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use colab_mcp_tests::process::Process;
use colab_mcp_tests::{
    Client, ToolError, Value, Vm, World, binaries, checkout, json, python, skip,
};

use self::net::Net;
use crate::providers::servers;

const SYNC: &str = "colab_workspace_sync";
const SERVERS: &str = "COLAB_MCP_WEBRTC_ICE_SERVERS";
const MIB: usize = 1 << 20;

/// Holds `wheels`, and the `library` that they make.
static AIORTC: LazyLock<PathBuf> = LazyLock::new(|| {
    let setup = Command::new(checkout().join("scripts/setup-webrtc")).status();
    assert!(setup.unwrap().success(), "scripts/setup-webrtc failed");
    checkout().join("target/python/webrtc")
});

/// A session whose server is at home, and whose WebRTC process is beyond the router.
struct Pair<'a> {
    net: &'a Net,
    world: World,
    client: Client,
    vm: Vm,
}

/// Runs a test on the home network.
fn with_net(test: impl FnOnce(&Net) + Send) {
    let check = Command::new(checkout().join("scripts/setup-cluster")).arg("--check").status();
    if !check.unwrap().success() {
        return skip("coturn or its like is missing; run `scripts/setup-cluster`");
    }
    let net = match Net::new() {
        Ok(net) => net,
        Err(cause) => return skip(&format!("network namespaces need root: {cause}")),
    };
    // These may need the network that the test is about to leave.
    let _ = (binaries(), &*AIORTC, python("current"));
    net.home.network.run(|| test(&net));
}

/// The same, with a runtime that has no aiortc.
fn with_bare_pair(test: impl FnOnce(Pair) + Send) {
    with_net(|net| {
        let world = World::colab();
        world.set("COLAB_MCP_WAIT_SECONDS", "110").set(SERVERS, "[]");
        let client = world.client();
        client.call("colab_start", json!({"session": "s"}));
        let pair = Pair { net, vm: world.standin().vm(), world, client };
        let hook = format!("{}\nimport peer_hook\n", checkout().join("tests/peer").display());
        fs::write(pair.site().join("peer.pth"), hook).unwrap();
        pair.order(json!({}));
        test(pair);
    });
}

/// The same, with aiortc in the runtime's own environment.
fn with_pair(test: impl FnOnce(Pair) + Send) {
    with_bare_pair(|pair| {
        for entry in fs::read_dir(AIORTC.join("library")).unwrap().flatten() {
            std::os::unix::fs::symlink(entry.path(), pair.site().join(entry.file_name())).unwrap();
        }
        test(pair);
    });
}

impl Pair<'_> {
    /// The runtime's `site-packages`.
    fn site(&self) -> PathBuf {
        let mut versions = fs::read_dir(self.vm.folder.join("venv/lib")).unwrap().flatten();
        versions.next().unwrap().path().join("site-packages")
    }

    /// For `tests/peer/peer_hook.py`.
    fn order(&self, mut orders: Value) {
        orders["namespace"] = self.net.runtime.path().into();
        fs::write(self.vm.folder.join("home/peer.json"), orders.to_string()).unwrap();
    }

    /// Goes on with a new server that has this setting.
    fn set(&mut self, name: &str, value: impl ToString) {
        self.client.close();
        self.client = self.world.set(name, value.to_string()).client();
    }

    /// The source and the destination of a direction.
    fn ends(&self, direction: &str) -> (PathBuf, PathBuf) {
        let (local, remote) = (self.world.work().join("p"), self.vm.content.join("workspace"));
        if direction == "push" { (local, remote) } else { (remote, local) }
    }

    /// Writes a new file that does not compress at the source, and returns its content.
    fn create(&self, direction: &str, name: &str, size: usize) -> Vec<u8> {
        let (mut content, source) = (vec![0; size], self.ends(direction).0);
        std::io::Read::read_exact(&mut fs::File::open("/dev/urandom").unwrap(), &mut content)
            .unwrap();
        fs::create_dir_all(&source).unwrap();
        fs::write(source.join(name), &content).unwrap();
        content
    }

    /// What the destination has under this name.
    fn arrived(&self, direction: &str, name: &str) -> Option<Vec<u8>> {
        fs::read(self.ends(direction).1.join(name)).ok()
    }

    #[track_caller]
    fn sync(&self, direction: &str, more: Value) -> Value {
        self.client.call(SYNC, arguments(direction, more))
    }

    /// Moves a new file, checks that it came whole and by WebRTC, and returns the reply.
    #[track_caller]
    fn carry(&self, direction: &str, name: &str, size: usize) -> Value {
        let content = self.create(direction, name, size);
        let reply = self.sync(direction, json!({}));
        assert_eq!(reply["data_transport"], "webrtc", "{reply}");
        assert!(self.arrived(direction, name) == Some(content), "{name} differs");
        reply
    }

    /// Expects a push to fail at this stage, with nothing sent any other way.
    #[track_caller]
    fn fail_at(&self, stage: &str) -> ToolError {
        self.create("push", "refused", 1000);
        let error = self.client.fail(SYNC, arguments("push", json!({})));
        assert_stage(&error, stage);
        assert!(self.arrived("push", "refused").is_none() && self.peers().is_empty());
        error
    }

    /// The runtime's WebRTC processes.
    fn peers(&self) -> Vec<Process> {
        let mut all = self.world.standin().processes(&self.vm);
        all.retain(|process| process.command.ends_with(".webrtc"));
        all
    }
}

fn arguments(direction: &str, more: Value) -> Value {
    let mut all = json!({"direction": direction, "local_folder": "p", "transport": "webrtc"});
    all.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    all
}

#[track_caller]
fn assert_stage(error: &ToolError, stage: &str) {
    let found = (&*error.code, error.details["stage"].as_str());
    assert_eq!(found, ("webrtc_failed", Some(stage)), "{error:?}");
    assert!(error.message.contains(stage), "{error:?}");
}

/// The entries of a folder whose names start so.
fn named(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let fitting = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    fitting.map(|entry| entry.path()).collect()
}

#[track_caller]
fn number(value: &Value) -> usize {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number")) as usize
}
