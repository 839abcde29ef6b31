//! The socket that one worker connects to. It exists only until that worker has connected.

use std::io;

use interprocess::local_socket::ListenerOptions;
use interprocess::local_socket::tokio::{Listener, prelude::*};
use protocol::link::{self, Link};
use tempfile::TempDir;

pub struct Socket {
    pub name: String,
    listener: Listener,
    _folder: TempDir,
}

impl Socket {
    pub fn bind() -> io::Result<Self> {
        // A socket's path may be only about 100 bytes, which the temporary folder can exceed.
        Self::bind_in(&std::env::temp_dir())
            .or_else(|error| if cfg!(unix) { Self::bind_in("/tmp".as_ref()) } else { Err(error) })
    }

    fn bind_in(parent: &std::path::Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        // Not every system honours a mode on the socket itself.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("colab-mcp-").rand_bytes(12).tempdir_in(parent)?;
        let name = if cfg!(windows) {
            format!(r"\\.\pipe\{}", folder.path().file_name().unwrap_or_default().display())
        } else {
            let path = folder.path().join("socket").into_os_string();
            path.into_string().map_err(|_| io::Error::other("the path is not UTF-8"))?
        };
        let listener = ListenerOptions::new().name(link::name(&name)?).create_tokio()?;
        Ok(Self { name, listener, _folder: folder })
    }

    pub async fn accept(self) -> io::Result<Link> {
        self.listener.accept().await.map(Link::new)
    }
}
