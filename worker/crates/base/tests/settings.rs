//! The table of settings, from which the manual is made, against the parser.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use colab_mcp_base::settings::{self, PREFIX, Settings};

/// Read by the supervisor, or by the `protocol` crate for both sides.
const READ_ELSEWHERE: [&str; 5] =
    ["STATE_DIR", "WAIT_SECONDS", "LOG_LEVEL", "HOT_RELOAD", "HOT_RELOAD_ROOT"];

#[test]
fn the_table_lists_exactly_the_variables_that_are_read() {
    let read = RefCell::new(BTreeSet::from(READ_ELSEWHERE.map(str::to_owned)));
    let lookup = |name: &str| {
        read.borrow_mut().extend(name.strip_prefix(PREFIX).map(str::to_owned));
        None
    };
    Settings::parse(PathBuf::new(), Duration::ZERO, &lookup).unwrap();
    let listed: BTreeSet<_> = settings::all().map(|setting| setting.name.to_owned()).collect();
    assert_eq!(read.into_inner(), listed);
}
