//! Datagrams over UDP, or over a TCP or TLS connection to a TURN server.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use futures_util::{SinkExt, StreamExt};
use rustls::pki_types::ServerName;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UdpSocket};
use tokio_rustls::TlsConnector;
use tokio_util::codec::{Decoder, Encoder, Framed};

/// The socket buffer size to request, so that a burst is not dropped. The system may grant less.
const SYSTEM_BUFFER_BYTES: usize = 4 << 20;
/// The most datagrams queued for sending, which is more than a full SCTP window. Any more are
/// dropped, as a router would drop them, and SCTP slows down.
const BACKLOG_DATAGRAMS: usize = 4096;
const LARGEST_DATAGRAM: usize = 2048;

/// The TLS connector is built once, as that reads all the system's root certificates.
static TLS: LazyLock<Result<TlsConnector, rustls::Error>> = LazyLock::new(connector);

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub struct Socket {
    pub local: SocketAddr,
    wire: Wire,
    backlog: VecDeque<(SocketAddr, BytesMut)>,
}

enum Wire {
    Udp(UdpSocket),
    Stream { frames: Framed<Box<dyn Duplex>, TurnFrames>, server: SocketAddr },
}

impl Socket {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = std::net::UdpSocket::bind(address)?;
        socket.set_nonblocking(true)?;
        let options = socket2::SockRef::from(&socket);
        let _ = options.set_recv_buffer_size(SYSTEM_BUFFER_BYTES);
        let _ = options.set_send_buffer_size(SYSTEM_BUFFER_BYTES);
        let local = socket.local_addr()?;
        Ok(Self { local, wire: Wire::Udp(UdpSocket::from_std(socket)?), backlog: VecDeque::new() })
    }

    /// Connects to a TURN server by TCP or TLS, and also returns the address that answered.
    pub async fn dial(host: &str, port: u16, tls: bool) -> io::Result<(Self, SocketAddr)> {
        let tcp = TcpStream::connect((host, port)).await?;
        tcp.set_nodelay(true)?;
        let (local, server) = (tcp.local_addr()?, tcp.peer_addr()?);
        let stream: Box<dyn Duplex> = match tls {
            true => {
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                Box::new(TLS.clone().map_err(io::Error::other)?.connect(name, tcp).await?)
            }
            false => Box::new(tcp),
        };
        let wire = Wire::Stream { frames: Framed::new(stream, TurnFrames), server };
        Ok((Self { local, wire, backlog: VecDeque::new() }, server))
    }

    /// Queues a datagram, which the next [`Self::poll_flush`] sends.
    pub fn send(&mut self, to: SocketAddr, datagram: BytesMut) {
        if self.backlog.len() < BACKLOG_DATAGRAMS {
            self.backlog.push_back((to, datagram));
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        match &mut self.wire {
            Wire::Udp(socket) => {
                while let Some((to, datagram)) = self.backlog.front() {
                    // ICE tries unreachable addresses, so treat a send error as a lost datagram.
                    let _ = ready!(socket.poll_send_to(cx, datagram, *to));
                    self.backlog.pop_front();
                }
                Poll::Ready(Ok(()))
            }
            Wire::Stream { frames, .. } => {
                while ready!(frames.poll_ready_unpin(cx)).is_ok()
                    && let Some((_, datagram)) = self.backlog.pop_front()
                {
                    frames.start_send_unpin(datagram)?;
                }
                frames.poll_flush_unpin(cx)
            }
        }
    }

    /// Receives a datagram and its sender's address. An error means that the connection has ended.
    pub fn poll_receive(&mut self, cx: &mut Context) -> Poll<io::Result<(SocketAddr, BytesMut)>> {
        match &mut self.wire {
            Wire::Udp(socket) => {
                let mut room = [0; LARGEST_DATAGRAM];
                let mut room = ReadBuf::new(&mut room);
                let Ok(from) = ready!(socket.poll_recv_from(cx, &mut room)) else {
                    // Windows reports here that an earlier datagram was refused.
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                };
                Poll::Ready(Ok((from, room.filled().into())))
            }
            Wire::Stream { frames, server } => {
                let frame = ready!(frames.poll_next_unpin(cx));
                let frame = frame.unwrap_or_else(|| Err(io::Error::other("it hung up")));
                Poll::Ready(frame.map(|frame| (*server, frame)))
            }
        }
    }
}

fn connector() -> Result<TlsConnector, rustls::Error> {
    #[allow(deprecated, reason = "the provider that replaces it needs cmake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_platform_verifier()?;
    Ok(Arc::new(config.with_no_client_auth()).into())
}

/// Splits a TCP or TLS stream into STUN and ChannelData messages. Each has its length in bytes 2
/// and 3, and is padded to a multiple of four bytes (RFC 8656, section 12.5).
pub struct TurnFrames;

impl Decoder for TurnFrames {
    type Item = BytesMut;
    type Error = io::Error;

    fn decode(&mut self, stream: &mut BytesMut) -> io::Result<Option<BytesMut>> {
        let Some(&[first, _, high, low]) = stream.first_chunk() else { return Ok(None) };
        let header = match first >> 6 {
            0 => 20,
            1 => 4,
            _ => return Err(io::Error::other("it does not speak TURN")),
        };
        let length = (header + usize::from(u16::from_be_bytes([high, low]))).next_multiple_of(4);
        Ok((stream.len() >= length).then(|| stream.split_to(length)))
    }
}

impl Encoder<BytesMut> for TurnFrames {
    type Error = io::Error;

    /// Writes the frame as it is, since `rtc` has already padded it.
    fn encode(&mut self, frame: BytesMut, stream: &mut BytesMut) -> io::Result<()> {
        stream.extend_from_slice(&frame);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_found_however_the_stream_is_cut() {
        let stun = [&[0, 1, 0, 4][..], &[7; 20]].concat();
        let data = vec![0x40, 0, 0, 5, 1, 2, 3, 4, 5, 0, 0, 0];
        let sent = [data.clone(), stun, data];
        for step in 1..30 {
            let (mut stream, mut found) = (BytesMut::new(), Vec::new());
            for part in sent.concat().chunks(step) {
                stream.extend_from_slice(part);
                while let Some(frame) = TurnFrames.decode(&mut stream).unwrap() {
                    found.push(frame.to_vec());
                }
            }
            assert_eq!(found, sent, "in parts of {step}");
        }
        assert!(TurnFrames.decode(&mut BytesMut::from(&[0xff; 4][..])).is_err());
    }
}
