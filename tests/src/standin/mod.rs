//! The handle on a Colab stand-in (`tests/standin`), which is steered over its
//! standard input, so that no fault or delay ever touches the steering.

mod faults;
mod records;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

pub use faults::{Fault, Injected, Route};
pub use records::{Execution, Refusal, Request, Side, Traffic, Vm};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::process::{self, OWNER, Process};
use crate::program::{Capture, spawn_piped, tail};
use crate::python::wheels;
use crate::{DEADLINE, checkout, http, lock, python, scratch};

/// The account that [`crate::World::colab`] and the stand-in's browser are signed in to.
pub const ACCOUNT: &str = "first@example.test";
/// Any other address is another account; this one is for convenience.
pub const OTHER_ACCOUNT: &str = "second@example.test";
/// Part of every token and client secret that a stand-in issues.
pub const TOKEN_MARK: &str = "STANDINSECRET";

/// Clones share one stand-in, which ends with its runtimes when the last is dropped.
#[derive(Clone)]
pub struct StandIn(Arc<Inner>);

struct Inner {
    folder: PathBuf,
    url: String,
    proxy_url: String,
    steering: Mutex<(Child, Receiver<String>)>,
    log: Capture,
}

/// Starting, and what there is to see.
impl StandIn {
    /// Plain HTTP on loopback, with no delay.
    pub fn start() -> Self {
        Self::launch("colab", &[])
    }

    /// Its runtimes have the packages of this Python environment, `colab` or `training`. Their uv
    /// finds that environment's wheels in place of a registry.
    pub fn start_with_image(image: &str) -> Self {
        let standin = Self::launch(image, &[]);
        let settings = format!("no-index = true\nfind-links = [{}]\n", json!(wheels(image)));
        fs::write(standin.uv_settings(), settings).unwrap();
        standin
    }

    /// HTTPS, under the authority in [`Self::ca_file`]. All URLs name `host`:
    /// `localhost`, or a name under `.test` that only [`Self::proxy_url`] can reach.
    pub fn start_tls(host: &str) -> Self {
        Self::launch("colab", &["--tls", host])
    }

    fn launch(image: &str, arguments: &[&str]) -> Self {
        let folder = scratch::folder("s");
        let mut command = Command::new(python(image));
        command.args(["-m", "standin"]).arg(&folder).args(arguments);
        command.current_dir(checkout().join("tests")).env_clear().env(OWNER, &folder);
        let mut child = spawn_piped(command.process_group(0));
        let log = Capture::start(child.stderr.take().unwrap());
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, answers) = channel();
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let Ok(hello) = answers.recv_timeout(DEADLINE) else {
            panic!("the stand-in did not start:\n{}", log.text())
        };
        let hello: Value = serde_json::from_str(&hello).unwrap();
        let text = |name: &str| hello[name].as_str().unwrap().to_owned();
        let steering = Mutex::new((child, answers));
        let (url, proxy_url) = (text("url"), text("proxy_url"));
        Self(Arc::new(Inner { folder, url, proxy_url, steering, log }))
    }

    /// The base of `/tun/m`, `/o/oauth2/auth`, `/token`, `/tokeninfo` and `/revoke`.
    pub fn url(&self) -> &str {
        &self.0.url
    }

    /// An HTTP CONNECT proxy that leads to this stand-in and nowhere else.
    pub fn proxy_url(&self) -> &str {
        &self.0.proxy_url
    }

    /// The value for `SSL_CERT_FILE` after [`Self::start_tls`].
    pub fn ca_file(&self) -> PathBuf {
        self.0.folder.join("ca.pem")
    }

    /// The runtimes' `uv.toml` after [`Self::start_with_image`].
    pub fn uv_settings(&self) -> PathBuf {
        self.0.folder.join("uv.toml")
    }

    /// Every runtime ever assigned, oldest first.
    pub fn vms(&self) -> Vec<Vm> {
        self.ask("vms", json!({}))
    }

    /// The runtimes that are assigned now, to any account.
    pub fn assignments(&self) -> Vec<Vm> {
        self.vms().into_iter().filter(|vm| vm.ended.is_none()).collect()
    }

    /// The one assigned runtime.
    #[track_caller]
    pub fn vm(&self) -> Vm {
        let mut assigned = self.assignments();
        assert_eq!(assigned.len(), 1, "expected exactly one runtime: {assigned:#?}");
        assigned.remove(0)
    }

    /// All that runs on a runtime, detached or not.
    pub fn processes(&self, vm: &Vm) -> Vec<Process> {
        process::owned_by(&vm.folder)
    }

    /// Every HTTP request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.ask("requests", json!({}))
    }

    pub fn requests_to(&self, route: Route) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.route == route).collect()
    }

    /// Every `execute_request` that passed a runtime's proxy.
    pub fn executions(&self) -> Vec<Execution> {
        self.ask("executions", json!({}))
    }

    /// How many access tokens have been issued for a refresh token.
    pub fn refreshes(&self) -> usize {
        self.ask("refreshes", json!({}))
    }

    /// Every token and client secret so far.
    pub fn secrets(&self) -> Vec<String> {
        self.ask("secrets", json!({}))
    }

    pub fn traffic(&self) -> Traffic {
        self.ask("traffic", json!({}))
    }

    #[track_caller]
    fn ask<T: DeserializeOwned>(&self, command: &str, arguments: Value) -> T {
        let (child, answers) = &mut *lock(&self.0.steering);
        let line = format!("{}\n", json!({"command": command, "arguments": arguments}));
        child.stdin.as_ref().unwrap().write_all(line.as_bytes()).expect("the stand-in died");
        let answer = answers.recv_timeout(DEADLINE).expect("the stand-in did not answer");
        let mut answer: Value = serde_json::from_str(&answer).unwrap();
        assert!(answer["error"].is_null(), "the stand-in refused {command}: {}", answer["error"]);
        serde_json::from_value(answer["result"].take()).unwrap()
    }

    fn configure(&self, settings: Value) {
        self.ask("configure", settings)
    }
}

