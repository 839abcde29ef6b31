//! Answers past each limit, sent to binaries that the system ends if they use much memory or time.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;

use colab_mcp_tests::*;

use super::limits::{MIB, assert_names, capped_client};

/// Appended to the agent's modules, which then answer with far too much.
const LISTS: &str = r#"
async def _scan(self, asked, _buffers):
    if asked["walk"]["folder"].endswith("/packed"):
        return {"size": (128 << 20) + 1}, [b""]
    packed = file_content.pack(b'{"real":"' + b"x" * (257 << 20), -1)
    return {"size": len(packed)}, [packed]

async def _part(self, _asked, _buffers):
    return {"deflated": True}, [__import__("zlib").compress(bytes(9 << 20))]

FileOperations.op_sync_scan, FileOperations.op_sync_part = _scan, _part
"#;

#[test]
fn a_server_whose_answer_never_ends_is_cut_off() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n[\"");
            while stream.write_all(&[b'x'; 1 << 16]).is_ok() {}
        }
    });
    let world = World::colab();
    world.set("COLAB_MCP_PROVIDERS", "colab,jupyter").set("COLAB_MCP_COLAB_URL", &url);
    let client = capped_client(&world);
    assert_eq!(client.fail("colab_capacity", json!({})).code, "provider_reply_invalid");
    let error =
        client.fail("colab_start", json!({"session": "s", "provider": "jupyter", "url": url}));
    assert!(error.message.contains("is not a Jupyter server"), "{error:?}");
}

/// Plays a Jupyter server up to a kernel's socket, and says whether this is one.
fn is_socket(mut stream: &TcpStream) -> bool {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let body = match request.lines().next().unwrap_or_default() {
        line if line.contains("/channels") => {
            let upgrade = "HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
            return stream.write_all(upgrade.as_bytes()).is_ok();
        }
        line if line.contains("/kernelspecs") => {
            json!({"default": "p", "kernelspecs": {"p": {"spec": {"language": "python"}}}})
        }
        line if line.starts_with("POST") => json!({"id": "k"}),
        _ => json!([{"id": "k"}]),
    };
    let length = body.to_string().len();
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}");
    let _ = write!(stream, "{head}\r\n\r\n{body}");
    // To close with its body unread would reset the connection.
    let _ = std::io::copy(&mut stream, &mut std::io::sink());
    false
}

#[test]
fn a_socket_whose_frame_or_message_never_ends_is_closed() {
    let header = |opcode: u8, bytes: usize| [&[opcode, 127][..], &bytes.to_be_bytes()].concat();
    let (binary, continued) = (2, 0);
    for (first, between, limit) in [
        (header(binary, 1 << 40), Vec::new(), 16),
        (header(binary, MIB), header(continued, MIB), 64),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let (closed, closings) = mpsc::channel();
        std::thread::spawn(move || {
            let piece = [vec![0; MIB], between].concat();
            for mut stream in listener.incoming().flatten().filter(is_socket) {
                let _ = stream.write_all(&first);
                let _ = closed.send((0..).find(|_| stream.write_all(&piece).is_err()).unwrap());
            }
        });
        let world = World::signed_out();
        let client = capped_client(world.set("COLAB_MCP_PROVIDERS", "jupyter"));
        let worker = client.worker_pid();
        client.call("colab_start", json!({"session": "s", "url": url, "timeout": 0.1}));
        let taken: usize = closings.recv_timeout(DEADLINE).unwrap();
        // The rest lay in the buffers of the two sockets.
        assert!(taken < limit + 48, "{taken} MiB were taken");
        assert_eq!(client.worker_pid(), worker);
    }
}

#[test]
fn an_agents_list_or_output_past_its_limit_is_refused() {
    let world = World::colab();
    let client = capped_client(&world);
    client.call("colab_start", json!({"session": "s", "gpu": "CPU", "timeout": 600}));
    let worker = client.worker_pid();
    let find = "echo $TMPDIR/.colab-mcp-*/agents/*/files/operations.py";
    let found = client.call("colab_run_command", json!({"argv": ["sh", "-c", find]}));
    let module = fs::File::options().append(true).open(text(&found["stdout"]).trim());
    module.unwrap().write_all(LISTS.as_bytes()).unwrap();

    let pull = |from| json!({"direction": "pull", "local_folder": "p", "remote_folder": from, "timeout": 110});
    for (tool, arguments, limit) in [
        ("colab_workspace_sync", pull("packed"), "128 MiB"),
        ("colab_workspace_sync", pull("inflated"), "256 MiB"),
        ("colab_files", json!({"action": "read", "path": "a"}), "8 MiB"),
    ] {
        assert_names(&client.fail(tool, arguments).message, limit);
    }
    assert_eq!(client.worker_pid(), worker);
}

#[test]
fn a_login_node_that_prints_without_end_is_cut_off() {
    let world = World::signed_out();
    let python = world.write("bin/python3", "#!/bin/sh\nexec cat /dev/zero\n");
    fs::set_permissions(python, fs::Permissions::from_mode(0o755)).unwrap();
    world.set("PATH", format!("{}/bin:/usr/bin:/bin", world.work().display()));
    let client = capped_client(world.set("COLAB_MCP_PROVIDERS", "slurm"));
    assert_names(&client.fail("colab_capacity", json!({})).message, "64 MiB");
}
