//! Sessions and runs keep their meaning on the way between their stored rows and their types.

use std::time::Duration;

use base::{Code, Error, time};
use colab_mcp_store::{Durability, Store};
use model::{
    Export, ExportOrigin, Hold, Keep, Ownership, Phase, Run, RunKind, Runtime, Session, Transfer,
    Trigger,
};
use serde_json::{Value, json};

const RELEASED: &str = include_str!("../../../../tests/tests/compatibility/released/store.sql");

fn released(table: &str) -> Vec<Value> {
    let start = format!("INSERT INTO {table} ");
    let mut records = Vec::new();
    for line in RELEASED.lines().filter(|line| line.starts_with(&start)) {
        let record = &line[line.find("'{").unwrap() + 1..line.rfind('\'').unwrap()];
        let record = record.replace("''", "'").replace("{nowhere}", "http://127.0.0.1:1");
        records.push(record.parse().unwrap());
    }
    assert!(!records.is_empty());
    records
}

/// The released session that is ready, with these fields changed.
fn live_row(changes: Value) -> Value {
    let mut row = released("sessions").into_iter().find(|row| row["name"] == "live").unwrap();
    for (name, value) in changes.as_object().unwrap() {
        row[name] = value.clone();
    }
    row
}

fn session_of(row: &Value) -> Session {
    serde_json::from_value(row.clone()).unwrap()
}

