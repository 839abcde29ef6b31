//! Moving files: sync, download, export, and what `colab-mcp run` brings home.

mod browse;
mod cli;
mod cuts;
mod expiry;
mod exports;
mod guards;
mod history;
mod links;
mod private;
mod runs;
mod sync;
mod unsaved;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use colab_mcp_tests::folders::files_under;
use colab_mcp_tests::{Client, ToolError, Value, World, eventually, eventually_some, json};

const SYNC: &str = "colab_workspace_sync";
const MIB: usize = 1 << 20;

/// One session on a stand-in, and a project folder on each side of it.
struct Pair {
    world: World,
    client: Client,
    local: PathBuf,
    remote: PathBuf,
}

impl Pair {
    fn new() -> Self {
        Self::in_world(World::colab(), json!({}))
    }

    /// For `round_trips`. Keep-alive would send a message of its own during some transfers.
    fn without_executions() -> Self {
        let world = World::colab();
        world.set("COLAB_MCP_KEEPALIVE", "ping");
        Self::in_world(world, json!({}))
    }

    fn in_world(world: World, start: Value) -> Self {
        world.set("COLAB_MCP_WAIT_SECONDS", "110");
        let client = world.client();
        client.call("colab_start", with(json!({"session": "s"}), start));
        let (local, remote) =
            (world.work().join("p"), world.standin().vm().content.join("workspace"));
        fs::create_dir_all(&local).unwrap();
        Self { world, client, local, remote }
    }

    /// What a call returns, and how many messages it sends. It must not be the first transfer.
    fn round_trips(&self, call: impl FnOnce() -> Value) -> (Value, usize) {
        let messages = || self.world.standin().vm().messages;
        eventually("the bulk socket is open", || messages()["kernel_info_request"] > 1);
        let before: usize = messages().values().sum();
        (call(), messages().values().sum::<usize>() - before)
    }

    /// The real place of `/content`.
    fn root(&self) -> &Path {
        self.remote.parent().unwrap()
    }

    /// Runs a shell script in `/content`, as a caller's work would.
    #[track_caller]
    fn work(&self, script: &str) {
        let done = self.client.call("colab_run_command", json!({"argv": ["sh", "-ec", script]}));
        assert_eq!(done["exit_code"], 0, "{done}");
    }

    #[track_caller]
    fn session(&self) -> Value {
        self.client.call("colab_run_status", json!({}))["sessions"][0].take()
    }

    /// The overview's record of the session, once a limit has ended it.
    #[track_caller]
    fn released(&self) -> Value {
        eventually("the runtime is released", || self.world.standin().assignments().is_empty());
        eventually_some("the release is on record", || {
            self.client.call("colab_run_status", json!({})).get("released").map(|it| it[0].clone())
        })
    }

    /// The source and the destination of a direction.
    fn ends(&self, direction: &str) -> (&Path, &Path) {
        match direction {
            "push" => (&self.local, &self.remote),
            _ => (&self.remote, &self.local),
        }
    }

    #[track_caller]
    fn sync(&self, direction: &str, more: Value) -> Value {
        self.client.call(SYNC, arguments(direction, more))
    }

    #[track_caller]
    fn refuse(&self, direction: &str, more: Value) -> ToolError {
        self.client.fail(SYNC, arguments(direction, more))
    }

    #[track_caller]
    fn assert_equal(&self) {
        let (local, remote) = (tree(&self.local), tree(&self.remote));
        assert_eq!(Vec::from_iter(local.keys()), Vec::from_iter(remote.keys()));
        assert!(local == remote, "the two sides have the same names and different content");
    }
}

fn arguments(direction: &str, more: Value) -> Value {
    with(json!({"direction": direction, "local_folder": "p"}), more)
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn write(folder: &Path, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    let path = folder.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

#[track_caller]
fn text(folder: &Path, path: &str) -> String {
    fs::read_to_string(folder.join(path)).unwrap()
}

/// Every regular file under a folder, stages included.
fn tree(root: &Path) -> BTreeMap<String, Vec<u8>> {
    let read = |path: PathBuf| {
        let name = path.strip_prefix(root).unwrap().to_string_lossy().into();
        Some((name, fs::read(&path).ok()?))
    };
    files_under(root).into_iter().filter_map(read).collect()
}

fn names(root: &Path) -> Vec<String> {
    tree(root).into_keys().collect()
}

/// The folder that a stop's reply, or the record of a release, says that the files are in.
#[track_caller]
fn saved_folder(stopped: &Value) -> PathBuf {
    stopped["saved"]["local_folder"].as_str().unwrap_or_else(|| panic!("{stopped}")).into()
}

/// Bytes that do not compress.
fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1;
    let mut bytes = vec![0; size.next_multiple_of(8)];
    for word in bytes.as_chunks_mut().0 {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        *word = state.to_le_bytes();
    }
    bytes.truncate(size);
    bytes
}

#[track_caller]
fn number(value: &Value) -> usize {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number")) as usize
}

/// A list of paths with reasons, as sorted `path: reason` lines.
#[track_caller]
fn reasons(list: &Value) -> Vec<String> {
    let line = |it: &Value| {
        format!("{}: {}", it["path"].as_str().unwrap(), it["reason"].as_str().unwrap())
    };
    let mut lines: Vec<String> = list.as_array().into_iter().flatten().map(line).collect();
    lines.sort();
    lines
}
