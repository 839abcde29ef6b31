//! The `local` provider: its environment, its servers and their end.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use colab_mcp_tests::process::{self, Process, SIGKILL};
use colab_mcp_tests::{
    Client, Program, Value, World, checkout, eventually, eventually_some, http, json, python, text,
};

fn start(client: &Client, session: &str) -> Value {
    client.call("colab_start", json!({"session": session, "timeout": 110}))
}

fn stop(client: &Client, session: &str) {
    client.call("colab_stop", json!({"session": session}));
}

/// What a cell prints, trimmed.
#[track_caller]
fn printed(client: &Client, session: &str, code: &str) -> String {
    let result = client.call("colab_execute", json!({"session": session, "code": code}));
    assert_eq!(result["status"], "succeeded", "{result}");
    let outputs = result["outputs"].as_array().unwrap().iter();
    let stdout = outputs.filter(|output| output["name"] == "stdout");
    stdout.map(|output| output["text"].as_str().unwrap()).collect::<String>().trim().to_owned()
}

/// All that runs in the world but colab-mcp itself.
fn runtime_processes(world: &World) -> Vec<Process> {
    let is_ours = |process: &Process| {
        let program = Path::new(process.command.split(' ').next().unwrap());
        program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("colab-mcp"))
    };
    let mut processes = world.processes();
    // A process has no command while it exits, as a keepalive may be doing.
    processes.retain(|process| !process.command.is_empty() && !is_ours(process));
    processes
}

fn servers(world: &World) -> Vec<Process> {
    world.processes().into_iter().filter(|process| process.command.contains("serve.py")).collect()
}

fn entries(folder: PathBuf) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[track_caller]
fn assert_nothing_left(world: &World) {
    let left = runtime_processes(world);
    assert!(left.is_empty(), "{left:#?}");
    assert_eq!(entries(world.state_dir().join("local/servers")), Vec::<PathBuf>::new());
    let mut temporary = entries(world.root().join("tmp")).into_iter().flat_map(entries);
    assert_eq!(temporary.find(|path| path.to_string_lossy().contains("/kernel-")), None);
}

/// No `COLAB_MCP_PYTHON`, and on `PATH` a Python and maybe uv.
fn bare_machine(with_uv: bool) -> World {
    let world = World::local();
    let bin = world.root().join("bin");
    symlink(python("current").canonicalize().unwrap(), bin.join("python3")).unwrap();
    if with_uv {
        symlink(checkout().join("target/python/uv/bin/uv"), bin.join("uv")).unwrap();
    }
    world.unset("COLAB_MCP_PYTHON").allow_package_installs();
    world.set("PATH", format!("{}:/usr/bin:/bin", bin.display()));
    world
}

/// Starts a session however long the installs take.
fn start_patiently(client: &Client, session: &str) {
    while start(client, session)["status"] != "ready" {}
}

const PREFIX: &str = "import matplotlib, numpy, pip, sys; print(sys.prefix)";

#[test]
fn two_servers_make_one_environment_with_uv() {
    let world = bare_machine(true);
    let clients = [("a", world.client()), ("b", world.client())];
    std::thread::scope(|scope| {
        for (session, client) in &clients {
            scope.spawn(|| start_patiently(client, session));
        }
    });
    let environment = world.state_dir().join("local/environment");
    for (session, client) in &clients {
        assert_eq!(Path::new(&printed(client, session, PREFIX)), environment);
    }
    assert!(fs::read_to_string(environment.join("pyvenv.cfg")).unwrap().contains("uv = "));
    let told =
        clients.iter().filter(|(_, client)| client.transcript().contains("installing Jupyter"));
    assert_eq!(told.count(), 1, "one of the two installs, and says so");

    let opened = world.cli(&["open", "a", "--debug"]).success();
    let (page, token) = opened.stdout.trim().split_once("?token=").unwrap();
    assert!(http::get(opened.stdout.trim()).body.contains("JupyterLab"));
    assert_eq!(http::get(page).status, 302, "without the token, the login page");
    let logs = entries(world.state_dir().join("local/servers")).into_iter();
    let logs: String = logs.map(|it| fs::read_to_string(it.join("server.log")).unwrap()).collect();
    assert!(!logs.contains(token) && !opened.stderr.contains(token));

    // An environment that an older version made is added to, not made again.
    let theirs = world.write(environment.join("installed-by-a-user"), "");
    let stamp = fs::read_to_string(environment.join(".complete")).unwrap();
    world.write(environment.join(".complete"), "jupyter_server");
    start_patiently(&clients[0].1, "c");
    assert_eq!(fs::read_to_string(environment.join(".complete")).unwrap(), stamp);
    assert!(theirs.exists());

    fs::remove_dir_all(&environment).unwrap();
    let stopped = clients[0].1.call("colab_stop", json!({"session": "c", "timeout": 110}));
    assert_eq!(stopped["runtime_released"], true, "with its Python deleted: {stopped}");
}