/// Checks that `written` has each field of `stored`, with the same value.
#[track_caller]
fn assert_kept(stored: &Value, written: &Value, path: &str) {
    match (stored, written) {
        (Value::Object(fields), Value::Object(_)) => {
            for (name, value) in fields {
                assert_kept(value, &written[name], &format!("{path}.{name}"));
            }
        }
        (Value::Array(items), Value::Array(written_items)) => {
            assert_eq!(items.len(), written_items.len(), "{path}");
            for (index, (item, written)) in items.iter().zip(written_items).enumerate() {
                assert_kept(item, written, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(stored, written, "{path}"),
    }
}

#[test]
fn released_rows_are_written_as_they_were_read() {
    let (at, error) = ("2030-01-01T00:00:00Z", json!(Error::new(Code::LogsNotHome, "why")));
    let loss = json!({"cause": "walltime", "message": "it ran out", "log_tail": null});
    let mut sessions = released("sessions");
    sessions.extend([
        json!({"phase": "connecting", "root": null, "python": null, "installer": []}),
        json!({"phase": "setting_up", "ready_at": null}),
        json!({"held": error}),
        json!({"inheritance": "unclaimed", "root": null, "python": null, "installer": []}),
        json!({"gone_at": at, "loss": loss, "replaced_at": at}),
        json!({"phase": "saving", "end_reason": "asked", "spare_runtime": true}),
        json!({"phase": "stopping", "end_reason": "failed", "failure": error, "force_stop": true}),
    ].map(live_row));
    for row in sessions {
        assert_kept(&row, &json!(session_of(&row)), "session");
    }

    for mut row in released("runs") {
        let run: Run = serde_json::from_value(row.clone()).unwrap();
        assert!(!matches!(run.kind, RunKind::Unknown { .. }), "{row}");
        let fields = row.as_object_mut().unwrap();
        // Exports are only ever read from a run's record, and then become runs of their own.
        if let Some(exports) = fields.remove("exports") {
            assert_eq!(
                run.legacy_exports_as_runs().len(),
                exports["list"].as_array().unwrap().len()
            );
        }
        if run.job().is_some() {
            // No runtime executes a job, so these never meant anything for one.
            fields.retain(|name, _| name != "observed_at" && name != "output_limit");
            assert!(json!(run)["observed_at"].is_string());
            // Nothing reads this any more. An update leaves it in the row, like any unknown field.
            fields["job"].as_object_mut().unwrap().remove("has_results");
        }
        assert_kept(&row, &json!(run), run.kind.name());
    }
}

#[test]
fn a_session_in_any_state_is_read_as_it_was_written() {
    let live = session_of(&live_row(json!({})));
    let runtime: Runtime = live.runtime().unwrap().clone();
    let mut spec = live.spec.clone();
    spec.attach = Some(runtime.endpoint.clone());
    let new = Session::new(live.name, live.provider, live.account, live.project, spec);
    let error = || Error::new(Code::UnsavedFiles, "why");
    let until = time::from_now(Duration::from_secs(60));
    let hold = Hold::for_caller(Trigger::Request, until);
    let check = |session: &Session, phase: Phase| {
        assert_eq!(session.phase(), phase);
        assert_eq!(format!("{:?}", session_of(&json!(session))), format!("{session:?}"));
    };

    let mut session = new.clone();
    check(&session, Phase::Allocating);
    session.receive_runtime(runtime.clone(), Some(1.5));
    check(&session, Phase::Connecting);
    session.begin_setup();
    check(&session, Phase::SettingUp);
    session.become_ready();
    check(&session, Phase::Ready);
    session.begin_stop("asked", false, Keep::Matching(vec!["*.pt".to_owned()]));
    check(&session, Phase::Saving);
    session.hold_stop(error(), hold.clone());
    check(&session, Phase::Ready);
    session.expire(Trigger::Request);
    check(&session, Phase::Saving);
    assert_eq!(session.hold(), Some(&hold));
    session.begin_release();
    check(&session, Phase::Stopping);
    session.end(true);
    check(&session, Phase::Ended);
    assert!(!session.ownership.outlives_session());

    // A start fails with no runtime, which then comes late.
    let mut session = new;
    session.fail_start(error());
    check(&session, Phase::Saving);
    session.begin_release();
    session.receive_runtime(runtime, None);
    check(&session, Phase::Stopping);
    assert!(session.runtime().is_some() && session.start_failure().is_some());
    assert_eq!(session.ownership, Ownership::Attached { is_spared: true });
}

#[test]
fn transfers_and_unknown_kinds_keep_the_keys_that_the_store_finds_them_by() {
    let row = released("runs").into_iter().find(|row| row["kind"] == "process").unwrap();
    let process: Run = serde_json::from_value(row.clone()).unwrap();
    let sync = Transfer::new(process.session_id().unwrap().clone());
    let export = Some(Export::new(ExportOrigin::Call { release: false }));
    let export = process.new_export(0, Transfer { export, ..sync.clone() });
    let sync = Run::new(RunKind::Transfer { transfer: Box::new(sync), parent: None }, "");
    for (run, part_of) in [(export, &row["id"]), (sync, &row["session_id"])] {
        let written = json!(run);
        assert_kept(&json!({"session_id": "transfer", "part_of": part_of}), &written, "transfer");
        let read: Run = serde_json::from_value(written).unwrap();
        assert_eq!(format!("{read:?}"), format!("{run:?}"));
    }

    let mut newer = row.clone();
    newer["kind"] = "later".into();
    let run: Run = serde_json::from_value(newer).unwrap();
    assert_kept(&json!({"kind": "later", "session_id": row["session_id"]}), &json!(run), "newer");
}

#[test]
fn what_an_earlier_stop_left_in_the_row_does_not_become_part_of_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(folder.path());
    let session = session_of(&live_row(json!({})));
    store.write(Durability::Lazy, |tables| tables.insert(&session)).unwrap();
    let other = rusqlite::Connection::open(folder.path().join("store.sqlite3")).unwrap();
    let row = live_row(json!({"keep": "what_fits", "is_last_try": true, "later": 7}));
    other.execute("UPDATE sessions SET record = ?", [row.to_string()]).unwrap();

    let stop = |session: &mut Session| session.begin_stop("asked", false, Keep::AllIfSmall);
    store.update_session(&session.id, Durability::Lazy, stop).unwrap();
    let stored: String =
        other.query_row("SELECT record FROM sessions", [], |it| it.get(0)).unwrap();
    let expected = json!({"keep": "all_if_small", "is_last_try": false, "later": 7});
    assert_kept(&expected, &stored.parse().unwrap(), "session");
}