/// Signing in.
impl StandIn {
    /// Google's authorized-user JSON for a new sign-in, with no access token yet.
    pub fn credentials(&self, account: &str) -> Value {
        self.ask("credentials", json!({"account": account}))
    }

    /// The JSON file of a user's own desktop client, which may only redirect to loopback.
    pub fn oauth_client(&self) -> Value {
        self.ask("oauth_client", json!({"kind": "desktop"}))
    }

    /// The like of the client in Google's CLI, which may also use the page that shows a code.
    pub fn cli_oauth_client(&self) -> Value {
        self.ask("oauth_client", json!({"kind": "cli"}))
    }

    /// Who consents on the authorization page. `None` refuses consent.
    pub fn set_browser_account(&self, account: Option<&str>) {
        self.configure(json!({"browser_account": account}));
    }

    /// Opens an authorization URL, and returns where the browser is sent next.
    #[track_caller]
    pub fn consent(&self, url: &str) -> String {
        let page = http::get(url);
        page.header("Location").unwrap_or_else(|| panic!("no redirect: {page:?}")).to_owned()
    }

    /// Opens an authorization URL and follows its redirect to loopback.
    #[track_caller]
    pub fn browse(&self, url: &str) -> http::Response {
        http::get(&self.consent(url))
    }

    /// Revokes all of the account's sign-ins so far.
    pub fn revoke(&self, account: &str) {
        self.ask("revoke", json!({"account": account}))
    }

    /// For tokens issued from now on. An hour by default.
    pub fn set_access_token_lifetime(&self, seconds: u64) {
        self.configure(json!({"access_token_seconds": seconds}));
    }

    /// Ends every access token now, ahead of its stated time.
    pub fn expire_access_tokens(&self) {
        self.ask("expire_access_tokens", json!({}))
    }
}

/// What Colab grants, and takes away.
impl StandIn {
    /// The accelerators that may be asked for; others get 400. All by default.
    pub fn set_entitled(&self, accelerators: &[&str]) {
        self.configure(json!({"entitled": accelerators}));
    }

    /// These accelerators get 503.
    pub fn set_out_of_stock(&self, accelerators: &[&str]) {
        self.configure(json!({"out_of_stock": accelerators}));
    }

    /// An account with this many runtimes gets 412.
    pub fn set_max_runtimes(&self, count: usize) {
        self.configure(json!({"max_runtimes": count}));
    }

    /// Refuses assignments with a 200 that has this `outcome`.
    pub fn set_refusal(&self, refusal: Option<Refusal>) {
        self.configure(json!({"refusal": refusal.map(|refusal| refusal as u8)}));
    }

