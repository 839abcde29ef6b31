//! What has been going on: recent runs, live sessions and their cost.

use std::cmp::Reverse;
use std::time::Duration;

use base::Result;
use base::time::{self, Timestamp};
use model::{Run, Status};
use runs::{Pace, Progress, RunFilter, Watch};
use serde_json::{Value, json};

use crate::render;
use crate::render::{Reply, Room, add, shrink};
use crate::tools::Call;

/// How many runs to read for a page. A reply never fits this many.
const LISTED: u32 = 40;
const OLDER_FAILURES: usize = 3;
const LARGEST_SESSION_LIST: Room = Room::Wire(4000);
const LARGEST_TRANSFER_LIST: Room = Room::Wire(1200);
const RELEASED: u32 = 3;
const LARGEST_RELEASED_LIST: Room = Room::Wire(2500);
/// How long a released session is reported: long enough to cover a weekend.
const RECENT: Duration = Duration::from_secs(3 * 24 * 3600);

pub struct Overview<'a> {
    pub session: Option<&'a str>,
    pub status: Option<Status>,
    pub since: Option<Timestamp>,
    pub skip: u32,
}

impl Overview<'_> {
    pub async fn show(&self, call: &Call) -> Result<Reply> {
        let filter = RunFilter { session: self.session, status: self.status, since: self.since };
        let recent = self.recent(call, &filter).await?;
        let counts = call.runs.count_by_status(&filter)?;
        let total: u32 = counts.iter().map(|(_, count)| count).sum();
        let sessions = call.sessions.tracked()?;
        let (burn_rate, unpriced) = render::session::burn_rate(&sessions);
        let mut reply = json!({
            "runs": null,
            "total_runs": total,
            "counts": render::run::counts(counts),
            "sessions": sessions.iter().map(|it| render::session::brief(call, it)).collect::<Result<Value>>()?,
            "burn_rate": burn_rate,
        });
        let unreadable = render::unreadable::summary(&call.sessions.unreadable()?);
        add(&mut reply, json!({"unreadable_records": unreadable}));
        add(&mut reply, json!({"burn_rate_excludes": unpriced}));
        shrink(&mut reply["sessions"], LARGEST_SESSION_LIST);
        add(&mut reply, json!({"released": self.released(call)?}));
        add(&mut reply, json!({"transfers": self.transfers(call)?}));

        let room = Room::beside(&reply, None);
        let mut rows = rows_within(call, &recent, room)?;
        if self.is_first_look() && rows.len() < total as usize {
            // The list needs paging anyway, so make room for older failures, which matter more.
            let unfinished = recent.iter().take_while(|it| !it.run.state.has_ended()).count();
            rows.truncate(unfinished.max(rows.len().div_ceil(2)));
            let room = room.less(room.size(&json!(rows)) + r#","older_failures":[]"#.len());
            let failures = self.older_failures(call, &recent[..rows.len()])?;
            let failures = Some(rows_within(call, &failures, room)?).filter(|it| !it.is_empty());
            add(&mut reply, json!({"older_failures": failures}));
        }
        let shown = self.skip.saturating_add(rows.len() as u32);
        reply["runs"] = rows.into();
        add(&mut reply, json!({"next": (shown < total).then(|| self.next(shown))}));
        Ok(Reply::new(reply))
    }

    /// This project's sessions that recently reached a limit, with what became of their files.
    fn released(&self, call: &Call) -> Result<Option<Value>> {
        let mut ended = call.sessions.expired(RELEASED)?;
        ended.retain(|session| {
            let is_recent = |at| self.since.map_or(time::since(at) < RECENT, |since| at >= since);
            session.ended_at().is_some_and(is_recent)
                && self.session.is_none_or(|name| name == session.name)
        });
        if ended.is_empty() || !self.is_first_look() {
            return Ok(None);
        }
        let mut list = ended.iter().map(render::release::unattended).collect();
        shrink(&mut list, LARGEST_RELEASED_LIST);
        Ok(Some(list))
    }

    /// The syncs and downloads under way. Those that have ended are never listed.
    fn transfers(&self, call: &Call) -> Result<Option<Value>> {
        let mut runs = call.transfers.under_way()?;
        runs.retain(|run| self.session.is_none_or(|name| name == run.session));
        if runs.is_empty() || !self.is_first_look() {
            return Ok(None);
        }
        let mut list = runs.iter().map(render::transfer::row).collect();
        shrink(&mut list, LARGEST_TRANSFER_LIST);
        Ok(Some(list))
    }

    fn is_first_look(&self) -> bool {
        self.skip == 0 && self.status.is_none()
    }

    /// This project's latest runs that ended badly, excluding those in `shown`.
    fn older_failures(&self, call: &Call, shown: &[Progress]) -> Result<Vec<Progress>> {
        let project = &call.sessions.project;
        let mut runs = Vec::new();
        for status in [Status::Failed, Status::Lost, Status::Unknown] {
            let filter =
                RunFilter { session: self.session, status: Some(status), since: self.since };
            let listed = shown.iter().filter(|it| it.run.state.status == status).count();
            let (skip, limit) = (listed as u32, OLDER_FAILURES as u32);
            runs.extend(call.runs.list(&filter, skip, limit)?);
        }
        runs.retain(|run| run.project == *project);
        runs.sort_by_key(|run| Reverse(run.state.ended_at()));
        runs.truncate(OLDER_FAILURES);
        Ok(runs.into_iter().map(|run| call.runs.watch(run, Pace::Steady).progress()).collect())
    }

    /// A page of runs, after a fresh look at the unfinished ones.
    async fn recent(&self, call: &Call, filter: &RunFilter<'_>) -> Result<Vec<Progress>> {
        let page = || call.runs.list(filter, self.skip, LISTED);
        let runs = page()?;
        let stored: Vec<Status> = runs.iter().map(|run| run.state.status).collect();
        let watches = call.look_at(runs, Pace::Steady).await;
        let seen: Vec<Progress> = watches.iter().map(Watch::progress).collect();
        if seen.iter().map(|it| it.run.state.status).eq(stored) {
            return Ok(seen);
        }
        // The refresh may have changed a run's position, or made it stop matching the filter.
        let progress = |run: Run| match seen.iter().find(|it| it.run.id == run.id) {
            Some(known) => known.clone(),
            None => call.runs.watch(run, Pace::Steady).progress(),
        };
        Ok(page()?.into_iter().map(progress).collect())
    }

    /// The call for the next page. It gives `since` as an absolute time, so all pages list the same
    /// runs.
    fn next(&self, offset: u32) -> String {
        let filters = json!({"session": self.session, "status": self.status, "since": self.since});
        let given = filters.as_object().into_iter().flatten().filter(|(_, it)| !it.is_null());
        let filters: String = given.map(|(name, value)| format!(" {name}={value}")).collect();
        format!("For older runs: colab_run_status offset={offset}{filters}")
    }
}

/// A row for each of the first runs, as many as fit.
fn rows_within(call: &Call, runs: &[Progress], mut room: Room) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    for progress in runs {
        let mut row = render::run::row(progress, &call.runs.transcript(&progress.run)?)?;
        let elsewhere = Some(&progress.run.project).filter(|it| **it != call.sessions.project);
        add(&mut row, json!({"project": elsewhere}));
        render::run::fit_row(&mut row, render::run::LARGEST_ROW);
        let size = room.size(&row);
        if size >= room.bytes() {
            break;
        }
        room = room.less(size + 1);
        rows.push(row);
    }
    Ok(rows)
}
