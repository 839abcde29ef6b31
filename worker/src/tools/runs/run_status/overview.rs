//! The overview that `colab_run_status` gives with no id: recent runs, live sessions and their
//! cost.

use std::cmp::Reverse;
use std::time::Duration;

use base::Result;
use base::time::{self, Timestamp};
use model::{Run, Status};
use runs::{Pace, Progress, RunFilter, Watch};
use serde::Serialize;
use serde_json::json;
use serde_with_macros::skip_serializing_none;

use crate::render;
use crate::render::release::Unattended;
use crate::render::run::Row;
use crate::render::{Pairs, Room, Shortened};
use crate::tools::Call;

/// How many runs to read from the store for one page: more than a reply can hold.
const LISTED: u32 = 40;
const OLDER_FAILURES: usize = 3;
const LARGEST_SESSION_LIST: Room = Room::Wire(4000);
const LARGEST_TRANSFER_LIST: Room = Room::Wire(1200);
const RELEASED: u32 = 3;
const LARGEST_RELEASED_LIST: Room = Room::Wire(2500);
/// How long the overview lists an automatically released session: long enough to cover a weekend.
const RECENT: Duration = Duration::from_secs(3 * 24 * 3600);

pub struct Overview<'a> {
    pub session: Option<&'a str>,
    pub status: Option<Status>,
    pub since: Option<Timestamp>,
    pub skip: u32,
}

/// A page of recent runs, with the live sessions and their cost.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct OverviewPage {
    pub runs: Vec<Shortened<Row>>,
    pub total_runs: u32,
    pub counts: Pairs<Status, u32>,
    pub sessions: Shortened<Vec<render::session::Brief>>,
    #[serde(flatten)]
    pub spending: render::session::Spending,
    pub released: Option<Shortened<Vec<Unattended>>>,
    pub transfers: Option<Shortened<Vec<render::transfer::Row>>>,
    /// Failed runs that would otherwise be on a later page.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub older_failures: Vec<Shortened<Row>>,
    pub next: Option<String>,
}

impl Overview<'_> {
    pub async fn show(&self, call: &Call) -> Result<OverviewPage> {
        let filter = RunFilter { session: self.session, status: self.status, since: self.since };
        let recent = self.recent(call, &filter).await?;
        let counts = call.runs.count_by_status(&filter)?;
        let total: u32 = counts.iter().map(|(_, count)| count).sum();
        let sessions = call.sessions.tracked()?;
        let briefs = sessions.iter().map(|it| render::session::brief(call, it));
        let mut page = OverviewPage {
            runs: Vec::new(),
            total_runs: total,
            counts: render::run::counts(counts),
            sessions: Shortened::new(briefs.collect::<Result<_>>()?, LARGEST_SESSION_LIST),
            spending: render::session::spending(call, &sessions)?,
            released: self.released(call)?,
            transfers: self.transfers(call)?,
            older_failures: Vec::new(),
            next: None,
        };

        let room = Room::beside(&page, None);
        let mut rows = rows_within(call, &recent, room)?;
        if self.is_first_look() && rows.len() < total as usize {
            // The runs do not all fit anyway, so give up some rows to show older failed runs, which
            // matter more.
            let unfinished = recent.iter().take_while(|it| !it.run.state.has_ended()).count();
            rows.truncate(unfinished.max(rows.len().div_ceil(2)));
            let room = room.less(room.size_of(&rows) + r#","older_failures":[]"#.len());
            let failures = self.older_failures(call, &recent[..rows.len()])?;
            page.older_failures = rows_within(call, &failures, room)?;
        }
        let shown = self.skip.saturating_add(rows.len() as u32);
        page.runs = rows;
        page.next = (shown < total).then(|| self.next(shown));
        Ok(page)
    }

    /// This project's sessions that were recently released at an idle or time limit, with what
    /// became of their files.
    fn released(&self, call: &Call) -> Result<Option<Shortened<Vec<Unattended>>>> {
        let mut ended = call.sessions.expired(RELEASED)?;
        ended.retain(|session| {
            let is_recent = |at| self.since.map_or(time::since(at) < RECENT, |since| at >= since);
            session.ended_at().is_some_and(is_recent)
                && self.session.is_none_or(|name| name == session.name)
        });
        if ended.is_empty() || !self.is_first_look() {
            return Ok(None);
        }
        let list = ended.iter().map(render::release::unattended).collect();
        Ok(Some(Shortened::new(list, LARGEST_RELEASED_LIST)))
    }

    /// The syncs and downloads in progress. Finished transfers are never listed.
    fn transfers(&self, call: &Call) -> Result<Option<Shortened<Vec<render::transfer::Row>>>> {
        let mut runs = call.transfers.under_way()?;
        runs.retain(|run| self.session.is_none_or(|name| name == run.session));
        if runs.is_empty() || !self.is_first_look() {
            return Ok(None);
        }
        let list = runs.iter().map(render::transfer::row).collect();
        Ok(Some(Shortened::new(list, LARGEST_TRANSFER_LIST)))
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

    /// Returns a page of runs, after refreshing the unfinished runs' state from their runtimes.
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

/// Renders a list row for each run, in order, stopping when `room` is full.
fn rows_within(call: &Call, runs: &[Progress], mut room: Room) -> Result<Vec<Shortened<Row>>> {
    let mut rows = Vec::new();
    for progress in runs {
        let mut row = render::run::row(progress, &call.runs.transcript(&progress.run)?)?;
        let elsewhere = Some(&progress.run.project).filter(|it| **it != call.sessions.project);
        row.project = elsewhere.cloned();
        let row = render::run::fit_row(row, render::run::LARGEST_ROW);
        let size = room.size_of(&row);
        if size >= room.bytes() {
            break;
        }
        room = room.less(size + 1);
        rows.push(row);
    }
    Ok(rows)
}
