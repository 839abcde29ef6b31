//! The queries about jobs.

use base::Result;
use model::{Run, RunId};

use crate::Tables;

impl Tables<'_> {
    /// The jobs that have not ended, oldest first.
    pub fn open_jobs(&self) -> Result<Vec<Run>> {
        self.select_readable("WHERE session_id = '' AND NOT complete ORDER BY rowid", [])
    }

    /// Every job that can be read, oldest first.
    pub fn all_jobs(&self) -> Result<Vec<Run>> {
        self.select_readable("WHERE session_id = '' ORDER BY rowid", [])
    }

    /// How many runtimes jobs hold, counting those requested from a provider but not yet received.
    pub fn job_runtimes(&self) -> Result<usize> {
        let sql = "SELECT (SELECT count(*) FROM sessions WHERE tracked AND record ->> 'job' NOTNULL)
            + (SELECT count(*) FROM intents JOIN sessions ON sessions.id = intents.record ->> 'session_id'
                WHERE NOT tracked AND sessions.record ->> 'job' NOTNULL)";
        let counts = self.query(sql, [], |row| row.get::<_, u32>(0))?;
        Ok(counts[0] as usize)
    }

    pub fn open_job_ids(&self) -> Result<Vec<RunId>> {
        self.query("SELECT id FROM runs WHERE session_id = '' AND NOT complete", [], |row| {
            row.get::<_, String>(0).map(RunId::from)
        })
    }

    /// The runs of a job's program, one for each attempt that started it, oldest first.
    pub fn programs_of(&self, job: &Run) -> Result<Vec<Run>> {
        let mut programs = Vec::new();
        for attempt in job.job().into_iter().flat_map(|job| &job.attempts) {
            if let Some(id) = &attempt.run_id {
                programs.extend(self.select_readable("WHERE id = ?", [&**id])?);
            }
        }
        Ok(programs)
    }

    /// A job's summary, joined from those that its attempts last stored.
    pub fn stored_summary_of(&self, job: &Run) -> Result<Option<Box<model::Summary>>> {
        let summaries = self.programs_of(job)?.into_iter().filter_map(|program| program.summary);
        Ok(model::Summary::of_attempts(summaries.map(|summary| *summary)).map(Box::new))
    }
}
