//! The socket that one worker connects to. It exists only until that worker has connected.

use std::io;

use interprocess::local_socket::tokio::Listener;
use interprocess::local_socket::tokio::prelude::*;
use protocol::link::Link;

use crate::os::Address;

pub struct Socket {
    listener: Listener,
    address: Address,
}

impl Socket {
    pub fn bind() -> io::Result<Self> {
        Address::listen().map(|(address, listener)| Self { listener, address })
    }

    pub fn name(&self) -> &str {
        &self.address.name
    }

    pub async fn accept(self) -> io::Result<Link> {
        self.listener.accept().await.map(Link::new)
    }
}

#[cfg(test)]
mod tests {
    use protocol::{Hello, link};
    use tokio::io::AsyncReadExt;

    use super::*;

    /// The end-to-end tests cover this on Linux alone.
    #[tokio::test]
    async fn a_worker_connects_and_sees_the_supervisor_go() {
        let (socket, hello) = (Socket::bind().unwrap(), Hello::worker("a hint"));
        let name = socket.name().to_owned();
        let greet =
            async { link::exchange(&mut socket.accept().await?, &Hello::supervisor()).await };
        let (heard, mut link) = tokio::try_join!(greet, link::connect(&name, &hello)).unwrap();
        assert_eq!(heard.lost_call_hint, hello.lost_call_hint);
        assert_eq!(link.read(&mut [0]).await.unwrap(), 0);
    }
}
