//! Gathers ICE candidates: the addresses at which one peer connection can be reached.

use std::future::poll_fn;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use rtc::sansio::Protocol;
use rtc::shared::TransportProtocol;
use rtc::turn::client::{Client, ClientConfig, Event};
use tokio::time::timeout;

use crate::port::{Port, arrival};
use crate::socket::Socket;
use crate::{Carrier, GATHERING, Result, Server, Service, describe};

/// ICE's preference for each type of candidate (RFC 8445, section 5.1.2.2).
const HOST: u32 = 126;
const REFLEXIVE: u32 = 100;
const RELAYED_BY_UDP: u32 = 1;
const RELAYED_BY_STREAM: u32 = 0;
/// How often a TURN allocation is refreshed. `rtc` does not retry a refresh that met a stale nonce,
/// so the next one must come before the allocation expires.
const REFRESH_EVERY: Duration = Duration::from_secs(120);
/// How much longer to wait for STUN replies once one network interface has had one. Interfaces that
/// stay silent probably have no route.
const STRAGGLERS: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Gathered {
    pub ports: Vec<Port>,
    /// The ICE candidates, in SDP form.
    pub candidates: Vec<String>,
    /// An error message for each STUN or TURN server that gave no address.
    pub problems: Vec<String>,
}

impl Gathered {
    fn offer(&mut self, kind: &str, preference: u32, at: SocketAddr, base: Option<SocketAddr>) {
        let number = self.candidates.len() as u32;
        let priority = (preference << 24) + ((0xffff - number) << 8) + 255;
        let related = base.map(|base| format!(" raddr {} rport {}", base.ip(), base.port()));
        let (ip, port, related) = (at.ip(), at.port(), related.unwrap_or_default());
        self.candidates
            .push(format!("candidate:{number} 1 udp {priority} {ip} {port} typ {kind}{related}"));
    }
}

pub async fn gather(servers: &[Server]) -> Gathered {
    let mut hosts: Vec<Socket> =
        local_addresses().filter_map(|ip| Socket::bind((ip, 0).into()).ok()).collect();
    let (stun, turn): (Vec<_>, Vec<_>) =
        servers.iter().partition(|server| matches!(server.service, Service::Stun));
    let allocations = turn.iter().map(|server| in_time(allocate(server)));
    let (reflections, allocations) = join(reflect(&mut hosts, &stun), join_all(allocations)).await;

    let mut gathered = Gathered::default();
    for socket in hosts {
        gathered.offer("host", HOST, socket.local, None);
        gathered.ports.push(Port::host(socket));
    }
    if reflections.is_empty() {
        gathered.problems.extend(stun.iter().map(|it| format!("{}: no answer", it.url)));
    }
    for (base, seen) in reflections.into_iter().filter(|(base, seen)| base != seen) {
        gathered.offer("srflx", REFLEXIVE, seen, Some(base));
    }
    for (server, allocation) in turn.iter().zip(allocations) {
        match allocation {
            Ok((port, preference)) => {
                gathered.offer("relay", preference, port.address, Some(anywhere(port.address)));
                gathered.ports.push(port);
            }
            Err(cause) => gathered.problems.push(format!("{}: {cause}", server.url)),
        }
    }
    gathered
}

fn local_addresses() -> impl Iterator<Item = IpAddr> {
    let interfaces = rtc::shared::ifaces::ifaces().unwrap_or_default();
    interfaces.into_iter().filter_map(|it| Some(it.addr?.ip())).filter(|ip| match ip {
        IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
    })
}

/// Returns each socket's local address, paired with the address that a STUN server sees.
async fn reflect(hosts: &mut [Socket], servers: &[&Server]) -> Vec<(SocketAddr, SocketAddr)> {
    let mut deadline = tokio::time::Instant::now() + GATHERING;
    let lookups = servers.iter().map(|server| timeout(GATHERING / 2, resolve(server)));
    let addresses: Vec<SocketAddr> =
        join_all(lookups).await.into_iter().flatten().flatten().flatten().collect();
    let mut asking: FuturesUnordered<_> =
        hosts.iter_mut().map(|socket| ask_who_we_are(socket, &addresses)).collect();
    let mut reflections = Vec::new();
    while let Ok(Some(answer)) = tokio::time::timeout_at(deadline, asking.next()).await {
        if let Ok(reflection) = answer {
            reflections.push(reflection);
            deadline = deadline.min(tokio::time::Instant::now() + STRAGGLERS);
        }
    }
    reflections
}

