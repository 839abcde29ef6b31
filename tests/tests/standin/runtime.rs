use std::fs;
use std::time::Duration;

use colab_mcp_tests::http::{self, Response};
use colab_mcp_tests::{
    ACCOUNT, AT_GATE, Fault, Program, StandIn, Vm, World, eventually, json, process,
};

use super::account::{Account, text};
use super::socket::Socket;

struct Runtime {
    standin: StandIn,
    account: Account,
    vm: Vm,
    token: String,
}

impl Runtime {
    fn start(accelerator: &str) -> Self {
        let standin = StandIn::start();
        let vm = standin.open_in_browser(ACCOUNT, accelerator);
        let account = Account::sign_in(&standin, ACCOUNT);
        let mut runtime = Self { standin, account, vm, token: String::new() };
        runtime.renew_token();
        runtime
    }

    fn renew_token(&mut self) {
        self.token = text(&self.account.assignments()[0]["runtimeProxyInfo"]["token"]).to_owned();
    }

    fn send(&self, method: &str, path: &str, body: Option<&str>) -> Response {
        let headers = [("X-Colab-Runtime-Proxy-Token", self.token.as_str())];
        http::send(method, &format!("{}{path}", self.vm.url), &headers, body).unwrap()
    }

    fn new_kernel(&self) -> String {
        text(&self.send("POST", "/api/kernels", Some("{}")).json()["id"]).to_owned()
    }

    fn socket(&self, kernel: &str) -> Socket {
        Socket::open(&self.vm.url, kernel, &self.token).unwrap()
    }
}

#[test]
fn the_proxy_checks_its_token_on_each_request_and_when_a_socket_opens() {
    let mut runtime = Runtime::start("NONE");
    let (url, kernel) = (runtime.vm.url.clone(), runtime.new_kernel());
    assert_eq!(http::get(&format!("{url}/api/kernels")).status, 401);
    let by_query = format!("{url}/api/kernels?colab-runtime-proxy-token={}", runtime.token);
    assert_eq!(http::get(&by_query).json()[0]["id"], kernel);
    assert_eq!(Socket::open(&url, &kernel, "wrong").err(), Some(401));
    let unknown = "00000000-0000-0000-0000-000000000000";
    assert_eq!(Socket::open(&url, unknown, &runtime.token).err(), Some(404));

    let mut socket = runtime.socket(&kernel);
    for status in [401, 404] {
        runtime.standin.expire_proxy_tokens(status);
        assert_eq!(runtime.send("GET", "/api/kernels", None).status, status);
        assert_eq!(Socket::open(&url, &kernel, &runtime.token).err(), Some(status));
    }
    assert_eq!(socket.execute("print(1 + 1)"), "2\n");

    runtime.renew_token();
    fs::write(runtime.vm.content.join("file"), "0123456789").unwrap();
    let file = format!("{url}/files{}/file", runtime.vm.content.display());
    let headers = [("X-Colab-Runtime-Proxy-Token", runtime.token.as_str())];
    assert_eq!(http::send("GET", &file, &headers, None).unwrap().body, "0123456789");

    assert_eq!(runtime.standin.vm().sockets, 1);
    drop(socket);
    eventually("the socket is counted as closed", || runtime.standin.vm().sockets == 0);
}

#[test]
fn a_machine_has_its_gpu_and_asks_the_browser_as_colab_does() {
    let runtime = Runtime::start("T4");
    let mut socket = runtime.socket(&runtime.new_kernel());
    let place = socket.execute("import os, sys; print(os.getcwd(), sys.prefix)");
    let folder = runtime.vm.folder.display();
    assert_eq!(place, format!("{folder}/content {folder}/venv\n"));
    let query = "!nvidia-smi --query-gpu=name,memory.total --format=csv,noheader,nounits";
    assert_eq!(socket.execute(query).trim(), "Tesla T4, 15360");
    assert!(socket.execute("!nvidia-smi").contains("CUDA Version: "));

    socket.execute("from google.colab import auth, output, userdata");
    let secret = json!({"exists": true, "access": true, "payload": "value"});
    for (code, kind, (field, value), printed) in [
        ("print(userdata.get('KEY'))", "GetSecret", ("data", secret), "value\n"),
        ("print(output.eval_js('1'))", "cell_javascript_eval", ("data", json!(1)), "1\n"),
        ("auth.authenticate_user()", "request_auth", ("error", json!("no")), "MessageError"),
    ] {
        let cell = socket.start(code);
        let request = &socket.next_of("colab_request").unwrap()["metadata"];
        assert_eq!(request["colab_request_type"], kind);
        let reply =
            json!({"type": "colab_reply", "colab_msg_id": request["colab_msg_id"], field: value});
        socket.send("stdin", "input_reply", json!({"value": reply}));
        assert_eq!(socket.finish(&cell), printed);
    }
}

