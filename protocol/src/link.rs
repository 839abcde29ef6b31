//! The local socket between supervisor and worker: one hello line each way, then JSON-RPC lines.

use std::io;

use interprocess::local_socket::tokio::Stream;
use interprocess::local_socket::tokio::prelude::*;
use interprocess::local_socket::{GenericFilePath, Name};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::Hello;

/// The longest line that the supervisor sends a worker, which is also rmcp's default limit.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

const MAX_HELLO_BYTES: u64 = 16 << 10;

/// The socket's stream. It is readable and writable, so rmcp's `serve` accepts it directly.
pub type Link = BufReader<Stream>;

/// The worker's side: connects to the `--socket` it was given and exchanges hellos.
pub async fn connect(socket: &str, hello: &Hello) -> io::Result<Link> {
    let mut link = BufReader::new(Stream::connect(name(socket)?).await?);
    let supervisor = exchange(&mut link, hello).await?;
    Hello::agree(&supervisor, hello).map_err(io::Error::other)?;
    Ok(link)
}

/// Converts `socket`, the path of a Unix socket or a Windows named pipe, to a socket name.
pub fn name(socket: &str) -> io::Result<Name<'_>> {
    socket.to_fs_name::<GenericFilePath>()
}

/// Sends `hello` and reads the peer's. Both sides write first, so both learn of a version mismatch.
pub async fn exchange(link: &mut Link, hello: &Hello) -> io::Result<Hello> {
    let mut line = serde_json::to_vec(hello)?;
    line.push(b'\n');
    // Defer any write error: if the peer has exited, its hello explains more than a broken pipe.
    let sent = link.write_all(&line).await;

    line.clear();
    if link.take(MAX_HELLO_BYTES).read_until(b'\n', &mut line).await? == 0 {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "closed before its hello"));
    }
    let theirs = serde_json::from_slice(&line).map_err(|_| {
        let start = String::from_utf8_lossy(&line[..line.len().min(200)]);
        io::Error::new(io::ErrorKind::InvalidData, format!("not a hello: {:?}", start.trim_end()))
    })?;
    sent.map(|()| theirs)
}
