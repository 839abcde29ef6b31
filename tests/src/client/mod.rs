//! An MCP client on a server's standard input and output.

mod call;
mod inbox;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

pub use call::Call;
use inbox::Inbox;
use serde_json::{Value, json};

use crate::process::{self, SIGKILL};
use crate::program::{Capture, spawn_piped, tail};
use crate::wait::poll;
use crate::{DEADLINE, Reply, ToolError, World, eventually, eventually_some, lock, standin};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    /// 2025-11-25: opens with `initialize`.
    Initialize,
    /// 2026-07-28: probes with `server/discover`; each request carries its version.
    Discover,
}

impl Era {
    pub const BOTH: [Self; 2] = [Self::Initialize, Self::Discover];

    pub fn version(self) -> &'static str {
        match self {
            Self::Initialize => "2025-11-25",
            Self::Discover => "2026-07-28",
        }
    }
}

/// Threads may share one client. Dropping it closes the server's input, and
/// fails the test if the server ever wrote a stray or second answer, anything
/// but JSON-RPC, or one of a stand-in's tokens (in a reply or in its log).
pub struct Client {
    era: Era,
    pid: u32,
    child: Mutex<Child>,
    stdin: Mutex<Option<ChildStdin>>,
    mail: Arc<(Mutex<Inbox>, Condvar)>,
    log: Capture,
    next_id: AtomicU64,
    world: World,
}

impl Client {
    /// Starts a command made by [`World::command`], and sends nothing yet.
    pub fn spawn(world: &World, mut command: Command, era: Era) -> Self {
        let mut child = spawn_piped(&mut command);
        let mail = Arc::<(Mutex<Inbox>, Condvar)>::default();
        let (stdout, delivery) = (child.stdout.take().unwrap(), mail.clone());
        thread::spawn(move || {
            let (inbox, arrived) = &*delivery;
            for line in BufReader::new(stdout).split(b'\n').map_while(Result::ok) {
                lock(inbox).receive(&line);
                arrived.notify_all();
            }
            lock(inbox).closed = true;
            arrived.notify_all();
        });
        Self {
            era,
            pid: child.id(),
            stdin: Mutex::new(child.stdin.take()),
            log: Capture::start(child.stderr.take().unwrap()),
            child: Mutex::new(child),
            mail,
            next_id: AtomicU64::new(1),
            world: world.clone(),
        }
    }

    /// Performs the era's opening, and returns the server's result.
    #[track_caller]
    pub fn open(&self) -> Value {
        if self.era == Era::Discover {
            return self.request("server/discover", json!({})).result().clone();
        }
        let hello = json!({
            "protocolVersion": self.era.version(),
            "capabilities": {},
            "clientInfo": client_info(),
        });
        let result = self.request("initialize", hello).result().clone();
        self.notify("notifications/initialized", json!({}));
        result
    }

    #[track_caller]
    pub fn tools(&self) -> Vec<Value> {
        self.request("tools/list", json!({})).result()["tools"].as_array().unwrap().clone()
    }