#[test]
fn messages_can_be_dropped_and_their_answers_lost() {
    let runtime = Runtime::start("NONE");
    let (standin, kernel) = (&runtime.standin, runtime.new_kernel());
    let mut socket = runtime.socket(&kernel);
    socket.execute(
        "seen = []; get_ipython().kernel.shell_handlers['mine'] = lambda *a: seen.append(1)",
    );
    for (drop, seen) in [(true, "[]\n"), (false, "[1]\n")] {
        standin.drop_custom_messages(drop);
        socket.send("shell", "mine", json!({}));
        assert_eq!(socket.execute("print(seen)"), seen);
    }
    assert_eq!(standin.vm().messages["mine"], 2);

    for (fault, seen) in [(Fault::Disconnect, "[1]\n"), (Fault::LoseAnswer, "[1, 2]\n")] {
        standin.inject_on_message("append(2)", fault);
        socket.start("seen.append(2)");
        assert_eq!(socket.next_of("execute_input"), None);
        socket = runtime.socket(&kernel);
        assert_eq!(socket.execute("print(seen)"), seen);
    }
}

const DETACH: &str = "import subprocess\n\
    print(subprocess.getoutput('sleep 600 >/dev/null 2>&1 & echo $!'), end='')";

#[test]
fn a_replaced_machine_is_blank_behind_the_same_address() {
    let runtime = Runtime::start("NONE");
    let mut socket = runtime.socket(&runtime.new_kernel());
    let orphan = socket.execute(DETACH).parse().unwrap();
    assert!(process::is_alive(orphan));
    fs::write(runtime.vm.content.join("file"), "").unwrap();

    runtime.standin.replace(&runtime.vm.endpoint);
    assert_eq!(socket.next_of("never"), None);
    assert!(!process::is_alive(orphan));
    assert!(!runtime.vm.content.join("file").exists());
    assert_eq!(runtime.send("GET", "/api/kernels", None).json(), json!([]));
}

#[test]
fn pings_alone_do_not_keep_a_runtime() {
    let runtime = Runtime::start("NONE");
    let ping = format!("{}/keep-alive/", runtime.vm.endpoint);
    let ping =
        || runtime.account.send("GET", &ping, &[("X-Colab-Tunnel", "Google")]).unwrap().status;
    assert_eq!(ping(), 200);
    runtime.standin.reclaim_when_idle(Some(Duration::from_secs(1)));
    eventually("the runtime is reclaimed", || ping() == 404);
    assert_eq!(runtime.standin.vms()[0].ended.as_deref(), Some("reclaimed"));
    assert_eq!(runtime.send("GET", "/api/kernels", None).status, 404);
    eventually("its machine is wiped", || !runtime.vm.folder.exists());
}

#[test]
fn an_executing_cell_keeps_a_runtime_and_a_process_beside_idle_kernels_does_not() {
    let runtime = Runtime::start("NONE");
    let mut socket = runtime.socket(&runtime.new_kernel());
    let orphan = socket.execute(DETACH).parse().unwrap();
    let cell = socket.start(&format!("{AT_GATE}print('still here', flush=True)"));
    socket.next_of("execute_input").unwrap();
    runtime.standin.reclaim_when_idle(Some(Duration::from_secs(1)));
    std::thread::sleep(Duration::from_secs(3));
    assert!(process::is_alive(orphan), "the runtime was reclaimed under a cell");
    fs::write(runtime.vm.content.join("gate"), "").unwrap();
    let printed = socket.next_of("stream").expect("the runtime was reclaimed under a cell");
    assert_eq!(printed["parent_header"]["msg_id"], cell);
    eventually("the runtime is reclaimed", || runtime.standin.assignments().is_empty());
    eventually("the process has gone with it", || !process::is_alive(orphan));
}

#[test]
fn a_runtime_can_release_itself() {
    let runtime = Runtime::start("NONE");
    let mut socket = runtime.socket(&runtime.new_kernel());
    let address = socket.execute("import os; print(os.environ['TBE_RUNTIME_ADDR'], end='')");
    assert_eq!(http::get(&format!("http://{address}/unassign")).status, 405);
    socket.start("from google.colab import runtime; runtime.unassign()");
    eventually("its machine is wiped", || !runtime.vm.folder.exists());
    assert_eq!(runtime.standin.vms()[0].ended.as_deref(), Some("released_itself"));
}

#[test]
fn a_dropped_world_leaves_nothing_and_touches_no_other() {
    let detach = |world: &World| -> u32 {
        let mut shell = world.command("sh");
        shell.args(["-c", "sleep 600 >/dev/null 2>&1 & echo $!"]);
        Program::start(world, shell).finish().stdout.trim().parse().unwrap()
    };
    let (dropped, kept) = (World::signed_out(), World::signed_out());
    let (first, second, root) = (detach(&dropped), detach(&kept), dropped.root().to_owned());
    drop(dropped);
    assert_eq!((process::is_alive(first), process::is_alive(second)), (false, true));
    assert!(!root.exists());
}