async fn ask_who_we_are(
    socket: &mut Socket,
    servers: &[SocketAddr],
) -> Result<(SocketAddr, SocketAddr)> {
    let local = socket.local;
    let mut client = client(ClientConfig { local_addr: local, ..ClientConfig::default() })?;
    let mut unanswered = 0;
    for server in servers.iter().filter(|server| server.is_ipv4() == local.is_ipv4()) {
        client.send_binding_request_to(Instant::now(), *server).map_err(describe)?;
        unanswered += 1;
    }
    for _ in 0..unanswered {
        if let Event::BindingResponse(_, seen) = next_event(socket, &mut client).await? {
            return Ok((local, seen));
        }
    }
    Err("no answer".into())
}

/// Allocates a relayed port on a TURN server, and returns it with its ICE type preference.
async fn allocate(server: &Server) -> Result<(Port, u32)> {
    let Service::Turn { carrier, username, password } = server.service.clone() else {
        return Err("it is no relay".into());
    };
    let (mut socket, address, transport_protocol) = match carrier {
        Carrier::Udp => {
            // Prefer IPv4, as this machine's IPv6 may have no route.
            let address = resolve(server).await?.into_iter().min_by_key(SocketAddr::is_ipv6);
            let address = address.ok_or("its name has no address")?;
            (Socket::bind(anywhere(address)).map_err(describe)?, address, TransportProtocol::UDP)
        }
        Carrier::Tcp | Carrier::Tls => {
            let dialled = Socket::dial(&server.host, server.port, carrier == Carrier::Tls).await;
            let (socket, address) = dialled.map_err(describe)?;
            (socket, address, TransportProtocol::TCP)
        }
    };
    let mut client = client(ClientConfig {
        turn_serv_addr: address.to_string(),
        local_addr: socket.local,
        transport_protocol,
        username,
        password,
        allocation_refresh_interval_cap: Some(REFRESH_EVERY),
        ..ClientConfig::default()
    })?;
    client.allocate(Instant::now()).map_err(describe)?;
    let preference = if carrier == Carrier::Udp { RELAYED_BY_UDP } else { RELAYED_BY_STREAM };
    match next_event(&mut socket, &mut client).await? {
        Event::AllocateResponse(_, at) => Ok((Port::relayed(socket, client, at), preference)),
        Event::AllocateError(_, cause) => Err(describe(cause)),
        _ => Err("no answer".into()),
    }
}

async fn next_event(socket: &mut Socket, client: &mut Client) -> Result<Event> {
    loop {
        client.handle_timeout(Instant::now()).map_err(describe)?;
        if let Some(event) = client.poll_event() {
            return Ok(event);
        }
        while let Some(request) = client.poll_write() {
            socket.send(request.transport.peer_addr, request.message);
        }
        let exchange = poll_fn(|cx| match socket.poll_flush(cx) {
            Poll::Ready(Err(cause)) => Poll::Ready(Err(cause)),
            _ => socket.poll_receive(cx),
        });
        if let Ok(received) = timeout(TICK, exchange).await {
            let arrived = arrival(socket.local, received.map_err(describe)?);
            client.handle_read(arrived).map_err(describe)?;
        }
    }
}

pub fn client(config: ClientConfig) -> Result<Client> {
    Client::new(config, rtc::crypto::default_provider().map_err(describe)?).map_err(describe)
}

async fn resolve(server: &Server) -> Result<Vec<SocketAddr>> {
    let found = tokio::net::lookup_host((server.host.as_str(), server.port)).await;
    Ok(found.map_err(describe)?.collect())
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(GATHERING, work).await.map_err(|_| "no answer")?
}

/// The wildcard address, with port 0, of the same IP version as `like`.
fn anywhere(like: SocketAddr) -> SocketAddr {
    match like {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    }
}