    /// Calls a tool that must succeed, and returns its JSON.
    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        self.reply(tool, arguments).json()
    }

    /// Calls a tool that must fail with a tool error.
    #[track_caller]
    pub fn fail(&self, tool: &str, arguments: Value) -> ToolError {
        self.reply(tool, arguments).error()
    }

    /// Calls a tool, and returns the answer whatever it is.
    #[track_caller]
    pub fn reply(&self, tool: &str, arguments: Value) -> Reply {
        self.start(tool, arguments).wait()
    }

    /// Calls a tool without waiting, and asks for progress.
    #[track_caller]
    pub fn start(&self, tool: &str, arguments: Value) -> Call<'_> {
        let id = self.new_id();
        let params = json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": id}});
        Call { what: tool.to_owned(), ..self.send_with_id(id, "tools/call", params) }
    }

    #[track_caller]
    pub fn request(&self, method: &str, params: Value) -> Reply {
        self.send(method, params).wait()
    }

    /// Sends any request without waiting.
    #[track_caller]
    pub fn send(&self, method: &str, params: Value) -> Call<'_> {
        self.send_with_id(self.new_id(), method, params)
    }

    #[track_caller]
    pub fn send_with_id(&self, id: Value, method: &str, mut params: Value) -> Call<'_> {
        if self.era == Era::Discover {
            let meta = &mut params["_meta"];
            meta["io.modelcontextprotocol/protocolVersion"] = self.era.version().into();
            let capabilities = &mut meta["io.modelcontextprotocol/clientCapabilities"];
            if capabilities.is_null() {
                *capabilities = json!({});
            }
            meta["io.modelcontextprotocol/clientInfo"] = client_info();
        }
        let call = Call { what: method.to_owned(), ..self.expect_answer(id.clone()) };
        let message = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        self.send_raw(format!("{message}\n"));
        call
    }

    #[track_caller]
    pub fn notify(&self, method: &str, params: Value) {
        let message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        self.send_raw(format!("{message}\n"));
    }

    /// Writes exactly these bytes; add the newline yourself.
    #[track_caller]
    pub fn send_raw(&self, bytes: impl AsRef<[u8]>) {
        let mut stdin = lock(&self.stdin);
        let written = stdin.as_mut().expect("input was closed").write_all(bytes.as_ref());
        written.expect("the server closed its input");
    }

    /// Allows one answer with this id. Call it before [`Self::send_raw`].
    pub fn expect_answer(&self, id: Value) -> Call<'_> {
        self.inbox().expect(&id);
        Call { client: self, what: format!("request {id}"), id }
    }

    /// Waits for the next error that has no id, and returns its `error`.
    #[track_caller]
    pub fn unaddressed_error(&self) -> Value {
        self.wait_for("an error without an id", |inbox| inbox.unaddressed.pop_front())["error"]
            .take()
    }

    /// The whole notifications with this method, so far.
    pub fn notifications(&self, method: &str) -> Vec<Value> {
        let inbox = self.inbox();
        inbox.notifications.iter().filter(|message| message["method"] == method).cloned().collect()
    }

    /// Waits until there has been a notification with this method; returns the latest.
    #[track_caller]
    pub fn wait_for_notification(&self, method: &str) -> Value {
        self.wait_for(method, |inbox| {
            inbox.notifications.iter().rfind(|message| message["method"] == method).cloned()
        })
    }

    /// All that the server has written to standard output.
    pub fn transcript(&self) -> String {
        self.inbox().transcript.clone()
    }

    /// All that the server has written to standard error.
    pub fn log(&self) -> String {
        self.log.text()
    }

    /// The supervisor's pid.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The serving worker's pid, as `colab_connector` reports it.
    #[track_caller]
    pub fn worker_pid(&self) -> u32 {
        let pid = eventually_some("a worker runs", || {
            self.call("colab_connector", json!({"action": "status"}))["worker_pid"].as_u64()
        });
        pid.try_into().unwrap()
    }

    /// `kill -9` of the worker alone. Returns its pid once it is dead.
    #[track_caller]
    pub fn kill_worker(&self) -> u32 {
        let pid = self.worker_pid();
        process::signal(pid, SIGKILL);
        eventually("the killed worker is gone", || !process::is_alive(pid));
        pid
    }

    /// `kill -9` of the supervisor and its children at once, so that neither
    /// sees the other go. What they detached lives on.
    #[track_caller]
    pub fn kill(&self) {
        let children = self.world.processes().into_iter().filter(|child| child.parent == self.pid);
        let pids: Vec<u32> = children.map(|child| child.pid).chain([self.pid]).collect();
        for signal in [process::SIGSTOP, SIGKILL] {
            pids.iter().for_each(|&pid| process::signal(pid, signal));
        }
        self.wait_for_exit();
        eventually("the killed server is gone", || !pids.iter().copied().any(process::is_alive));
    }

    pub fn close_stdin(&self) {
        lock(&self.stdin).take();
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        eventually_some("the server exits", || lock(&self.child).try_wait().unwrap())
    }

    /// Closes the server's input and waits for a clean exit.
    #[track_caller]
    pub fn close(&self) {
        self.close_stdin();
        let status = self.wait_for_exit();
        assert!(status.success(), "at the end of its input the server ended with {status}");
    }

    fn new_id(&self) -> Value {
        self.next_id.fetch_add(1, Ordering::Relaxed).into()
    }

    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        lock(&self.mail.0)
    }

    #[track_caller]
    fn wait_for<T>(&self, what: &str, mut find: impl FnMut(&mut Inbox) -> Option<T>) -> T {
        let start = Instant::now();
        let mut inbox = self.inbox();
        loop {
            assert!(inbox.violations.is_empty(), "the server wrote {:#?}", inbox.violations);
            if let Some(found) = find(&mut inbox) {
                return found;
            }
            assert!(!inbox.closed, "the server closed its output before {what}");
            let left = DEADLINE.saturating_sub(start.elapsed());
            assert!(!left.is_zero(), "timed out waiting for {what}");
            inbox = self.mail.1.wait_timeout(inbox, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.close_stdin();
        // Let the server have its last word, so that the checks cover it.
        let patience = Duration::from_secs(if thread::panicking() { 1 } else { 10 });
        poll(patience, || (self.inbox().closed && self.log.ended()).then_some(()));
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();

        let (inbox, log) = (self.inbox(), self.log());
        if thread::panicking() {
            eprintln!("--- last replies of server {} ---\n{}", self.pid, tail(&inbox.transcript));
            eprintln!("--- its log ---\n{}", tail(&log));
            return;
        }
        assert!(inbox.violations.is_empty(), "the server wrote {:#?}", inbox.violations);
        assert!(inbox.unaddressed.is_empty(), "unclaimed errors: {:?}", inbox.unaddressed);
        standin::assert_no_token("a reply", &inbox.transcript);
        standin::assert_no_token("the log", &log);
    }
}

fn client_info() -> Value {
    json!({"name": "colab-mcp-tests", "version": env!("CARGO_PKG_VERSION")})
}
