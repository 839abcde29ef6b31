use std::os::unix::fs::PermissionsExt;

use colab_mcp_tests::*;

use super::{assert_mentions, kernel, kill_kernel};

const VARIABLES: &str = "
import numpy as np, weakref
class Meta(type):
    def __getattribute__(cls, name): open('touched', 'w'); return super().__getattribute__(name)
class Touchy(list):
    def __repr__(self): open('touched', 'w')
    __len__ = __sizeof__ = __repr__
    def __getattribute__(self, name): open('touched', 'w'); return super().__getattribute__(name)
touchy, array, word = Touchy([1, 2]), np.ones((5000, 2000)), 'abc'
_watched = weakref.ref(array)
open('kept.log', 'w').write('x')
array";

fn variables_are_listed_and_freed(world: World) {
    let session = Session::start(world);
    session.execute(VARIABLES);
    session.execute("def fail(held): 1 / 0\nfail(array)");
    std::fs::remove_file(session.path("touched")).ok();
    let listed = kernel(&session, "variables");
    assert_eq!(listed["count"], 8, "{listed}");
    let rows = listed["variables"].as_array().unwrap();
    let array =
        json!({"name": "array", "type": "ndarray", "size": [5000, 2000], "bytes": 80_000_000});
    assert_eq!(rows[0], array);
    assert_has(&rows[1], json!({"name": "word", "type": "str", "size": 3}));
    assert_eq!(rows[2], json!({"name": "touchy", "type": "Touchy", "size": 2}));
    assert!(!session.path("touched").exists());

    let freed = kernel(&session, "free_memory");
    assert_eq!(freed["variables_cleared"], 8);
    assert!(freed["memory_freed_mb"].as_f64() > Some(70.0), "{freed}");
    assert_eq!(kernel(&session, "variables")["variables"], json!([]));
    let runs = session.client.call("colab_run_status", json!({}));
    assert_eq!(runs["runs"].as_array().unwrap().len(), 2);
    assert_eq!(session.value("_watched(), len(In)"), "(None, 4)");
    assert_eq!(session.read("kept.log"), "x");

    session.execute("globals().update({f'name{n}': n for n in range(5000)})");
    let many = kernel(&session, "variables");
    let shown = many["variables"].as_array().unwrap().len();
    assert_has(&many, json!({"count": 5000, "left_out": 5000 - shown}));
    assert!(shown > 50 && many.to_string().len() < 10_000);
}

#[test]
fn variables_are_listed_and_freed_on_colab() {
    variables_are_listed_and_freed(World::colab());
}

#[test]
fn variables_are_listed_and_freed_on_current_jupyter() {
    variables_are_listed_and_freed(World::local());
}

#[test]
fn a_busy_kernel_says_with_what_and_can_be_interrupted_restarted_and_shut_down() {
    let session = Session::start(World::colab());
    let client = &session.client;
    let queue = |arguments: Value| {
        let mut arguments = arguments;
        arguments["timeout"] = json!(0.1);
        client.call("colab_execute", arguments)
    };
    session.execute("import subprocess; helper = subprocess.Popen(['sleep', '600'])");
    assert_eq!(kernel(&session, "interrupt")["interrupted"], false);
    assert_eq!(session.value("helper.poll() is None"), "True");
    client.call("colab_execute", json!({"code": "apart = 1", "kernel": "scratch", "timeout": 100}));

    let first = session.begin(&format!("\n# Train{AT_GATE}"));
    session.wait_at_gate();
    let second = queue(json!({"code": AT_GATE, "label": "evaluate"}));
    assert_has(&second, json!({"active_run_id": first, "active_run_label": "# Train"}));
    let (second, third) = (text(&second["run_id"]), session.begin("open('ran', 'w')"));
    for action in ["variables", "free_memory"] {
        let error = client.fail("colab_kernel", json!({"action": action}));
        assert!(error.code == "kernel_busy" && error.message.contains(&first), "{error:?}");
    }
    let kernels = kernel(&session, "list")["kernels"].take();
    let busy =
        json!({"kernel": "default", "status": "busy", "active_run_id": first, "queued_runs": 2});
    assert_has(&kernels[0], busy);
    assert_has(&kernels[1], json!({"kernel": "scratch", "status": "idle"}));

    assert_has(&kernel(&session, "interrupt"), json!({"interrupted": true, "run_id": first}));
    assert_eq!(session.finished(&first)["status"], "cancelled");
    eventually("the second has its turn", || session.read("arrived") == "xx");
    let waiting = client.call("colab_run_status", json!({"run_id": third}));
    assert_has(&waiting, json!({"active_run_id": second, "active_run_label": "evaluate"}));

    let restarted = kernel(&session, "restart");
    assert_has(&restarted, json!({"status": "restarted", "cancelled_runs": [second, third]}));
    for run in [second, third] {
        let expected = json!({"status": "cancelled", "cause": "kernel_restarted"});
        assert_has(&session.finished(&run), expected);
    }
    assert_eq!(session.value("'helper' in dir()"), "False");
    assert!(!session.path("ran").exists());

    kill_kernel(&session);
    assert_has(&kernel(&session, "variables"), json!({"status": "dead", "count": 0}));
    kernel(&session, "restart");
    session.execute("import atexit; atexit.register(open, 'flushed', 'w')");
    let pid = kernel(&session, "list")["kernels"][0]["pid"].as_u64().unwrap();
    for _ in 0..2 {
        assert_eq!(kernel(&session, "shutdown")["status"], "shut_down");
    }
    assert!(!process::is_alive(pid as u32) && session.path("flushed").exists());
    let left = kernel(&session, "list");
    assert_eq!((&left["count"], &left["kernels"][0]["kernel"]), (&json!(1), &json!("scratch")));
    let apart = client.call("colab_kernel", json!({"action": "variables", "kernel": "scratch"}));
    assert_eq!(apart["variables"][0]["name"], "apart");
    assert_eq!(session.value("'atexit' in dir()"), "False");
    let unknown = json!({"action": "restart", "kernel": "nobody"});
    assert_eq!(client.fail("colab_kernel", unknown).code, "kernel_not_found");
}

