//! The files that a cell passed to Colab's `files.download()`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Export, ExportStatus, Run};

/// As the runtime describes it, so none of this can be trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Download {
    /// What a browser would have named the file.
    pub name: String,
    pub path: String,
    /// A copy that was made as the cell ended, to be fetched in its place and then deleted.
    #[serde(default)]
    pub copy: Option<String>,
}

impl Run {
    /// The exports that are downloads, each with its index.
    pub fn downloads(&self) -> impl Iterator<Item = (usize, &Export)> {
        self.exports.all().iter().enumerate().filter(|(_, export)| export.download.is_some())
    }

    /// Adds an export for each download that the state has gained. Call it in the transaction
    /// that stores the state, so that no release can come between the two.
    pub fn export_new_downloads(&mut self) {
        let known = self.downloads().count();
        let new = self.state.downloads.iter().skip(known).map(|download| Export {
            automatic: true,
            remote_path: download.path.clone(),
            // Both are settled when it is tried, by which names are free then.
            local_path: String::new(),
            request: Value::Null,
            download: Some(download.clone()),
            exit_codes: None,
            release: false,
            status: ExportStatus::Pending,
            failures: 0,
            attempted_at: None,
            error: None,
            holds_until: None,
            totals: None,
        });
        self.exports.change(|all| all.extend(new));
    }
}
