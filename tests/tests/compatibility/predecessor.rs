//! Plays the Python colab-mcp: its runtimes, and its records here and on them.

use std::fs;
use std::path::PathBuf;

use colab_mcp_tests::{ACCOUNT, StandIn, Value, Vm, World, eventually_some, http, json, text};

use super::merged;
use crate::standin::account::Account;
use crate::standin::socket::Socket;

pub const FINGERPRINT: &str = "0123456789abcdef0123456789abcdef";
pub const LEASE: &str = "a-lease-from-before";

/// Signed in only as the Python program was: through Google's CLI.
pub fn world() -> World {
    let world = World::facing(&StandIn::start());
    let token = world.standin().credentials(ACCOUNT).to_string();
    world.write(world.home().join(".config/colab-cli/token.json"), token);
    world
}

pub fn leave(world: &World, file: &str, records: Value) -> PathBuf {
    world.write(world.state_dir().join(file), format!("{records:#}"))
}

/// A session whose runtime Colab has long since taken back.
pub fn stale_session(name: &str) -> Value {
    json!({
        "name": name, "token": "a-token-from-before", "url": "http://127.0.0.1:1",
        "endpoint": format!("m-s-{name}"), "variant": "DEFAULT", "accelerator": "NONE",
        "kernel_id": null, "session_id": null, "last_execution": null, "running": null,
        "keep_alive_pid": null, "runtime_fingerprint": FINGERPRINT, "runtime_replaced_at": null,
        "runtime_replaced_reason": null, "keepalive_status": "healthy",
        "last_keepalive_at": "2026-01-02T03:04:05.678901+00:00", "last_keepalive_error": null,
        "consecutive_keepalive_failures": 0, "operation_lease_token": null,
        "operation_lease_issued_at": null, "operation_lease_expires_at": null,
    })
}

pub fn rule(world: &World, index: usize, file: &str, exit_codes: Value) -> Value {
    json!({
        "rule_id": format!("export-{index}"), "remote_path": file,
        "local_path": world.work().join(file), "exit_codes": exit_codes, "overwrite": false,
        "chunk_size": 524_288, "max_total_bytes": 100_000_000, "max_files": 10_000,
        "compression": "auto", "compression_min_bytes": 1_048_576, "compression_min_savings": 0.1,
    })
}

pub struct Runtime {
    pub vm: Vm,
    /// As in `sessions.json`.
    pub session: Value,
    pub kernel: Socket,
}

impl Runtime {
    pub fn start(world: &World, name: &str) -> Self {
        let vm = world.standin().open_in_browser(ACCOUNT, "T4");
        let listed = Account::sign_in(world.standin(), ACCOUNT).assignments();
        let listed = listed.iter().find(|it| it["endpoint"] == vm.endpoint).unwrap();
        let token = text(&listed["runtimeProxyInfo"]["token"]);
        let (url, header) = (format!("{}/api/kernels", vm.url), "X-Colab-Runtime-Proxy-Token");
        let kernel = http::send("POST", &url, &[(header, &token)], Some("{}")).unwrap();
        let kernel = text(&kernel.json()["id"]);

        let folder = vm.content.join(".colab-mcp");
        let lease = json!({"token": LEASE, "expires_at": "2999-01-01T00:00:00+00:00"});
        let leases = json!({"runtime_fingerprint": FINGERPRINT, "leases": [lease]});
        world.write(folder.join("runtime-incarnation"), FINGERPRINT);
        world.write(folder.join("operation-lease.json"), merged(lease, leases).to_string());
        let live = json!({
            "token": token, "url": vm.url, "endpoint": vm.endpoint, "kernel_id": kernel,
            "variant": "GPU", "accelerator": "T4",
        });
        let kernel = Socket::open(&vm.url, &kernel, &token).unwrap();
        Self { session: merged(stale_session(name), live), vm, kernel }
    }

    /// Returns the record that a start left in `processes.json`.
    pub fn spawn(&mut self, id: &str, argv: Value, output_limit: u64) -> Value {
        let runner = self.file(id, "runner.py");
        fs::create_dir_all(runner.parent().unwrap()).unwrap();
        fs::write(&runner, include_str!("runner.py")).unwrap();
        let words = json!(["python", "-S", runner, json!([argv, output_limit]).to_string()]);
        // The kernel is the runner's parent and does not reap it, so a dead one keeps its pid.
        let code = format!(
            "import subprocess; kept = [*globals().get('kept', []), \
            subprocess.Popen({words}, start_new_session=True)]"
        );
        assert_eq!(self.kernel.execute(&code), "");
        merged(self.record(id, "metadata.json"), json!({"status": "running"}))
    }

    /// Waits for one of a process's records.
    pub fn record(&self, id: &str, name: &str) -> Value {
        let bytes = eventually_some(name, || fs::read(self.file(id, name)).ok());
        serde_json::from_slice(&bytes).unwrap()
    }

    pub fn file(&self, id: &str, name: &str) -> PathBuf {
        self.vm.content.join(".colab-mcp/processes").join(id).join(name)
    }
}
