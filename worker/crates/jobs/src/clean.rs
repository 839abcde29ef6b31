//! Finds and removes what jobs have left on disks that last: folders, environments and data.

use std::collections::BTreeMap;
use std::time::Duration;

use base::{Error, Result, time};
use model::{Phase, Session, usable};
use providers::HostScript;
use runs::{Pace, Submission};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Jobs, data, on_session, scripts};

/// A folder that a job left.
#[derive(Deserialize, Serialize)]
pub struct Leftover {
    /// `job`, `environment` or `data`.
    pub kind: String,
    pub path: String,
    pub bytes: u64,
    /// Why it is spared, if it is.
    pub kept: Option<String>,
}

/// One disk's leftovers, or why it could not be looked at.
pub struct CleanedDisk {
    /// Whose disk it is, for people.
    pub owner: String,
    pub leftovers: Result<Vec<Leftover>>,
}

/// What the store knows of the jobs that ran on one disk.
#[derive(Default)]
struct Disk {
    /// A session that was on it.
    session: Option<Session>,
    /// By folder: why an ended job's must stay, if it must.
    ended: BTreeMap<String, Option<&'static str>>,
    running: Vec<String>,
    data_in_use: Vec<String>,
}

impl Jobs {
    /// Lists what is left on each lasting disk that jobs have used. With `remove`, it also removes
    /// all that is not spared.
    pub async fn clean(&self, older_than: Duration, remove: bool) -> Result<Vec<CleanedDisk>> {
        let mut cleaned = Vec::new();
        for disk in self.disks(older_than)?.into_values() {
            let Some(session) = &disk.session else { continue };
            let ended =
                disk.ended.iter().map(|(folder, kept)| json!({"folder": folder, "kept": kept}));
            let orders = json!({
                "ended": ended.collect::<Value>(),
                "running": disk.running,
                "data_in_use": disk.data_in_use,
                "older_than": older_than.as_secs_f64(),
                "remove": remove,
            });
            let leftovers = self.run_clean(session, &orders).await;
            cleaned.push(CleanedDisk { owner: session.account.label.clone(), leftovers });
        }
        Ok(cleaned)
    }

    fn disks(&self, older_than: Duration) -> Result<BTreeMap<(String, String), Disk>> {
        let live = self.sessions.tracked()?;
        let mut disks = BTreeMap::<_, Disk>::new();
        for run in self.store.read(|tables| tables.all_jobs())? {
            // A foreground job may have run in the user's own folder, or on another's server.
            let Some(job) = run.job().filter(|job| !job.is_foreground) else { continue };
            for attempt in &job.attempts {
                let Ok(session) = self.sessions.get(&attempt.session_id) else { continue };
                let Some(root) = session.root().filter(|_| !session.loses_disk()) else {
                    continue;
                };
                let folder = match job.session {
                    Some(_) => format!("{root}/{}", on_session::area_for(&run.id)),
                    None => root.to_owned(),
                };
                let disk = disks.entry((session.provider.clone(), session.account.id.clone()));
                let disk = disk.or_default();
                disk.session = Some(session);
                if !run.is_complete() {
                    disk.running.push(folder);
                    disk.data_in_use.extend(job.data.iter().map(data::stored_name));
                    continue;
                }
                let age = time::since(time::from_millis(run.state.ended_at().unwrap_or_default()));
                let kept = if live.iter().any(|it| it.root() == Some(folder.as_str())) {
                    Some("a session is using it")
                } else if !job.has_all_home() {
                    Some("it has files that did not come home")
                } else {
                    (age < older_than).then_some("it was used recently")
                };
                disk.ended.insert(folder, kept);
            }
        }
        Ok(disks)
    }

    /// Runs the script on the disk's host or, if its provider has none, on a live session there.
    async fn run_clean(&self, earlier: &Session, orders: &Value) -> Result<Vec<Leftover>> {
        let provider = self.sessions.provider(&earlier.provider)?;
        if let Some(host) = provider.host() {
            self.sessions.check_owner(&earlier.provider, &earlier.account).await?;
            let source = scripts::CLEAN.source;
            let script =
                HostScript { source, orders, like: None, cwd: None, variables: BTreeMap::new() };
            let finished = host.run_script(script).await?;
            return scripts::result(&finished.map(|it| it.output).unwrap_or_default());
        }
        let is_there = |it: &Session| {
            it.phase() == Phase::Ready
                && (&it.provider, &it.account.id, it.root())
                    == (&earlier.provider, &earlier.account.id, earlier.root())
        };
        let Some(session) = self.sessions.tracked()?.into_iter().find(is_there) else {
            return Err(Error::invalid("it can be reached only while a session is started on it"));
        };
        let submission = Submission {
            cwd: Some("/content".to_owned()),
            label: Some("colab-mcp clean".to_owned()),
            ..Submission::new(scripts::CLEAN.task(orders, BTreeMap::new()))
        };
        let mut watch = self.runs.start(&usable(session)?, submission, Pace::Steady)?;
        watch.complete().await;
        let text = self.runs.transcript(&watch.run())?.text();
        scripts::result(&text.shown(0..text.len())?)
    }
}
