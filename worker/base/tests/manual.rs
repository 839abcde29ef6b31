//! The manual's table of errors is the code's own.

use colab_mcp_base::Code;

#[test]
fn the_manual_lists_every_error_code_with_its_hint() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/errors.md");
    let row = |code: &Code| format!("| `{code}` | {} |\n", code.hint());
    let table: String = Code::ALL.iter().map(row).collect();
    let manual = std::fs::read_to_string(path).unwrap();
    assert!(manual.contains(&format!("|---|---|\n{table}\n")), "{path} should have:\n{table}");
}