#[test]
fn a_kernel_that_is_busy_with_no_run_names_the_remedy_and_frees_nothing_later() {
    let session = Session::start(World::local());
    let block = "
import asyncio, os, time
def block():
    open('arrived', 'a').write('x')
    while not os.path.exists('gate'): time.sleep(0.01)
timer = asyncio.get_running_loop().call_later(1, block)";
    session.execute(block);
    session.wait_at_gate();
    let error = session.client.fail("colab_kernel", json!({"action": "free_memory"}));
    assert!(error.code == "kernel_busy" && error.message.contains("restart"), "{error:?}");
    let run = session.begin("'timer' in dir()");
    eventually("the run says why it waits", || {
        let status = session.client.call("colab_run_status", json!({"run_id": run}));
        status["message"].as_str().is_some_and(|message| message.contains("colab_kernel"))
    });
    session.open_gate();
    let ended = session.finished(&run);
    assert_eq!(
        (&ended["outputs"][0]["data"]["text/plain"], ended.get("message")),
        (&json!("True"), None)
    );

    // Nor does it free anything once a run has come after it.
    for file in ["arrived", "gate"] {
        std::fs::remove_file(session.path(file)).unwrap();
    }
    session.execute(block);
    session.wait_at_gate();
    let freeing = session.client.start("colab_kernel", json!({"action": "free_memory"}));
    kernel(&session, "list");
    let run = session.begin("while not os.path.exists('last'): time.sleep(0.01)\ntimer");
    session.open_gate();
    assert_eq!(freeing.wait().error().code, "kernel_busy");
    std::fs::write(session.path("last"), "").unwrap();
    assert_eq!(session.finished(&run)["status"], "succeeded");
}

/// The runtime sees a `/proc/meminfo` of the test's, in a mount namespace of its own.
#[test]
fn results_warn_while_memory_is_low() {
    let can_mount = std::process::Command::new("unshare").args(["-rm", "true"]).status();
    if !can_mount.is_ok_and(|status| status.success()) {
        return skip("user namespaces are not available");
    }
    let world = World::local();
    let (meminfo, wrapper) = (world.root().join("meminfo"), world.root().join("python"));
    let set_free = |sixteenths: u64| {
        let rows = [
            ("MemTotal", 1 << 20),
            ("MemFree", sixteenths << 16),
            ("MemAvailable", sixteenths << 16),
        ];
        let idle = ["Buffers", "Cached", "Shmem", "Active", "Inactive"].map(|name| (name, 0));
        let rows = rows.into_iter().chain(idle).map(|(name, kb)| format!("{name}: {kb:12} kB\n"));
        // In place, since the mount holds this very file and the agent may be reading it.
        let mut file = std::fs::File::options()
            .create(true)
            .truncate(false)
            .write(true)
            .open(&meminfo)
            .unwrap();
        std::io::Write::write_all(&mut file, rows.collect::<String>().as_bytes()).unwrap();
    };
    set_free(16);
    let script = "#!/bin/sh\nexec unshare -rm sh -c \
        'mount --bind \"$MEMINFO\" /proc/meminfo && exec \"$REAL\" \"$@\"' sh \"$@\"\n";
    std::fs::write(&wrapper, script).unwrap();
    std::fs::set_permissions(&wrapper, std::fs::Permissions::from_mode(0o755)).unwrap();
    world.set("MEMINFO", &meminfo).set("REAL", python("current")).set("COLAB_MCP_PYTHON", wrapper);
    let session = Session::start(world);
    assert_eq!(session.execute("1").get("warning"), None);
    set_free(2);
    assert_mentions(&session.execute("1")["warning"], "Memory is low: 0.1 of 1.0 GiB free");
    assert_mentions(&kernel(&session, "list")["warning"], "free_memory");
    let inspected = session.client.call("colab_inspect", json!({}));
    assert_mentions(&inspected["warnings"], "Memory is low");
    assert_eq!(inspected["memory"]["used_percent"], 87.5);
}

#[test]
fn a_queued_run_names_the_run_that_holds_the_kernel_now() {
    let session = Session::start(World::local());
    let gate = |name: &str| AT_GATE.replace("gate", name).replace("arrived", &format!("at-{name}"));
    let holders = ["a", "b", "c"].map(|name| (name, session.begin(&gate(name))));
    let queue: Vec<String> = (0..10).map(|_| session.begin("1")).collect();
    for (name, holder) in &holders {
        eventually("it has its turn", || session.path(&format!("at-{name}")).exists());
        for run in [&queue[9], &queue[0]] {
            let status = session.client.call("colab_run_status", json!({"run_id": run}));
            assert_has(&status, json!({"status": "queued", "active_run_id": holder}));
        }
        std::fs::write(session.path(name), "").unwrap();
    }
    assert_eq!(session.finished(&queue[9]).get("active_run_id"), None);
}
