//! Finds and removes what jobs have left on persistent disks: folders, environments and data.

use std::collections::BTreeMap;
use std::time::Duration;

use base::{Error, Result, time};
use model::{Phase, Session, usable};
use providers::HostScript;
use runs::{Pace, Submission};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Jobs, data, on_session, scripts};

/// A folder that a job left behind on a persistent disk.
#[derive(Deserialize, Serialize)]
pub struct Leftover {
    /// `job`, `environment` or `data`.
    pub kind: String,
    pub path: String,
    pub bytes: u64,
    /// Why the folder is not deleted. Unset if it may be.
    pub kept: Option<String>,
}

/// The folders that jobs left on one disk, or the error that prevented listing them.
pub struct CleanedDisk {
    /// The display name of the account that the disk belongs to.
    pub owner: String,
    pub leftovers: Result<Vec<Leftover>>,
}

/// What the store knows of the jobs that ran on one disk.
#[derive(Default)]
struct Disk {
    /// Any session that ran on this disk, to identify the provider and the account.
    session: Option<Session>,
    /// The folder of each ended job, with the reason why it must not be deleted, if there is one.
    ended: BTreeMap<String, Option<&'static str>>,
    running: Vec<String>,
    data_in_use: Vec<String>,
}

impl Jobs {
    /// Lists what jobs have left on each persistent disk. With `remove`, also deletes every folder
    /// that there is no reason to keep.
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

    /// Runs the clean-up script on the provider's host (such as a login node) or, if there is none,
    /// in a live session that uses the same disk.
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
