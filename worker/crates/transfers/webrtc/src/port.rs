//! An address at which the other side can reach us: a socket's own, or a relay's.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::BytesMut;
use rtc::sansio::Protocol;
use rtc::shared::{TaggedBytesMut, TransportContext};
use rtc::turn::client::{Client, Event};

use crate::socket::Socket;

pub struct Port {
    pub address: SocketAddr,
    socket: Socket,
    relay: Option<Relay>,
}

struct Relay {
    client: Client,
    /// The peer addresses for which we have already requested a TURN permission.
    asked: HashSet<SocketAddr>,
}

impl Port {
    pub fn host(socket: Socket) -> Self {
        Self { address: socket.local, socket, relay: None }
    }

    pub fn relayed(socket: Socket, client: Client, address: SocketAddr) -> Self {
        Self { address, socket, relay: Some(Relay { client, asked: HashSet::new() }) }
    }

    pub fn is_relayed(&self) -> bool {
        self.relay.is_some()
    }

    pub fn send(&mut self, now: Instant, to: SocketAddr, datagram: BytesMut) {
        let Some(Relay { client, asked }) = &mut self.relay else {
            return self.socket.send(to, datagram);
        };
        // Sending fails until the TURN server permits this peer, so request that once. The datagram
        // is lost, but ICE sends it again.
        if let Ok(mut relay) = client.relay(self.address)
            && relay.send_to(now, &datagram, to).is_err()
            && asked.insert(to)
        {
            let _ = relay.create_permission(now, to);
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while let Some(request) = self.relay.as_mut().and_then(|it| it.client.poll_write()) {
            self.socket.send(request.transport.peer_addr, request.message);
        }
        self.socket.poll_flush(cx)
    }

    pub fn poll_receive(&mut self, cx: &mut Context) -> Poll<io::Result<TaggedBytesMut>> {
        loop {
            while let Some(event) = self.relay.as_mut().and_then(|it| it.client.poll_event()) {
                if let Event::DataIndicationOrChannelData(_, from, datagram) = event {
                    return Poll::Ready(Ok(arrival(self.address, (from, datagram))));
                }
            }
            let arrived = arrival(self.address, ready!(self.socket.poll_receive(cx))?);
            match &mut self.relay {
                Some(relay) => drop(relay.client.handle_read(arrived)),
                None => return Poll::Ready(Ok(arrived)),
            }
        }
    }

    /// Keeps the relay's allocation and permissions alive.
    pub fn tick(&mut self, now: Instant) {
        if let Some(relay) = &mut self.relay {
            let _ = relay.client.handle_timeout(now);
        }
    }

    /// Releases the TURN allocation, as a server limits how many each user may hold.
    pub fn close(&mut self, now: Instant) {
        if let Some(Ok(mut relay)) = self.relay.as_mut().map(|it| it.client.relay(self.address)) {
            let _ = relay.close(now);
        }
    }
}

pub fn arrival(at: SocketAddr, (from, message): (SocketAddr, BytesMut)) -> TaggedBytesMut {
    let transport = TransportContext { local_addr: at, peer_addr: from, ..Default::default() };
    TaggedBytesMut { now: Instant::now(), transport, message }
}
