//! A job on a session that the caller already has.

use std::fs;

use colab_mcp_tests::{Value, assert_has, json, printed, text};

use super::projects::write_notebook;
use super::{Bench, assert_says};
use crate::providers::servers::{self, Jupyter, TOKEN};

impl Bench {
    #[track_caller]
    fn submit_on_session(&self, code: &str, mut more: Value) -> String {
        more["session"] = json!("s");
        let mut arguments = self.arguments(code, more);
        arguments.as_object_mut().unwrap().retain(|name, value| name != "gpu" && !value.is_null());
        text(&self.client.call("colab_job_start", arguments)["run_id"])
    }

    #[track_caller]
    fn execute(&self, code: &str) -> String {
        printed(&self.client.call("colab_execute", json!({"code": code, "timeout": 100})))
    }
}

#[test]
fn jobs_share_a_session_and_leave_it_its_own_work() {
    let bench = Bench::new();
    bench.client.call("colab_start", json!({"session": "s", "gpu": "CPU", "timeout": 100}));
    bench.execute("kept = 1; open('before.txt', 'w').close()");
    bench.world.write("a/input", "input");
    let code = "write('state', '1'); write('model', read('input')); gate('first')";
    let first = bench.submit_on_session(code, json!({"source": "a", "checkpoints": ["state"]}));
    write_notebook(&bench.world, "b.ipynb", &[super::PRELUDE, "print('so far'); gate('second')"]);
    let notebook = json!({"argv": null, "notebook": "b.ipynb", "output_dir": "other"});
    let second = bench.submit_on_session("", notebook);
    bench.reach("first");
    bench.reach("second");
    bench.arrives("state", "1");
    // A result that has been downloaded to some other place must still reach `output_dir`.
    let path = format!("job-{first}/job/model");
    bench.client.call("colab_files", json!({"action": "download", "path": path}));
    bench.execute("open('meanwhile.txt', 'w').close()");
    assert_says(
        &json!(bench.client.fail("colab_stop", json!({})).message),
        "is running on session",
    );

    let cancel = json!({"run_id": second, "timeout": 100});
    assert_eq!(bench.client.call("colab_run_cancel", cancel)["status"], "cancelled");
    let executed = fs::read_to_string(bench.world.work().join("other/b.ipynb")).unwrap();
    assert!(executed.contains("KeyboardInterrupt"), "{executed}");
    bench.open("first");
    let status = bench.finished(&first);
    assert_has(&status, json!({"status": "succeeded", "artifacts": {"files": 1, "bytes": 5}}));
    assert_eq!(bench.home("model").unwrap(), "input");
    let look = "import glob, os; print(kept, os.path.exists('before.txt'), glob.glob('job*'))";
    assert_eq!(bench.execute(look), "1 True []\n");

    let stopped = bench.client.call("colab_stop", json!({"timeout": 100}));
    assert_eq!(stopped["saved"]["files"], 2, "only the session's own files: {stopped}");
    assert_eq!(bench.assert_released(), 1);
}

#[test]
fn a_job_runs_on_someone_elses_server_and_ends_when_its_session_does() {
    let bench = Bench::in_world(servers::world());
    let server = Jupyter::start(&bench.world, &[]);
    let start = json!({"session": "s", "url": server.url, "token": TOKEN, "timeout": 100});
    bench.client.call("colab_start", start);
    let python = colab_mcp_tests::python("current");
    let on_server = |code: &str| {
        let argv = json!([python, "-Sc", format!("{}{code}", super::PRELUDE)]);
        bench.submit_on_session(code, json!({"argv": argv, "data": ["rows"]}))
    };
    bench.world.write("rows/1.csv", "row");
    fs::write(server.folder.join("root/theirs.txt"), "").unwrap();
    let status = bench.finished(&on_server("write('model', read('rows/1.csv'))"));
    assert_has(&status, json!({"status": "succeeded", "artifacts": {"files": 1, "bytes": 3}}));
    let cleaned = bench.world.cli(&["clean", "--yes"]).success().stdout;
    assert!(cleaned.contains("Removed 1 of"), "{cleaned}");

    let job = on_server("gate('never')");
    bench.reach("never");
    bench.client.call("colab_stop", json!({"force": true, "timeout": 100}));
    assert_has(&bench.finished(&job), json!({"status": "cancelled", "cause": "session_stopped"}));
    assert_eq!(server.api("GET", "kernels").json(), json!([]));
}