    /// Delivers this accelerator (`NONE` for a CPU), whatever was asked for.
    pub fn set_delivered(&self, accelerator: Option<&str>) {
        self.configure(json!({"delivered": accelerator}));
    }

    pub fn set_balance(&self, units: f64) {
        self.configure(json!({"balance": units}));
    }

    /// For tokens issued from now on. An hour by default.
    pub fn set_proxy_token_lifetime(&self, seconds: u64) {
        self.configure(json!({"proxy_token_seconds": seconds}));
    }

    /// Ends every proxy token now; they then get `status`, 401 or 404. Open
    /// sockets stay open, as on Colab.
    pub fn expire_proxy_tokens(&self, status: u16) {
        self.ask("expire_proxy_tokens", json!({"status": status}))
    }

    /// Assigns a runtime as Colab's own page would.
    pub fn open_in_browser(&self, account: &str, accelerator: &str) -> Vm {
        self.ask("open_in_browser", json!({"account": account, "accelerator": accelerator}))
    }

    /// Takes the runtime away, killing and wiping all on it.
    pub fn reclaim(&self, endpoint: &str) {
        self.ask("reclaim", json!({"endpoint": endpoint}))
    }

    /// Reclaims any runtime whose proxy passes no `execute_request` for this
    /// long, counted from now at the earliest, unless such a cell is still executing.
    /// Pings, processes and cells that did not pass the proxy do not count.
    pub fn reclaim_when_idle(&self, limit: Option<Duration>) {
        self.ask("reclaim_when_idle", json!({"seconds": limit.map(|limit| limit.as_secs_f64())}))
    }

    /// Puts a blank machine behind the same endpoint, URL, tokens and folder.
    pub fn replace(&self, endpoint: &str) {
        self.ask("replace", json!({"endpoint": endpoint}))
    }

    /// Grants what a runtime's consent link asks for. Opening the link does the same.
    pub fn grant_consent(&self, endpoint: &str) {
        self.ask("grant_consent", json!({"endpoint": endpoint}))
    }

    /// Makes the proxies close a socket on a larger message, either way.
    pub fn limit_messages(&self, bytes: Option<usize>) {
        self.configure(json!({"largest_message": bytes}));
    }

    /// Makes the proxies swallow messages of types that Jupyter does not define.
    pub fn drop_custom_messages(&self, drop: bool) {
        self.configure(json!({"drop_custom_messages": drop}));
    }

    /// Makes the proxies close a socket on a message of a type that Jupyter does not define.
    pub fn hang_up_on_custom_messages(&self, hang_up: bool) {
        self.configure(json!({"hang_up_on_custom_messages": hang_up}));
    }
}

/// The link.
impl StandIn {
    /// Sets the round trip, and the bandwidth of each direction (`None` for no limit).
    pub fn set_link(&self, round_trip: Duration, megabits: Option<f64>) {
        self.ask("set_link", json!({"round_trip": round_trip.as_secs_f64(), "megabits": megabits}))
    }

    /// Resets every open connection, and returns how many there were.
    pub fn cut_sockets(&self) -> usize {
        self.ask("cut_sockets", json!({}))
    }

    /// Silences every open connection for good, without closing it, and returns
    /// how many there were. New ones work.
    pub fn stall_sockets(&self) -> usize {
        self.ask("stall_sockets", json!({}))
    }

    /// Refuses new connections until [`Self::accept_connections`]. Open ones stay.
    pub fn refuse_connections(&self, side: Side) {
        self.ask("refuse_connections", json!({"side": side}))
    }

    pub fn accept_connections(&self) {
        self.ask("accept_connections", json!({}))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let log = self.log.text();
        process::end_all(&self.folder);
        let _ = lock(&self.steering).0.wait();
        if thread::panicking() {
            eprintln!("--- the stand-in's log ---\n{}", tail(&log));
            print_server_logs(&self.folder);
        }
        let _ = fs::remove_dir_all(&self.folder);
    }
}

fn print_server_logs(folder: &Path) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.extension().is_some_and(|ending| ending == "log")) {
        let log = fs::read_to_string(&path).unwrap_or_default();
        eprintln!("--- Jupyter's log, {} ---\n{}", path.display(), tail(&log));
    }
}

#[track_caller]
pub(crate) fn assert_no_token(place: &str, text: &str) {
    if let Some(line) = text.lines().find(|line| line.contains(TOKEN_MARK)) {
        panic!("a token appears in {place}: {line}");
    }
}
