//! Promise 6: secrets stay out. The harness also checks every reply and log
//! line of every test for the stand-in's tokens.

use std::path::Path;

use colab_mcp_tests::*;

const VALUE: &str = "hf_S3cr3t\"Value'1234";
/// A part that no quoting respells.
const TELLTALE: &str = "S3cr3t";

fn files_with(folder: &Path, text: &str) -> Vec<String> {
    let found =
        std::process::Command::new("grep").args(["-rlF", "-D", "skip", text]).arg(folder).output();
    String::from_utf8(found.unwrap().stdout).unwrap().lines().map(str::to_owned).collect()
}

fn with_secrets(world: World) -> Session {
    world
        .set("COLAB_MCP_SECRETS", "HF_TOKEN,UNSET")
        .set("HF_TOKEN", VALUE)
        .set("UNLISTED", "other");
    world.set("COLAB_MCP_LOG_LEVEL", "DEBUG");
    Session::start(world)
}

#[test]
fn secrets_stay_out_of_replies_logs_journals_and_the_store() {
    let session = with_secrets(World::colab());
    let client = &session.client;
    let code = "import os, sys, time
value = os.environ['HF_TOKEN']
print(len(value))
for piece in (value[:5], value[5:] + '\\n', 'hf_', 'not it\\n', 'hf_S'):
    sys.stdout.write(piece); sys.stdout.flush(); time.sleep(0.3)
raise ValueError(value)";
    let expected = format!("{}\n[secret]\nhf_not it\nhf_S", VALUE.len());
    let cell = client.call("colab_execute", json!({"code": code, "secrets": ["HF_TOKEN"]}));
    assert_eq!(
        (printed(&cell), &cell["exception"]["evalue"]),
        (expected.clone(), &json!("[secret]"))
    );
    let command = client
        .call("colab_run_command", json!({"argv": session.python(code), "secrets": ["HF_TOKEN"]}));
    assert_eq!(command["stdout"], expected);
    assert!(text(&command["stderr"]).ends_with("ValueError: [secret]\n"));

    // The variable is set for that run only, but the value stays masked.
    assert_eq!(session.value("'HF_TOKEN' in os.environ, value"), "(False, '[secret]')");
    for name in ["UNSET", "UNLISTED"] {
        let error = client.fail("colab_execute", json!({"code": "1", "secrets": [name]}));
        assert!(error.code == "secret_not_available" && error.message.contains(name));
    }

    assert!(!client.transcript().contains(TELLTALE) && !client.log().contains(TELLTALE));
    let vm = session.world.standin().vm();
    assert_eq!(files_with(&session.world.state_dir(), TELLTALE), [""; 0]);
    assert_eq!(files_with(&vm.folder.join("tmp"), TELLTALE), [""; 0]);
    let mut everything =
        session.world.standin().processes(&vm).into_iter().chain(session.world.processes());
    assert!(
        everything.all(|it| !it.command.contains(TELLTALE) && !it.command.contains(TOKEN_MARK))
    );
    assert!(
        client
            .log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).unwrap()["event"].is_string())
    );
}

#[test]
fn secrets_stay_out_of_code_that_did_not_name_them() {
    let session = with_secrets(World::local());
    let environment = session.client.call("colab_run_command", json!({"argv": ["env"]}));
    assert!(!text(&environment["stdout"]).contains("TOKEN"), "{environment}");
    assert_eq!(session.value("import os; [name for name in os.environ if 'TOKEN' in name]"), "[]");

    // Should it find one by itself, the reply still does not show it.
    std::fs::write(session.path("found"), VALUE).unwrap();
    assert_eq!(
        session.client.call("colab_run_command", json!({"argv": ["cat", "found"]}))["stdout"],
        "[secret]"
    );
}

#[test]
fn secrets_stay_out_as_do_the_values_of_environment() {
    let session = Session::start(World::local());
    let arguments = json!({"argv": ["true"], "environment": {"KEY": "private-value"}});
    let started = session.client.call("colab_process_start", arguments);
    session.finished(&text(&started["process_id"]));
    assert!(!session.client.transcript().contains("private-value"));
    assert_eq!(files_with(&session.world.state_dir(), "private-value"), [""; 0]);
}
