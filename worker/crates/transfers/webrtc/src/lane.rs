//! A lane: one peer connection, with one data channel and its own congestion window.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rtc::data_channel::{RTCDataChannelId, RTCDataChannelInit};
use rtc::ice::mdns::MulticastDnsMode;
use rtc::peer_connection::configuration::setting_engine::SettingEngineBuilder;
use rtc::peer_connection::event::{RTCDataChannelEvent, RTCPeerConnectionEvent};
use rtc::peer_connection::message::RTCMessage;
use rtc::peer_connection::sdp::RTCSessionDescription;
use rtc::peer_connection::state::{RTCIceConnectionState, RTCPeerConnectionState};
use rtc::peer_connection::transport::RTCIceCandidateInit;
use rtc::peer_connection::{RTCPeerConnection, RTCPeerConnectionBuilder};
use rtc::sansio::Protocol;
use rtc::shared::error::Error;

use crate::gather::Gathered;
use crate::port::Port;
use crate::stripes::{Cutter, SEGMENT_BYTES};
use crate::{CONNECTING, Result, SILENCE, describe};

const HEARTBEAT: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_millis(100);
/// How long ICE waits for a better path before it accepts one through a NAT (first value) or
/// through a relay (second value).
const HEAD_STARTS: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(1)];
/// The header bytes in each packet: those of DTLS, SCTP and an SCTP data chunk.
const PACKET_OVERHEAD: usize = 65;
/// The most unsent bytes queued on one connection (lane): enough to keep SCTP busy, but too few for
/// a slow connection to delay the others.
const MOST_UNSENT: usize = 2 * SEGMENT_BYTES;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Searching,
    Handshaking,
    Open,
}

pub struct Lane {
    pub phase: Phase,
    /// Whether the latest data went through a TURN relay, ours or the peer's.
    pub is_relayed: bool,
    connection: RTCPeerConnection,
    channel: RTCDataChannelId,
    ports: Vec<Port>,
    their_relays: HashSet<SocketAddr>,
    window: usize,
    /// An estimate of the bytes queued in SCTP that have not been sent for the first time yet.
    unsent: usize,
    answered_at: Instant,
    spoke_at: Instant,
}

impl Lane {
    /// Makes a lane, and returns it with its SDP offer. Each side may have `window` bytes
    /// unacknowledged.
    pub fn new(gathered: Gathered, window: usize) -> Result<(Self, String), Error> {
        let (now, [nat, relay]) = (Instant::now(), HEAD_STARTS.map(Some));
        let checks = (CONNECTING.as_millis() / CHECK_EVERY.as_millis()) as u16;
        let settings = SettingEngineBuilder::new()
            .with_multicast_dns_mode(MulticastDnsMode::Disabled)
            .with_ice_connection_attempts(Some(CHECK_EVERY), Some(checks))
            .with_srflx_acceptance_min_wait(nat)
            .with_prflx_acceptance_min_wait(nat)
            .with_relay_acceptance_min_wait(relay)
            .with_sctp_max_receive_buffer_size(window as u32);
        let mut connection =
            RTCPeerConnectionBuilder::new().with_setting_engine(settings.build()).build(now)?;
        // Both sides use a fixed channel id, which saves the round trip of negotiating one.
        let agreed = RTCDataChannelInit { negotiated: Some(0), ..Default::default() };
        let channel = connection.create_data_channel("colab-mcp", Some(agreed))?.id();
        for candidate in gathered.candidates {
            connection
                .add_local_candidate(RTCIceCandidateInit { candidate, ..Default::default() })?;
        }
        let offer = connection.create_offer(None)?;
        connection.set_local_description(now, offer.clone())?;
        let lane = Self {
            phase: Phase::Searching,
            is_relayed: false,
            connection,
            channel,
            ports: gathered.ports,
            their_relays: HashSet::new(),
            window,
            unsent: 0,
            answered_at: now,
            spoke_at: now,
        };
        // An older aiortc expects the side that controls ICE (ours) to open SCTP, and `rtc` opens
        // SCTP only as the DTLS client. So our offer claims the DTLS client role.
        Ok((lane, offer.sdp.replace("a=setup:actpass", "a=setup:active")))
    }

    /// Applies the peer's SDP answer. From then on, only a certificate with the answer's
    /// fingerprint is accepted.
    pub fn accept(&mut self, answer: String) -> Result<(), Error> {
        self.their_relays = answer.lines().filter_map(relayed_address).collect();
        let answer = RTCSessionDescription::answer(answer)?;
        self.connection.set_remote_description(Instant::now(), answer)
    }

    /// Reads one datagram from each port that has one, and returns whether any did.
    ///
    /// Reading more would slow the sender: aiortc sends at most four packets per acknowledgement,
    /// and `rtc` sends one acknowledgement for all that came between two calls of
    /// [`Self::transmit`].
    pub fn receive(&mut self, cx: &mut Context) -> bool {
        let mut has_received = false;
        self.ports.retain_mut(|port| match port.poll_receive(cx) {
            Poll::Ready(Ok(datagram)) => {
                has_received = true;
                let _ = self.connection.handle_read(datagram);
                true
            }
            // Drop a failed port. If it was the one in use, the lane will time out on silence.
            Poll::Ready(Err(_)) => false,
            Poll::Pending => true,
        });
        has_received
    }