#[test]
fn a_half_made_environment_is_made_again_with_venv() {
    let world = bare_machine(false);
    let environment = world.state_dir().join("local/environment");
    world.write(environment.join("bin/python"), "cut short");
    let client = world.client();
    start_patiently(&client, "a");
    assert_eq!(Path::new(&printed(&client, "a", PREFIX)), environment);
}

#[test]
fn a_failed_install_or_launch_gives_its_cause_and_leaves_nothing() {
    let world = World::local();
    let fails_with = |cause: &str| {
        let client = world.client();
        let error = client.fail("colab_start", json!({"session": "a"}));
        assert_eq!(error.code, "runtime_launch_failed");
        assert!(error.message.contains(cause), "{error:?}");
        assert_eq!(client.call("colab_sessions", json!({})), json!([]));
        assert_nothing_left(&world);
    };
    world.set("COLAB_MCP_PYTHON", "/no/such/python");
    fails_with("cannot run /no/such/python");
    world.set("COLAB_MCP_PYTHON", checkout().join("target/python/uv/bin/python"));
    fails_with("lacks jupyter_server, ipykernel");

    let script = "#!/bin/sh\nseq 100000\necho 'the index is down' >&2\nexit 3\n";
    let uv = world.write(world.root().join("bin/uv"), script);
    fs::set_permissions(uv, PermissionsExt::from_mode(0o755)).unwrap();
    world.unset("COLAB_MCP_PYTHON");
    fails_with("100000\nthe index is down");
}

#[test]
fn hardware_and_a_missing_root_are_refused() {
    let world = World::local();
    let client = world.client();
    for (arguments, code) in [
        (json!({"session": "a", "gpu": "T4"}), "not_supported"),
        (json!({"session": "a", "high_memory": true}), "not_supported"),
        (json!({"session": "a", "root": "absent"}), "path_not_found"),
    ] {
        assert_eq!(client.fail("colab_start", arguments).code, code);
    }
    assert_nothing_left(&world);
}

#[test]
fn sessions_run_side_by_side_and_their_folders_outlive_them() {
    let world = World::local();
    let client = world.client();
    let project = world.write("my project/data.txt", "given").parent().unwrap().to_owned();
    let odd = "../é $(x)";
    let starts = [
        json!({"session": odd, "timeout": 110}),
        json!({"session": "b", "root": project, "timeout": 110}),
    ];
    let calls = starts.map(|arguments| client.start("colab_start", arguments));
    calls.iter().for_each(|call| drop(call.wait().json()));

    let root =
        printed(&client, odd, "import os; x = 1; open('kept', 'w').close(); print(os.getcwd())");
    assert_eq!(Path::new(&root).parent().unwrap(), world.state_dir().join("local/roots"));
    assert_eq!(printed(&client, "b", "y = open('data.txt').read(); print('x' in dir())"), "False");

    stop(&client, odd);
    assert_eq!(printed(&client, "b", "print(y)"), "given");
    start(&client, odd);
    assert_eq!(printed(&client, odd, "import os; print(os.listdir())"), "['kept']");
    stop(&client, odd);
    stop(&client, "b");
    assert_nothing_left(&world);
    assert_eq!(entries(project.clone()), [project.join("data.txt")]);
}

