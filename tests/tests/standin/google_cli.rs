use std::fs;
use std::path::PathBuf;

use colab_mcp_tests::{ACCOUNT, Program, Route, StandIn, Vm, World, checkout, optional_python};

struct GoogleCli {
    world: World,
    python: PathBuf,
}

impl GoogleCli {
    fn facing(standin: &StandIn) -> Option<Self> {
        let (python, world) = (optional_python("cli")?, World::facing(standin));
        let settings = world.home().join(".config/colab-cli/settings.json");
        world.write(settings, r#"{"enable_update_check": false}"#);
        let client = world.home().join(".colab-cli-oauth-config.json");
        world.write(client, standin.cli_oauth_client().to_string());
        Some(Self { world, python })
    }

    fn sign_in(&self) {
        let mut token = self.world.standin().credentials(ACCOUNT);
        token["expiry"] = "2000-01-01T00:00:00Z".into();
        self.world.write(self.world.home().join(".config/colab-cli/token.json"), token.to_string());
    }

    fn start(&self, arguments: &[&str]) -> Program {
        let mut command = self.world.command(&self.python);
        command.arg(checkout().join("tests/tests/standin/redirected_cli.py"));
        command.arg(self.world.standin().url()).args(arguments);
        Program::start(&self.world, command)
    }

    #[track_caller]
    fn run(&self, arguments: &[&str]) -> String {
        self.start(arguments).finish().success().stdout
    }
}

/// The CLI's first cell creates `/content`, which here would be the real machine's.
fn keep_content_inside(vm: &Vm) {
    let startup = vm.folder.join("home/.ipython/profile_default/startup");
    fs::create_dir_all(&startup).unwrap();
    let hook = r#"
import os
get_ipython().input_transformers_cleanup.append(
    lambda lines, root=repr(os.environ["COLAB_MCP_ROOT"]): [
        line.replace("'/content'", root) for line in lines
    ]
)
"#;
    fs::write(startup.join("content.py"), hook).unwrap();
}

#[test]
fn googles_cli_signs_in_allocates_executes_and_releases() {
    let standin = StandIn::start();
    let Some(cli) = GoogleCli::facing(&standin) else { return };

    cli.world.set("OAUTHLIB_INSECURE_TRANSPORT", "1");
    let mut new = cli.start(&["new", "-s", "proof", "--gpu", "T4"]);
    let code_page = standin.consent(&new.wait_for_line("/o/oauth2/auth"));
    new.type_line(&super::account::query_value(&code_page, "code"));
    new.finish().success();
    let vm = standin.vm();
    assert_eq!((vm.account.as_str(), vm.accelerator.as_str()), (ACCOUNT, "T4"));
    keep_content_inside(&vm);

    let code = "import ipykernel, IPython, jupyter_server as server\n\
                print('versions', ipykernel.__version__, IPython.__version__, server.__version__)\n\
                open('answer', 'w').write(str(6 * 7))\n";
    cli.world.write("cell.py", code);
    let printed = cli.run(&["exec", "-s", "proof", "-f", "cell.py", "--timeout", "100"]);
    assert!(printed.contains("versions 6.17.1 7.34.0 2.20.0"), "{printed}");
    assert_eq!(fs::read_to_string(vm.content.join("answer")).unwrap(), "42");
    assert!(standin.executions().iter().any(|execution| execution.code.contains("6 * 7")));

    standin.grant_consent(&vm.endpoint);
    let printed = cli.run(&["drivemount", "-s", "proof"]);
    assert!(printed.contains("Mounted at /content/drive"), "{printed}");
    assert_eq!(standin.vm().propagated, ["dfs_ephemeral"]);

    standin.expire_access_tokens();
    assert!(cli.run(&["usage"]).contains("Usage rate: 1.07/hr"));
    assert_eq!(standin.refreshes(), 1);

    assert!(standin.processes(&vm).len() >= 2, "a server and a kernel run");
    cli.run(&["stop", "-s", "proof"]);
    assert!(standin.assignments().is_empty());
    assert!(standin.processes(&vm).is_empty());
    assert!(!vm.folder.exists());
}

#[test]
fn googles_cli_recognises_the_refusals() {
    let standin = StandIn::start();
    let Some(cli) = GoogleCli::facing(&standin) else { return };
    cli.sign_in();

    standin.set_entitled(&["T4"]);
    let refused = cli.start(&["new", "--gpu", "A100"]).finish().failure();
    assert!(refused.stderr.contains("Backend rejected accelerator 'A100'"), "{refused:?}");

    standin.set_max_runtimes(0);
    let refused = cli.start(&["new", "--gpu", "T4"]).finish().failure();
    assert!(refused.stderr.contains("too many active sessions"), "{refused:?}");
    assert!(standin.vms().is_empty());
}

#[test]
fn googles_cli_recovers_an_assignment_behind_a_bad_gateway() {
    let standin = StandIn::start();
    let Some(cli) = GoogleCli::facing(&standin) else { return };
    cli.sign_in();
    cli.world.set("COLAB_CLI_RETRY_BACKOFF", "0");

    standin.inject(Route::AssignPost, colab_mcp_tests::Fault::status_after_acting(502));
    cli.run(&["new", "-s", "proof"]);
    assert_eq!(standin.vms().len(), 1);
    assert_eq!(standin.requests_to(Route::AssignPost).len(), 1);
}
