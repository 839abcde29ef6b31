use std::time::Instant;

use bytes::BytesMut;
use fuzz::Fuzz;
use rtc::sansio::Protocol;
use rtc::shared::TransportProtocol;
use rtc::turn::client::ClientConfig;
use tokio_util::codec::Decoder;

use crate::gather::client;
use crate::port::arrival;
use crate::socket::TurnFrames;
use crate::stripes::Joiner;

/// Stands for the id of the request that is waiting.
const ID: &[u8; 12] = b"transaction!";

fn stun(kind: [u8; 2], attributes: &[u8]) -> Vec<u8> {
    [&kind[..], &[0, attributes.len() as u8], b"\x21\x12\xa4\x42", ID, attributes].concat()
}

fn frames(stream: &[u8], step: usize) -> Vec<BytesMut> {
    let (mut held, mut found) = (BytesMut::new(), Vec::new());
    for part in stream.chunks(step) {
        held.extend_from_slice(part);
        found.extend(std::iter::from_fn(|| TurnFrames.decode(&mut held).ok()?));
    }
    found
}

/// The framing is ours and the messages are `rtc`'s, but a panic in either ends a transfer.
#[test]
fn whatever_a_turn_server_sends_is_framed_alike_and_survived() {
    let challenge = stun([1, 0x13], b"\0\x09\0\x04\0\0\x04\x01\0\x14\0\x04real\0\x15\0\x04once");
    let granted = stun([1, 3], b"\0\x16\0\x08\0\x01abcdef\0\x0d\0\x04\0\0\x02\x58");
    let data = stun([0, 0x17], b"\0\x12\0\x08\0\x01abcdef\0\x13\0\x03one\0");
    let seed = [challenge, granted, data, b"\x40\0\0\x05hello\0\0\0".to_vec()].concat();
    let (local, server) = ("127.0.0.1:1".parse().unwrap(), "127.0.0.1:2".parse().unwrap());
    let words = ["\0\x01", "\0\x02", "\0\x04", "\0\x08", "\0\0\0\0"];
    Fuzz { seeds: &[&seed], words: &words, cases: 1500, bytes_per_byte: 100 }.run(|input| {
        let found = frames(input, usize::MAX);
        assert_eq!(found, frames(input, 1 + input.len() % 7));
        assert!(input.starts_with(&found.concat()));

        let config = ClientConfig {
            turn_serv_addr: format!("{server}"),
            local_addr: local,
            transport_protocol: TransportProtocol::TCP,
            ..ClientConfig::default()
        };
        let (mut client, mut id, mut events) = (client(config).unwrap(), *ID, 0);
        client.allocate(Instant::now()).unwrap();
        for mut frame in found {
            while let Some(request) = client.poll_write() {
                id.copy_from_slice(&request.message[8..20]);
            }
            if frame.get(8..20) == Some(ID) {
                frame[8..20].copy_from_slice(&id);
            }
            let _ = client.handle_read(arrival(local, (server, frame)));
            let _ = client.handle_timeout(Instant::now());
            events += std::iter::from_fn(|| client.poll_event()).count();
        }
        events > 0
    });
}

#[test]
fn any_segments_join_into_no_more_than_was_sent() {
    let seed = b"\0\0\0\x01\x01b|\0\0\0\0\0a|\0|\0\0\0\x02\x01c";
    Fuzz { seeds: &[seed], words: &["|", "\0\0\0\x03\x01"], cases: 1500, bytes_per_byte: 100 }.run(
        |input| {
            let mut joiner = Joiner::default();
            let segments = input.split(|byte| *byte == b'|');
            let whole: Vec<_> =
                segments.map_while(|it| joiner.add(it.into()).ok()).flatten().collect();
            assert!(whole.iter().map(|it| it.len() + 5).sum::<usize>() <= input.len());
            !whole.is_empty()
        },
    );
}
