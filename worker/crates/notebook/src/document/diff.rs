use std::time::Duration;

use similar::TextDiff;

/// After this the diff is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_millis(100);

/// The hunks of a unified diff between two sources.
pub fn diff(old: &str, new: &str) -> String {
    // A cell's last line has no end, which would show as a change to it when one is added.
    let [old, new] =
        [old, new].map(|it| if it.is_empty() { String::new() } else { format!("{it}\n") });
    let lines = TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
    lines.unified_diff().context_radius(2).to_string()
}
