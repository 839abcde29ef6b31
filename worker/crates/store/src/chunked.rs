//! The query for a chunked loop's checkpoint.

use base::Result;
use model::Run;

use crate::Tables;

impl Tables<'_> {
    /// The newest run of the loop with this name in `project` or, failing that, in another project.
    pub fn checkpoint(&self, name: &str, project: &str) -> Result<Option<Run>> {
        let filter = "WHERE record ->> '$.chunked.name' = ?
            ORDER BY record ->> '$.project' != ?, rowid DESC LIMIT 1";
        Ok(self.select(filter, [name, project])?.pop())
    }
}
