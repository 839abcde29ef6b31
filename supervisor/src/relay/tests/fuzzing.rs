//! Any bytes from a client, and from a worker.

use fuzz::Fuzz;

use super::*;

const LINES: &[u8] = br#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{}}}
{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{"name":"t","arguments":{"n":1.10},"_meta":{"progressToken":1}}}
{"jsonrpc":"2.0","id":2,"method":"subscriptions/listen","params":{"notifications":{"toolsListChanged":true},"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}}
{"jsonrpc":"2.0","id":3,"method":"tools/list"}
{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":9}}
{"jsonrpc":"2.0","id":6,"result":{"tools":[]}}"#;
const WORDS: [&str; 10] = [
    "id",
    "method",
    "params",
    "_meta",
    "result",
    "error",
    "ping",
    "server/discover",
    "[",
    "\"id\":3,",
];

/// The ids of the answers to the client. Unlike `Bench`, it accepts JSON that no `Value` can hold.
fn answered_ids(effects: Vec<Effect>) -> Vec<Value> {
    let mut ids = Vec::new();
    for effect in effects {
        let (Effect::ToClient(line) | Effect::ToWorker(_, line)) = &effect else { continue };
        assert_eq!(line.find('\n'), Some(line.len() - 1));
        let message = Message::parse(line.as_bytes()).expect("only JSON-RPC is written");
        if let (Effect::ToClient(_), Message::Response { id, .. }) = (&effect, message) {
            ids.push(id);
        }
    }
    ids
}

#[test]
fn every_line_that_is_owed_an_answer_gets_one_whatever_the_worker_writes() {
    Fuzz { seeds: &[LINES], words: &WORDS, cases: 2000, bytes_per_byte: 500 }.run(|input| {
        let mut bench = Bench::new();
        bench.switch(1, 1);
        let Bench { mut relay, mut now } = bench;
        let (mut owed, mut cancelled, mut answered) = (Vec::new(), Vec::new(), Vec::new());
        let lines = || input.split(|byte| *byte == b'\n').map(|line| (line, Message::parse(line)));
        for (line, message) in lines() {
            match &message {
                Ok(Message::Request { id, body }) => {
                    let line = String::from_utf8_lossy(line);
                    let sent: Value =
                        serde_json::from_str(line.trim_start_matches('\u{feff}')).unwrap();
                    let passed: Value = serde_json::from_str(&body.request(1)).unwrap();
                    assert_eq!((id, &passed["params"]), (&sent["id"], &sent["params"]));
                    owed.push(id.clone());
                }
                Ok(Message::Notification(body)) => cancelled.push(body.params["requestId"].clone()),
                Ok(Message::Response { .. }) => {}
                Err(malformed) => owed.push(malformed.id.clone()),
            }
            answered.extend(answered_ids(relay.step(now, Event::Client(message))));
        }
        for message in lines().filter_map(|(_, message)| message.ok()) {
            answered.extend(answered_ids(relay.step(now, Event::Worker(1, message))));
        }
        answered.extend(answered_ids(relay.step(now, Event::ClientClosed)));
        while !relay.finished() {
            now = relay.deadline().expect("the relay ends by itself");
            answered.extend(answered_ids(relay.step(now, Event::Tick)));
        }

        let is_accepted = owed.iter().any(|id| !id.is_null());
        for id in answered {
            owed.remove(owed.iter().position(|it| *it == id).expect("an answer that was not owed"));
        }
        owed.retain(|id| !cancelled.contains(id));
        assert!(owed.is_empty(), "never answered: {owed:?}");
        is_accepted
    });
}
