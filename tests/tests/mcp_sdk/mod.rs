//! Python's official MCP SDK as the client, so that our own is not the only judge.

use colab_mcp_tests::{Era, Program, World, binaries, checkout, python};

#[test]
fn the_python_sdk_lists_runs_reloads_and_runs_again_in_both_eras() {
    for era in Era::BOTH {
        let world = World::colab();
        let mut command = world.command(python("tools"));
        command.arg(checkout().join("tests/tests/mcp_sdk/client.py"));
        command.arg(&binaries().supervisor).arg(format!("{era:?}"));
        let seen = Program::start(&world, command).finish().success().json();

        assert_eq!(seen["version"], era.version());
        let ours: Vec<_> = world.client().tools().iter().map(|tool| tool["name"].clone()).collect();
        assert_eq!(seen["tools"].as_array(), Some(&ours));
        // The cell ends only once the SDK has understood a progress notification.
        assert_eq!(seen["cell"]["outputs"][0]["data"]["text/plain"], "42", "{seen}");
        assert_eq!(seen["generation"], 2);
        assert_eq!(seen["again"]["outputs"][0]["text"], "42\n", "{seen}");
        assert_eq!(seen["sessions"][0]["name"], "sdk");
        assert!(seen["refusal"].as_str().unwrap().starts_with("invalid_argument: "), "{seen}");
        assert_eq!((world.standin().vms().len(), world.standin().assignments().len()), (1, 0));
    }
}
