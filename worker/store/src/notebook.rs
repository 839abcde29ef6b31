#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct NotebookRun {
    /// It has outputs, now or to come, that the file does not hold yet.
    pub unsaved: bool,
    pub path: String,
}

impl crate::Tables<'_> {
    pub fn unsaved_notebooks(&self) -> base::Result<Vec<crate::Run>> {
        self.select("WHERE record ->> '$.notebook.unsaved'", [])
    }
}
