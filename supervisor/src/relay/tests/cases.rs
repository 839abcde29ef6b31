//! Single histories, where the timing or the exact message matters.

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// A relay whose first worker has been activated.
fn serving() -> Bench {
    let mut bench = Bench::new();
    bench.switch(1, 0);
    bench
}

/// What was sent to whom, without the payloads.
fn outline(seen: &[Seen]) -> Vec<String> {
    let name = |message: &Value| message["method"].as_str().unwrap_or("answer").to_owned();
    let line = |seen: &Seen| match seen {
        Seen::Client(message) => format!("client: {}", name(message)),
        Seen::Worker(worker, message) => format!("{worker}: {}", name(message)),
        Seen::Other(effect) => format!("{effect:?}"),
    };
    seen.iter().map(line).collect()
}

fn first(seen: &[Seen]) -> &Value {
    match &seen[0] {
        Seen::Client(message) | Seen::Worker(_, message) => message,
        other => panic!("{other:?}"),
    }
}

fn answer_to(seen: &[Seen]) -> Value {
    json!({"id": first(seen)["id"], "result": {"tools": []}})
}

fn error_text(seen: &[Seen]) -> &str {
    assert_eq!(first(seen)["result"]["isError"], true);
    first(seen)["result"]["content"][0]["text"].as_str().unwrap()
}

#[test]
fn an_idle_relay_never_asks_to_be_woken() {
    let mut bench = serving();
    bench.client(call(1, "work"));
    bench.client(cancel(1));
    assert_eq!(bench.relay.deadline(), None);
}

#[test]
fn a_call_is_held_for_ten_seconds() {
    let mut bench = Bench::new();
    assert_eq!(outline(&bench.client(call(1, "work"))), ["WorkerWanted"]);
    bench.step(Event::StartFailed {
        reason: "the worker exited with code 3".into(),
        retrying: true,
    });
    let (waited, seen) = bench.wait();
    assert_eq!(waited, 10 * SECOND);
    let text = error_text(&seen);
    assert!(text.starts_with("worker_unavailable: ") && text.contains("code 3"), "{text}");
}

#[test]
fn calls_go_to_the_new_worker_while_tasks_are_handed_over() {
    let mut bench = serving();
    let retire = bench.switch(2, 300);
    assert_eq!(outline(&retire), ["1: supervisor/retire"]);
    assert_eq!(outline(&bench.client(call(1, "work"))), ["2: tools/call"]);
    assert_eq!(
        outline(&bench.worker(1, answer_to(&retire))),
        ["Close(1)", "2: supervisor/activate"]
    );
    assert_eq!(bench.relay.deadline(), None);
}

#[test]
fn a_hung_worker_delays_neither_tasks_nor_answers_for_long() {
    let mut bench = serving();
    bench.client(call(1, "work"));
    bench.switch(2, 4);
    let (waited, seen) = bench.wait();
    assert_eq!((waited, outline(&seen)), (SECOND / 2, vec!["2: supervisor/activate".into()]));
    assert_eq!(outline(&bench.wait().1), ["1: supervisor/end_waits"]);
    bench.wait();
    let (_, seen) = bench.wait();
    assert_eq!(outline(&seen), ["client: answer", "Close(1)"]);
    assert!(error_text(&seen).contains("List the runs."));
}

#[test]
fn a_draining_worker_is_given_time_to_act_on_a_cancellation() {
    let mut bench = serving();
    let sent = bench.client(call("a", "work"));
    let retire = bench.switch(2, 300);
    bench.worker(1, answer_to(&retire));

    let seen = bench.client(cancel("a"));
    assert_eq!(outline(&seen), ["1: notifications/cancelled"]);
    assert_eq!(first(&seen)["params"]["requestId"], first(&sent)["id"]);
    let (waited, seen) = bench.wait();
    assert_eq!((waited, outline(&seen)), (5 * SECOND, vec!["Close(1)".into()]));
}

#[test]
fn a_list_from_before_a_switch_is_asked_for_again() {
    let mut bench = serving();
    let sent = bench.client(json!({"id": 1, "method": "tools/list"}));
    bench.switch(2, 300);
    let sent = bench.worker(1, answer_to(&sent));
    assert_eq!(outline(&sent), ["2: tools/list"]);
    let seen = bench.worker(2, answer_to(&sent));
    assert_eq!(first(&seen)["result"], json!({"tools": [{"name": "colab_connector"}]}));
}

#[test]
fn only_a_tool_call_shows_that_a_worker_is_sound() {
    let mut bench = serving();
    let sent = bench.client(json!({"id": 1, "method": "tools/list"}));
    assert_eq!(outline(&bench.worker(1, answer_to(&sent))), ["client: answer"]);
    let sent = bench.client(call(2, "work"));
    assert_eq!(outline(&bench.worker(1, answer_to(&sent))), ["client: answer", "WorkerAnswered"]);
}

#[test]
fn every_worker_is_told_who_the_client_is() {
    let mut bench = serving();
    let params = json!({"protocolVersion": "2025-06-18", "capabilities": {"elicitation": {}}});
    let seen = bench.client(json!({"id": 1, "method": "initialize", "params": params}));
    assert_eq!(outline(&seen), ["1: initialize", "client: answer"]);
    assert_eq!(first(&seen[1..])["result"]["instructions"], "Be brief.");
    assert_eq!(bench.worker(1, answer_to(&seen)), []);

    let seen = bench.switch(2, 300);
    let expected =
        ["1: supervisor/retire", "2: initialize", "client: notifications/tools/list_changed"];
    assert_eq!(outline(&seen), expected);
    assert_eq!(first(&seen[1..])["params"], params);
}

#[test]
fn two_workers_may_ask_the_client_under_one_id() {
    let mut bench = serving();
    bench.client(call(1, "work"));
    bench.switch(2, 300);
    let question = json!({"id": 0, "method": "elicitation/create"});
    let asked = [1, 2].map(|worker| bench.worker(worker, question.clone()));

    let seen = bench.client(answer_to(&asked[0]));
    assert_eq!((outline(&seen), &first(&seen)["id"]), (vec!["1: answer".into()], &json!(0)));
    let seen = bench.crash(2, 0);
    assert_eq!(outline(&seen), ["client: notifications/cancelled"]);
    assert_eq!(first(&seen)["params"]["requestId"], first(&asked[1])["id"]);
}

#[test]
fn a_request_about_a_task_is_sent_again_after_a_crash() {
    for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
        let mut bench = serving();
        bench.client(json!({"id": 1, "method": method, "params": {"taskId": "a.0"}}));
        assert_eq!(outline(&bench.crash(1, u64::MAX)), ["WorkerWanted"]);
        assert!(outline(&bench.switch(2, 0)).contains(&format!("2: {method}")));
    }
}

#[test]
fn an_unknown_version_is_refused_with_those_that_are_known() {
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2031-01-01"});
    let seen =
        serving().client(json!({"id": 1, "method": "server/discover", "params": {"_meta": meta}}));
    assert_eq!(first(&seen)["error"]["code"], -32022);
    assert_eq!(first(&seen)["error"]["data"]["supported"][4], "2026-07-28");
}

#[test]
fn progress_ends_with_its_call() {
    let mut bench = Bench::new();
    bench.switch(1, 10);
    let mut asked = call(7, "work");
    asked["params"]["_meta"] = json!({"progressToken": "t"});
    bench.client(asked);
    let progress = json!({"method": "notifications/progress", "params": {"progressToken": "t"}});
    assert_eq!(bench.worker(1, progress.clone()).len(), 1);
    bench.client(cancel(7));
    assert_eq!(bench.worker(1, progress), []);
}
