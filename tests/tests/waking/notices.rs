//! `COLAB_MCP_NOTIFY_URL`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use super::*;

const SETTING: &str = "COLAB_MCP_NOTIFY_URL";
const SECRET_PATH: &str = "/hook/T0-very-private";

/// A webhook on loopback, whose requests wait until the test takes them.
struct Webhook(TcpListener);

struct Post {
    head: String,
    body: Value,
    stream: TcpStream,
}

impl Webhook {
    fn set_in(world: &World) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        world.set(SETTING, format!("http://{}{SECRET_PATH}", listener.local_addr().unwrap()));
        Self(listener)
    }

    #[track_caller]
    fn next(&self) -> Post {
        let (stream, _) = eventually_some("a notice is posted", || self.0.accept().ok());
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
        let body = serde_json::from_reader(reader.take(length.unwrap())).unwrap();
        assert_eq!(head[0], format!("POST {SECRET_PATH} HTTP/1.1"));
        Post { head: head.join("\n"), body, stream }
    }

    /// Takes the next notice, which must be this one.
    #[track_caller]
    fn expect(&self, run: &str, event: &str) -> Post {
        let post = self.next();
        assert_has(&post.body, json!({"run_id": run, "event": event}));
        post
    }

    /// Call it once no process is left that could post.
    #[track_caller]
    fn assert_no_more(&self, world: &World) {
        assert_eq!(world.sql("SELECT count(*) FROM runs WHERE owes_notice"), "0");
        assert!(self.0.accept().is_err(), "one more notice was posted");
    }
}

impl Post {
    /// Answers, and returns the notice's text.
    fn answer(mut self, status: &str) -> String {
        let _ = write!(self.stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n");
        text(&self.body["text"])
    }
}

#[test]
fn each_alert_and_end_of_a_job_is_posted_once_and_inert_with_the_client_closed() {
    let world = World::colab();
    world.set("COLAB_MCP_SECRETS", "MINE").set("MINE", "hunter2-secret");
    let before = world.client();
    let history = before.call("colab_job_start", job(&world, "train('nan')", json!({})));
    let ended = || world.cli(&["wait", &text(&history["run_id"])]).status.code() == Some(5);
    eventually("a job has raised an alert and ended", ended);
    let adopted =
        text(&before.call("colab_job_start", job(&world, "gate('old')", json!({})))["run_id"]);
    before.close();

    let webhook = Webhook::set_in(&world);
    let servers = [world.client(), world.client()];
    let label = "<!channel> @here https://a.test \u{202e}hunter2-secret\\n\u{1b}[31m";
    let code = "gate('nan'); train('nan'); gate('end'); sys.exit(3)";
    let started = servers[0].call("colab_job_start", job(&world, code, json!({"label": label})));
    let run = text(&started["run_id"]);
    let marked = format!(
        "SELECT json_extract(record, '$.notices') NOTNULL FROM runs WHERE id = '{adopted}'"
    );
    eventually("the older job is marked", || world.sql(&marked) == "1");

    open(&world, "nan");
    let refused = webhook.expect(&run, "nan");
    assert_says(
        &refused.head,
        &["content-type: application/json", "x-template: yes", "x-message: {{.text}}"],
    );
    assert_eq!(refused.body["blocks"][0]["text"]["type"], "plain_text");
    assert_eq!(refused.body["blocks"][0]["text"]["text"], refused.body["text"]);
    refused.answer("503 Service Unavailable");
    let said = webhook.expect(&run, "nan").answer("200 OK");
    assert_says(
        &said,
        &[&format!("job {run} "), "!channel", "[secret]", "is running", "Alert nan: "],
    );
    for active in ["<", ">", "@", "://", "\u{202e}", "\u{1b}", "\\n", "hunter2"] {
        assert!(!said.contains(active), "{active:?} is in {said:?}");
    }

    for server in &servers {
        server.close();
    }
    open(&world, "old");
    assert_says(&webhook.expect(&adopted, "ended").answer("200 OK"), &["succeeded"]);
    open(&world, "end");
    let unanswered = webhook.expect(&run, "ended");
    assert_eq!(world.standin().assignments().len(), 0);
    assert_says(&unanswered.answer("200 OK"), &["failed", "3", "step 30", "Alert nan: "]);
    eventually("every keepalive has exited", || world.processes().is_empty());
    webhook.assert_no_more(&world);

    for path in folders::files_under(&world.state_dir()) {
        let content = fs::read(world.state_dir().join(&path)).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains(SECRET_PATH), "{path:?}");
    }
    assert!(servers.iter().all(|it| !(it.log() + &it.transcript()).contains(SECRET_PATH)));
}

#[test]
fn only_a_long_run_posts_its_end_and_a_bad_url_delays_nothing_and_is_never_shown() {
    let world = World::local();
    world.set("COLAB_MCP_DETACH", "off").set(SETTING, format!("http://a.test{SECRET_PATH}"));
    let refusal = world.cli(&["status"]).failure().stderr;
    assert!(refusal.contains(SETTING) && !refusal.contains(SECRET_PATH), "{refusal}");
    let webhook = Webhook::set_in(&world);
    let report = world.cli(&["doctor"]);
    assert!(report.json()["notify_url_present"] == true && !report.stdout.contains(SECRET_PATH));
    let stored = format!("{SETTING}=https://a.test{SECRET_PATH}");
    assert_says(&world.cli(&["install", "json", "--env", &stored]).failure().stderr, &["secret"]);

    let session = Session::start(world.clone());
    // Replaces the minute that makes a run long, so that this test's speed decides nothing.
    let spawn = |gate: &str, code: &str, long_milliseconds: u32| {
        let run = session.spawn(&program(&world, &format!("gate('{gate}'); {code}")));
        let (field, row) = ("'$.notices.end_after_milliseconds'", format!("WHERE id = '{run}'"));
        assert_eq!(
            world.sql(&format!("SELECT json_extract(record, {field}) FROM runs {row}")),
            "60000"
        );
        world.sql(&format!(
            "UPDATE runs SET record = json_set(record, {field}, {long_milliseconds}) {row}"
        ));
        open(&world, gate);
        run
    };
    let short = spawn("short", "train('nan'); print('NOTIFY' in str(os.environ))", 3_600_000);
    // This one is not answered until the end.
    let hanging = webhook.expect(&short, "nan");
    let long = spawn("long", "", 1);
    webhook.expect(&long, "ended").answer("307 Temporary Redirect\r\nLocation: /elsewhere");
    let ambiguous = spawn("ambiguous", "", 1);
    webhook.expect(&ambiguous, "ended").answer("504 Gateway Timeout");
    // The first wait may end on the alert.
    session.finished(&short);
    assert!(printed(&session.finished(&short)).ends_with("False\n"));
    session.client.call("colab_stop", json!({"timeout": 100}));

    drop(hanging);
    let owed = "SELECT count(*) FROM runs WHERE owes_notice";
    eventually("the notices are given up", || world.sql(owed) == "0");
    session.client.close();
    webhook.assert_no_more(&world);
    let count = || session.client.log().matches("a notice was given up").count();
    eventually("all three are logged", || count() == 3);
    assert!(!session.client.log().contains(SECRET_PATH));
}
