//! Saves every point of some runs' series as a CSV file.

use std::io::{ErrorKind, Read};
use std::path::Path;

use base::{Code, Error, Result, files};

use crate::RunMetrics;

const COLUMNS: [&str; 5] = ["run_id", "attempt", "name", "step", "value"];

/// Writes one CSV row for each point of the series in `names`, and returns the number of rows. The
/// write is atomic, and replaces an existing file only if it is empty or has the same header.
pub fn save_csv(path: &Path, runs: &[RunMetrics], names: &[String]) -> Result<u64> {
    refuse_other_file(path)?;
    let cells: Vec<String> = names.iter().map(|name| as_text(name)).collect();
    let mut rows = 0;
    files::write_whole_with(path, |file| {
        let mut writer = csv::Writer::from_writer(file);
        let mut written = writer.write_record(COLUMNS);
        for metrics in runs {
            let visited = metrics.each_point(names, |point| {
                let name = &cells[point.place];
                if written.is_ok() {
                    let row = (&*metrics.run.id, point.attempt, name, point.step, point.value);
                    written = writer.serialize(row);
                    rows += 1;
                }
            });
            visited.map_err(|error| std::io::Error::other(error.message()))?;
        }
        written?;
        writer.flush()
    })?;
    Ok(rows)
}

fn refuse_other_file(path: &Path) -> Result<()> {
    let heading = COLUMNS.join(",");
    let mut start = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(heading.len() as u64).read_to_end(&mut start));
    match read {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        Err(cause) => Err(Error::io("read", path, cause)),
        Ok(_) if start.is_empty() || start == heading.as_bytes() => Ok(()),
        Ok(_) => {
            let message = format!("{} exists, and is not a table of metrics", path.display());
            Err(Error::new(Code::DestinationExists, message).with_hint("Choose another path."))
        }
    }
}

/// Escapes a metric's name for CSV, as a spreadsheet would evaluate one that looks like a formula.
fn as_text(name: &str) -> String {
    let name = base::secret::scrub(name);
    if name.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name }
}
