use std::time::Duration;

use similar::TextDiff;

/// The time limit for a diff. Past it the diff is still correct, but may not be minimal.
const PATIENCE: Duration = Duration::from_millis(100);

/// The hunks of a unified diff between two sources.
pub fn diff(old: &str, new: &str) -> String {
    // End both sources with a newline. Otherwise appending a line would also show the previous last
    // line as changed.
    let [old, new] =
        [old, new].map(|it| if it.is_empty() { String::new() } else { format!("{it}\n") });
    let lines = TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
    lines.unified_diff().context_radius(2).to_string()
}