#[test]
fn the_token_secrets_and_settings_are_out_of_sight() {
    let world = World::local();
    world.set("COLAB_MCP_SECRETS", "API_KEY").set("API_KEY", "hunter2-key").set("ORDINARY", "kept");
    let client = world.client();
    let url = start(&client, "a")["url"].as_str().unwrap().trim_end_matches('/').to_owned();
    assert!(url.starts_with("http://127.0.0.1:"), "{url}");
    assert_eq!(http::get(&format!("{url}/api/kernels")).status, 403);

    // Written to a file, where no masking of replies can hide a leak.
    let code = "import ipykernel, json, os, shutil
os.system('echo output of a program')
seen = dict(os.environ, python=shutil.which('python'), connection=ipykernel.get_connection_file())
with open('seen', 'w') as file: json.dump(seen, file)
print(os.path.abspath('seen'))";
    let path = printed(&client, "a", code);
    let seen =
        fs::read_to_string(path.lines().find(|line| line.ends_with("seen")).unwrap()).unwrap();
    let folder = entries(world.state_dir().join("local/servers")).remove(0);
    let record: Value = fs::read_to_string(folder.join("record.json")).unwrap().parse().unwrap();
    let log = fs::read_to_string(folder.join("server.log")).unwrap();
    let commands = format!("{:?}", world.processes());
    for text in [&seen, &log, &commands, &client.transcript(), &client.log()] {
        assert!(!text.contains(record["token"].as_str().unwrap()), "{text}");
        assert!(!text.contains("hunter2-key"), "{text}");
    }
    assert!(!log.contains("output of a program"), "{log}");

    let seen: Value = seen.parse().unwrap();
    let mut settings: Vec<_> = seen.as_object().unwrap().keys().collect();
    settings.retain(|name| name.starts_with("COLAB_MCP_"));
    settings.sort();
    assert_eq!(settings, ["COLAB_MCP_PRIVATE", "COLAB_MCP_ROOT", "COLAB_MCP_STORE"]);
    assert_eq!(seen["ORDINARY"], "kept");
    assert_eq!(Path::new(seen["python"].as_str().unwrap()), python("current"));

    let connection = Path::new(seen["connection"].as_str().unwrap());
    assert!(fs::read_to_string(connection).unwrap().contains(r#""transport": "ipc""#));
    for private in
        [connection.parent().unwrap(), seen["COLAB_MCP_PRIVATE"].as_str().unwrap().as_ref()]
    {
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o700, "{private:?}");
    }
}

#[test]
fn the_users_jupyter_setup_changes_nothing() {
    let world = World::local();
    let spec =
        json!({"argv": ["false"], "display_name": "theirs", "language": "python"}).to_string();
    for (path, content) in [
        (".jupyter/jupyter_server_config.py", "c.ServerApp.base_url = '/elsewhere/'"),
        (".local/share/jupyter/kernels/python3/kernel.json", &spec),
        (".ipython/profile_default/startup/00.py", "from_profile = 1"),
    ] {
        world.write(world.home().join(path), content);
    }
    let deep = world.write(format!("{}/file", "deep".repeat(30)), "");
    world.set("TMPDIR", deep.parent().unwrap()).set("JUPYTER_GATEWAY_URL", "http://127.0.0.1:1");
    let client = world.client();
    start(&client, "a");
    let seen = printed(&client, "a", "import sys; print('from_profile' in dir(), sys.executable)");
    assert_eq!(seen, format!("False {}", python("current").display()));
    stop(&client, "a");
}

/// Leaves sleepers that hide as well as they can, and returns once they run.
fn scatter_processes(world: &World, client: &Client) {
    let code = "import os, subprocess
mark = {'COLAB_TEST_OWNER': os.environ['COLAB_TEST_OWNER']}
child = subprocess.Popen(['/bin/sleep', '901'], env=mark, start_new_session=True)
subprocess.run('/bin/sleep 902 >/dev/null 2>&1 &', shell=True, start_new_session=True)
subprocess.run('/bin/sleep 903 >/dev/null 2>&1 &', shell=True, env=mark)";
    printed(client, "a", code);
    let stubborn = json!(["sh", "-c", "trap '' TERM HUP; exec /bin/sleep 904"]);
    client.call("colab_process_start", json!({"argv": stubborn}));
    eventually("four sleepers run", || {
        world.processes().iter().filter(|it| it.command.starts_with("/bin/sleep 90")).count() == 4
    });
}

#[test]
fn a_server_outlives_its_starter_and_stop_leaves_no_process() {
    let world = World::local();
    let first = world.client();
    start(&first, "a");
    scatter_processes(&world, &first);
    first.kill();

    let second = world.client();
    assert_eq!(printed(&second, "a", "print(child.poll())"), "None");
    stop(&second, "a");
    assert_nothing_left(&world);
}

#[test]
fn a_server_that_died_is_seen_as_gone_and_cleaned_up_after() {
    let world = World::local();
    let client = world.client();
    start(&client, "a");
    client.call("colab_process_start", json!({"argv": ["sleep", "900"]}));
    let [server] = &servers(&world)[..] else { panic!("{:#?}", world.processes()) };
    process::signal(server.pid, SIGKILL);

    eventually("the session shows as inactive", || {
        client.call("colab_sessions", json!({}))[0]["active"] == false
    });
    assert_nothing_left(&world);
    assert_eq!(client.call("colab_stop", json!({}))["runtime_was_active"], false);
}

#[test]
fn a_start_that_is_killed_as_its_server_boots_is_taken_over() {
    let world = World::local();
    // An interpreter that dawdles until it is told to go on.
    let script = "#!/bin/sh\nuntil [ -e \"$GO\" ]; do sleep 0.05; done\nexec \"$REAL\" \"$@\"\n";
    let slow = world.write("slow-python", script);
    fs::set_permissions(&slow, PermissionsExt::from_mode(0o755)).unwrap();
    world.set("COLAB_MCP_PYTHON", slow).set("COLAB_MCP_DETACH", "off");
    world.set("REAL", python("current")).set("GO", world.work().join("go"));

    let first = world.client();
    first.start("colab_start", json!({"session": "a"}));
    eventually("the server is launched", || !servers(&world).is_empty());
    first.kill();

    let second = world.client();
    let again = second.start("colab_start", json!({"session": "a", "timeout": 110}));
    again.wait_for_progress();
    world.write("go", "");
    again.wait().json();
    assert_eq!(printed(&second, "a", "print(1 + 1)"), "2");
    assert_eq!(servers(&world).len(), 1);
    stop(&second, "a");
    assert_nothing_left(&world);
}

/// A `.venv` with no pip, as uv makes them, that has ipykernel or nothing.
fn make_venv(world: &World, folder: &Path, with_ipykernel: bool) -> PathBuf {
    let venv = folder.join(".venv");
    let mut make = world.command(python("current"));
    assert!(make.args(["-m", "venv", "--without-pip"]).arg(&venv).status().unwrap().success());
    let packages = |venv: &Path| entries(venv.join("lib")).remove(0).join("site-packages");
    for package in entries(packages(&checkout().join("target/python/current"))) {
        let name = package.file_name().unwrap();
        if with_ipykernel && !name.to_string_lossy().starts_with("pip") {
            symlink(&package, packages(&venv).join(name)).unwrap();
        }
    }
    venv.join("bin/python")
}

#[test]
fn kernels_commands_and_packages_use_the_projects_venv() {
    let world = World::local();
    let in_project = make_venv(&world, &world.work(), true);
    let in_root = make_venv(&world, &world.work().join("own"), true);
    make_venv(&world, &world.work().join("bare"), false);
    make_venv(&world, &world.work().join("broken"), true);
    let packages = entries(world.work().join("broken/.venv/lib")).remove(0).join("site-packages");
    fs::remove_file(packages.join("zmq")).unwrap();
    world.write("own/ipykernel.py", "raise SystemExit('a file of the user, not the package')");
    let client = world.client();
    let start_in = |root: &str, packages: Value| {
        let wish = json!({"session": root, "root": root, "packages": packages, "timeout": 110});
        client.call("colab_start", wish)["python"].clone()
    };
    assert_eq!(start_in("bare", json!([])), json!(in_project));
    assert_eq!(start_in("broken", json!([])), json!(in_project));

    let pack = "import os, sys, zipfile
with zipfile.ZipFile('tiny-1-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('tiny.py', '')
    wheel.writestr('tiny-1.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n')
    wheel.writestr('tiny-1.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n')
    wheel.writestr('tiny-1.dist-info/RECORD', '')
print(os.path.abspath(wheel.filename))";
    let wheel = printed(&client, "bare", pack);
    assert_eq!(start_in("own", json!(["--no-index", wheel])), json!(in_root));
    let installed = printed(&client, "own", "import tiny; print(tiny.__file__)");
    assert!(Path::new(&installed).starts_with(world.work().join("own/.venv")), "{installed}");
    let argv = json!(["python", "-c", "import sys, tiny; print(sys.executable, end='')"]);
    let ran = client.call("colab_run_command", json!({"session": "own", "argv": argv}));
    assert_eq!(ran["stdout"], json!(in_root));
}

#[test]
fn a_closed_browser_tab_leaves_the_server_no_output_to_hold() {
    let world = World::local();
    let client = world.client();
    let started = start(&client, "a");
    let folder = entries(world.state_dir().join("local/servers")).remove(0);
    let record: Value = fs::read_to_string(folder.join("record.json")).unwrap().parse().unwrap();
    // Prints all that a tab is told up to the answer to its first question.
    let tab = "import asyncio, json, os, tornado.websocket
async def main():
    socket = await tornado.websocket.websocket_connect(os.environ['LINK'])
    header = dict(msg_id='q', msg_type='kernel_info_request', session='tab', version='5.3')
    ask = dict(header=header, parent_header={}, metadata={}, content={}, channel='shell')
    await socket.write_message(json.dumps(ask))
    while json.loads(told := await socket.read_message())['msg_type'] != 'kernel_info_reply':
        print(told)
asyncio.run(main())";
    let (url, kernel) = (text(&started["url"]).replace("http", "ws"), text(&started["kernel_id"]));
    let token = text(&record["token"]);
    let link = format!("{url}/api/kernels/{kernel}/channels?session_id=tab&token={token}");
    let visit = || {
        let seen = world.command(python("current")).args(["-c", tab]).env("LINK", &link).output();
        let seen = seen.unwrap();
        assert!(seen.status.success(), "{seen:?}");
        String::from_utf8(seen.stdout).unwrap()
    };
    visit();
    let described = format!("{}/api/kernels/{kernel}?token={token}", text(&started["url"]));
    eventually("the tab has closed", || http::get(&described).json()["connections"] == 0);
    printed(&client, "a", "print('while nobody looked')");
    assert!(!visit().contains("while nobody looked"));
}

#[test]
fn a_dead_servers_port_and_pids_may_be_anothers_by_now() {
    let world = World::local();
    let client = world.client();
    let url = text(&start(&client, "a")["url"]);
    printed(&client, "a", "0");
    runtime_processes(&world).iter().for_each(|it| process::signal(it.pid, SIGKILL));
    let address = url.trim_start_matches("http://");
    let _squatter = eventually_some("the port is free", || TcpListener::bind(address).ok());

    // Only the kernel's pid is stored anywhere.
    let mut sleep = world.command("sleep");
    sleep.arg("900");
    let bystander = Program::start(&world, sleep);
    let private = entries(world.state_dir().join("local/servers")).remove(0).join("private");
    let file = entries(entries(private).remove(0).join("kernels")).remove(0).join("kernel.json");
    let mut kernel: Value = fs::read_to_string(&file).unwrap().parse().unwrap();
    assert!(kernel["pid"].is_u64(), "{kernel}");
    kernel["pid"] = bystander.pid().into();
    fs::write(file, kernel.to_string()).unwrap();

    world.set("JUPYTER_PORT", url.rsplit(':').next().unwrap());
    let client = world.client();
    assert_ne!(start(&client, "a")["url"], url);
    assert_eq!(printed(&client, "a", "print(1 + 1)"), "2");
    stop(&client, "a");
    assert!(process::is_alive(bystander.pid()));
}
