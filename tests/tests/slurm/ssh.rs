//! From a laptop, through the system's ssh.

use std::fs;
use std::io::Write;
use std::net::TcpListener;

use colab_mcp_tests::process::{self, SIGCONT, SIGKILL, SIGSTOP};
use colab_mcp_tests::{AT_GATE, Session, World, checkout, eventually, eventually_some, json, text};

use super::{assert_token_is_private, job_of, shell, wait_for_step};

fn logins(world: &World) -> usize {
    let log = fs::read_to_string(world.cluster().folder().join("sshd.log")).unwrap();
    log.matches("Accepted publickey").count()
}

fn tunnels(world: &World) -> Vec<u32> {
    let all = world.processes().into_iter();
    all.filter(|process| process.command.contains(" tunnel {")).map(|it| it.pid).collect()
}

#[test]
fn work_survives_a_cut_and_the_tunnel_comes_back() {
    let Some(world) = World::slurm_over_ssh() else { return };
    world.set("COLAB_MCP_SLURM_DIR", "~/odd $(dir) 'x' \"y\" \\%j");
    let cluster = world.cluster();
    let profile = cluster.remote_home().join(".bash_profile");
    let mut profile = fs::File::options().append(true).open(profile).unwrap();
    writeln!(profile, "printf 'Press Enter: '; read -r answer").unwrap();
    let mut session = Session::start(world.clone());
    assert!(session.path("").starts_with(cluster.remote_home().join("odd $(dir) 'x' \"y\" \\%j")));
    assert!(fs::exists(text(&session.started["slurm"]["log"])).unwrap());
    assert!(text(&session.started["url"]).starts_with("http://127.0.0.1:"));
    assert_eq!(logins(&world), 1, "one connection is shared");
    assert_token_is_private(&world, &session.client);

    let run = session.begin(&format!("{AT_GATE}print('finished')"));
    session.wait_at_gate();
    cluster.stop_sshd();
    let error = session.client.fail("colab_stop", json!({}));
    assert!(error.message.contains("ssh login failed"), "{}", error.details);
    assert_eq!(cluster.jobs("running"), [job_of(&session.started)]);
    session.open_gate();
    cluster.start_sshd();
    assert_eq!(session.finished(&run)["status"], "succeeded");
    assert_eq!(session.output(&run), "finished\n");

    let [tunnel] = tunnels(&world).try_into().unwrap();
    process::signal(tunnel, SIGKILL);
    session.restart();
    assert_eq!(session.value("6 * 7"), "42");

    // Another program takes the port before any process of ours can open it again.
    let address = text(&session.started["url"]).replace("http://", "").replace('/', "");
    let ours = world.processes().into_iter().filter(|it| it.command.contains("colab-mcp-worker"));
    let ours: Vec<u32> = ours.map(|it| it.pid).chain([session.client.worker_pid()]).collect();
    ours.iter().for_each(|pid| process::signal(*pid, SIGSTOP));
    tunnels(&world).into_iter().for_each(|pid| process::signal(pid, SIGKILL));
    let other = eventually_some("the port is free", || {
        world.on_network(|| TcpListener::bind(&address).ok())
    });
    ours.iter().for_each(|pid| process::signal(*pid, SIGCONT));
    assert_eq!(session.value("6 * 8"), "48");
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err(), "the other program was sent a request");

    session.client.call("colab_stop", json!({}));
    assert_eq!(cluster.jobs("cancelled").len(), 1);
    eventually("the tunnel has closed", || tunnels(&world).is_empty());
}

#[test]
fn the_users_own_connection_is_used_and_a_cut_keeps_the_place_in_the_queue() {
    let Some(world) = World::slurm_over_ssh() else { return };
    let cluster = world.cluster();
    let mut config = fs::File::options().append(true).open(cluster.ssh_config()).unwrap();
    let socket = world.root().join("master");
    writeln!(config, "ControlPath {}\nRemoteCommand tmux\nRequestTTY force", socket.display())
        .unwrap();
    // As with a second factor: only the connection that the user has opened gets in.
    let key = cluster.folder().join("user_key");
    let log_in = || {
        let mut master = world.command("ssh");
        master.args(["-fNM", "-o", "RemoteCommand=none", "-i"]).arg(key.with_extension("own"));
        assert!(master.arg("login").status().unwrap().success());
    };
    fs::rename(&key, key.with_extension("own")).unwrap();
    world.set("SSH_ASKPASS", "/bin/true").set("SSH_ASKPASS_REQUIRE", "force");
    let client = world.client();
    let error = client.fail("colab_start", json!({"session": "s"}));
    assert!(
        error.code == "ssh_failed" && error.message.contains("Permission denied"),
        "{}",
        error.details
    );

    log_in();
    let blocker = cluster.fill("cpu");
    wait_for_step(&client, "s", "pending (Resources)");
    cluster.stop_sshd();
    wait_for_step(&client, "s", "unknown: ssh login failed");
    cluster.run(&["scancel", &blocker]);
    cluster.start_sshd();
    log_in();
    let started = client.call("colab_start", json!({"session": "s", "timeout": 600}));
    assert_eq!(cluster.jobs("all"), [job_of(&started)]);
    assert_eq!(logins(&world), 2);
}

#[test]
fn a_login_node_that_forbids_forwarding_gets_no_job() {
    let Some(world) = World::slurm_over_ssh() else { return };
    let cluster = world.cluster();
    let append = |path: std::path::PathBuf, line: &str| {
        writeln!(fs::File::options().append(true).open(path)?, "{line}")
    };
    append(cluster.folder().join("sshd_config"), "AllowTcpForwarding no").unwrap();
    cluster.stop_sshd();
    cluster.start_sshd();
    // Through our shared connection, and then with none, where ssh has other words for it.
    for line in ["LogLevel QUIET".into(), format!("ControlPath {}/no", world.root().display())] {
        append(cluster.ssh_config(), &line).unwrap();
        let error = world.client().fail("colab_start", json!({"session": "s", "timeout": 600}));
        assert_eq!(error.code, "not_supported");
        assert!(error.message.contains("login forbids TCP forwarding"), "{}", error.message);
    }
    assert_eq!(cluster.jobs("all"), [""; 0]);
}

#[test]
fn the_environment_is_made_on_the_cluster() {
    let Some(world) = World::slurm_over_ssh() else { return };
    world.unset("COLAB_MCP_PYTHON");
    // The login node's way to the package index is this machine's own network and settings.
    let (uv, us) = (checkout().join("target/python/uv/bin/uv"), std::process::id());
    let script = format!(
        "for v in $(tr '\\0' '\\n' </proc/{us}/environ | grep -E '^(UV_|SSL_CERT_|HTTPS_PROXY=|HOME=)'); do export \"$v\"; done\n\
         exec nsenter --net=/proc/{us}/ns/net {} \"$@\"",
        uv.display()
    );
    world.cluster().wrap("uv", &script);
    let client = world.client();
    let asked = json!({"session": "s", "timeout": 100});
    while client.call("colab_start", asked.clone())["status"] == "pending" {}
    let prefix = shell(&client, "s", "python -c 'import jupyterlab, sys; print(sys.prefix)'");
    let environments = world.cluster().remote_home().join(".colab-mcp/clusters/test/environments");
    assert_eq!(std::path::Path::new(&prefix).parent(), Some(environments.as_path()));
}