    /// The next segment or heartbeat that has arrived.
    pub fn next_segment(&mut self, now: Instant) -> Option<BytesMut> {
        let RTCMessage::DataChannelMessage(_, message) = self.connection.poll_read()?.message
        else {
            return None;
        };
        self.answered_at = now;
        Some(message.data)
    }

    /// Handles the connection's state changes. An error means that the connection has ended.
    pub fn observe(&mut self, now: Instant) -> Result<()> {
        use RTCPeerConnectionEvent::*;
        use RTCPeerConnectionState::{Closed, Failed};

        while let Some(event) = self.connection.poll_event() {
            match event {
                OnIceConnectionStateChangeEvent(RTCIceConnectionState::Connected) => {
                    self.phase = self.phase.max(Phase::Handshaking);
                }
                OnDataChannel(RTCDataChannelEvent::OnOpen(_)) => {
                    (self.phase, self.answered_at) = (Phase::Open, now);
                }
                OnDataChannel(RTCDataChannelEvent::OnClose(_))
                | OnConnectionStateChangeEvent(Closed) => {
                    return Err("the other side closed the channel".into());
                }
                OnConnectionStateChangeEvent(Failed) => return Err("the path was lost".into()),
                _ => {}
            }
        }
        Ok(())
    }

    /// Runs the timers. An error means that the connection has ended.
    pub fn tick(&mut self, now: Instant) -> Result<()> {
        // Ignore the error: a failed handshake is detected by the time limit on connecting.
        let _ = self.connection.handle_timeout(now);
        self.ports.iter_mut().for_each(|port| port.tick(now));
        match self.phase {
            Phase::Open if now - self.answered_at > SILENCE => {
                Err(format!("nothing arrived for {} s", SILENCE.as_secs()))
            }
            Phase::Open if now - self.spoke_at > HEARTBEAT => self.send(now, BytesMut::zeroed(1)),
            _ => Ok(()),
        }
    }

    /// Queues as many of the cutter's message segments as this connection has room for.
    pub fn fill(&mut self, now: Instant, cutter: &mut Cutter) -> Result<()> {
        while let Some(held) = self.connection.data_channel(self.channel) {
            let held = held.outstanding_bytes();
            self.unsent = self.unsent.min(held);
            let has_room = self.unsent < MOST_UNSENT && held < self.window + MOST_UNSENT;
            let Some(segment) = has_room.then(|| cutter.next_segment()).flatten() else { break };
            self.unsent += segment.len();
            self.send(now, segment)?;
        }
        Ok(())
    }

    /// Sends the connection's pending datagrams, and returns whether any of them carried message
    /// data.
    pub fn transmit(&mut self, now: Instant, cx: &mut Context) -> bool {
        let unsent = self.unsent;
        while let Some(datagram) = self.connection.poll_write() {
            let (from, to) = (datagram.transport.local_addr, datagram.transport.peer_addr);
            let Some(port) = self.ports.iter_mut().find(|port| port.address == from) else {
                continue;
            };
            // Count only DTLS packets. STUN packets, whose first byte is below 4, also go by unused
            // paths.
            if datagram.message.first().is_some_and(|first| *first >= 4) {
                self.is_relayed = port.is_relayed() || self.their_relays.contains(&to);
                let data = datagram.message.len().saturating_sub(PACKET_OVERHEAD);
                self.unsent = self.unsent.saturating_sub(data);
            }
            port.send(now, to, datagram.message);
        }
        self.ports.retain_mut(|port| !matches!(port.poll_flush(cx), Poll::Ready(Err(_))));
        self.unsent < unsent
    }

    fn send(&mut self, now: Instant, segment: BytesMut) -> Result<()> {
        self.spoke_at = now;
        let mut channel = self.connection.data_channel(self.channel).ok_or("it has closed")?;
        channel.send(now, segment).map_err(describe)
    }
}

impl Drop for Lane {
    /// Tells the peer and the relays that the lane is closing, as far as that needs no waiting.
    fn drop(&mut self) {
        let (now, cx) = (Instant::now(), &mut Context::from_waker(Waker::noop()));
        let _ = self.connection.close();
        self.transmit(now, cx);
        for port in &mut self.ports {
            port.close(now);
            let _ = port.poll_flush(cx);
        }
    }
}

fn relayed_address(line: &str) -> Option<SocketAddr> {
    let words: Vec<&str> = line.strip_prefix("a=candidate:")?.split(' ').collect();
    let [_, _, _, _, ip, port, "typ", "relay", ..] = words[..] else { return None };
    Some(SocketAddr::new(ip.parse().ok()?, port.parse().ok()?))
}
