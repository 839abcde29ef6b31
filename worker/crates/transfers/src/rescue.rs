//! Lists a runtime's unsaved files (a *survey*) and downloads them (a *rescue*), when a session is
//! stopped or a job ends.

mod plan;

use std::collections::BTreeMap;
use std::mem::take;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use agent_client::operations::FlushDrive;
use agent_client::{CallError, Envelope};
use base::roots::Roots;
use base::time::{self, Timestamp};
use base::{Code, Error, Result};
use indicatif::DecimalBytes;
use model::{FileSummary, Purpose, RunId, Session, Transfer};
pub use plan::{ALL_THAT_FIT, RescuePlan, Wanted, inside};
use serde::{Deserialize, Serialize};
use sync::receipts::{self, Versions};
use sync::unsaved::{self, Survey, Unsaved};
use sync::{Direction, Filter, Limits, Meter, Mode, Report, Request};
use tokio::time::{Instant, timeout_at};

use self::plan::{Chooser, batches};
use crate::{Transferred, Transfers};

/// The longest that one rescue spends on files that the caller did not name.
const LONGEST_RESCUE: Duration = Duration::from_secs(3600);
/// Programs may write more during a download, so unsaved files are listed and downloaded up to this
/// many times.
const MOST_SURVEYS: usize = 3;
/// Extra bytes allowed in each download batch, as a log may grow after its size was listed.
const ROOM_TO_GROW: u64 = 64 << 20;
/// The timeout for flushing Drive: a little more than the agent's own.
const FLUSHING: Duration = Duration::from_secs(3660);

#[derive(Serialize, Deserialize)]
pub struct Rescued {
    /// Every file downloaded from this runtime into the destination folder, by any transfer.
    pub saved: Versions,
    /// The latest list of the runtime's unsaved files, without those of which a version was just
    /// saved.
    pub remaining: Survey,
    /// Why some wanted files were not downloaded, if any were not.
    pub shortfall: Option<Error>,
    /// What cut the rescue short, such as a broken connection. The other fields are still valid.
    pub interruption: Option<Error>,
}

/// The combined results of a rescue's download batches so far.
#[derive(Default)]
struct Pulled {
    report: Report,
    /// The files that have arrived, by their path from the runtime's root.
    arrived: Versions,
    shortfall: Option<Error>,
}

impl Transfers {
    pub async fn survey(&self, session: &Session) -> Result<Survey> {
        self.survey_within(session, None, None).await
    }

    /// Lists the files that count as unsaved for `plan`.
    pub async fn survey_for(&self, session: &Session, plan: &RescuePlan) -> Result<Survey> {
        self.survey_within(session, plan.within.as_deref(), plan.home.as_deref()).await
    }

    async fn survey_within(
        &self,
        session: &Session,
        folder: Option<&str>,
        home: Option<&Path>,
    ) -> Result<Survey> {
        let mut request = self.rescue_request(session, &self.settings.state_dir, "/content")?;
        request.filter.places.extend(folder.map(Filter::literal));
        let since = if session.ownership.holds_earlier_work() {
            Some(0)
        } else {
            session.allocation().and_then(|allocation| allocation.baseline)
        };
        Box::pin(unsaved::survey(&request, since, home, self.link(session))).await
    }

    pub async fn flush_drive(&self, session: &Session) -> Result<()> {
        let flush = Envelope::new(&FlushDrive {}).waiting(FLUSHING);
        self.sessions.agent(&session.id).send(&flush).await.map(drop).map_err(CallError::into_cause)
    }

    /// Downloads the files in `survey` that `plan` selects. If there are any, it stores a transfer
    /// and passes its id to `on_start`. Cancelling that transfer is reported in `shortfall`, not as
    /// an error. Cancel-safe: the transfer goes on, and a repeated call joins it.
    pub async fn rescue(
        self: &Arc<Self>,
        session: &Session,
        mut survey: Survey,
        plan: &RescuePlan,
        purpose: Purpose,
        on_start: impl FnOnce(&RunId) -> Result<()>,
    ) -> Result<Rescued> {
        let chooser = Chooser::new(plan, &survey)?;
        let (saved_before, mut shortfall) = (self.saved_by(plan, session), None);
        // Join a transfer left open by a crash even if its files have all arrived. Otherwise the
        // runtime's release could cancel it just before its end.
        if chooser.choose(&survey, &saved_before, &mut shortfall).is_empty()
            && self.open_for(&purpose, session)?.is_none()
        {
            return Ok(chooser.outcome(saved_before, survey, shortfall));
        }
        let transfer = Transfer {
            local_path: plan.into.to_string_lossy().into_owned(),
            remote_path: "/content".to_owned(),
            request: serde_json::to_value(plan).map_err(Error::internal)?,
            ..Transfer::new(session.id.clone())
        };
        let handle = self.start_for(purpose, session, transfer, Some(survey.clone()))?;
        on_start(&handle.run_id)?;
        let mut error = match self.take_result(handle).await {
            Ok(done) => return done.rescued.ok_or_else(|| Error::internal("it is no rescue")),
            Err(error) => error,
        };
        let saved = self.saved_by(plan, session);
        if error.code() == Code::TransferCancelled {
            match self.survey_for(session, plan).await {
                Ok(newer) => return Ok(chooser.outcome(saved, newer, Some(error))),
                Err(unanswered) => error = unanswered,
            }
        }
        remove_arrived(&mut survey, plan, &saved, |path| {
            let path = plan.local_path(path);
            saved.get(&path) != saved_before.get(&path)
        });
        Ok(Rescued { interruption: Some(error), ..chooser.outcome(saved, survey, None) })
    }

    /// Downloads the unsaved files that the transfer's plan selects. It lists them first, unless a
    /// fresh list is given in `survey`.
    pub(crate) async fn rescue_pass(
        &self,
        session: &Session,
        transfer: &Transfer,
        began_at: Timestamp,
        survey: Option<Survey>,
        meter: &Meter,
    ) -> Result<Transferred> {
        let plan = RescuePlan::deserialize(&transfer.request).map_err(Error::internal)?;
        let allowed = time_for_pass(transfer.passes, time::since(began_at));
        let deadline = plan.has_time_limit().then(|| Instant::now() + allowed);
        let out_of_time = || left_behind("an hour was not enough for all".into());
        let mut survey = match survey {
            Some(survey) => survey,
            None => self.survey_for(session, &plan).await?,
        };
        let chooser = Chooser::new(&plan, &survey)?;
        let (mut saved, mut pulled) = (self.saved_by(&plan, session), Pulled::default());
        for _ in 0..MOST_SURVEYS {
            let chosen = chooser.choose(&survey, &saved, &mut pulled.shortfall);
            if chosen.is_empty() {
                break;
            }
            if deadline.is_some_and(|at| at <= Instant::now()) {
                pulled.shortfall = Some(out_of_time());
                break;
            }
            let pull = self.pull_batches(session, &plan, &chosen, &mut pulled, meter);
            match deadline {
                None => pull.await?,
                Some(deadline) => timeout_at(deadline, pull).await.unwrap_or_else(|_| {
                    pulled.shortfall = Some(out_of_time());
                    Ok(())
                })?,
            }
            saved.extend(pulled.arrived.iter().map(|(path, it)| (plan.local_path(path), *it)));
            survey = self.survey_for(session, &plan).await?;
        }
        remove_arrived(&mut survey, &plan, &saved, |path| pulled.arrived.contains_key(path));
        let mut report = pulled.report;
        report.total_bytes = report.files().map(|file| file.version.size).sum();
        let rescued = chooser.outcome(saved, survey, pulled.shortfall);
        Ok(Transferred { rescued: Some(rescued), ..report.into() })
    }

    /// Downloads the chosen files. A file that cannot be copied is noted in `pulled.shortfall`, and
    /// does not stop the others. Only a broken connection or runtime is an error.
    async fn pull_batches(
        &self,
        session: &Session,
        plan: &RescuePlan,
        chosen: &[Unsaved],
        pulled: &mut Pulled,
        meter: &Meter,
    ) -> Result<()> {
        let mut later_bytes: u64 = chosen.iter().map(|file| file.size).sum();
        for batch in batches(chosen, plan) {
            let (prefix, local) = plan.route(&batch[0].path);
            let bytes: u64 = batch.iter().map(|file| file.size).sum();
            later_bytes -= bytes;
            meter.begin_batch(meter.read().staged_bytes, bytes, later_bytes);
            let remote = format!("/content/{prefix}");
            let request = Request {
                only: Some(batch.iter().map(|file| file.path[prefix.len()..].to_owned()).collect()),
                limits: Limits { max_total_bytes: bytes + ROOM_TO_GROW, ..Limits::default() },
                ..self.rescue_request(session, &local, &remote)?
            };
            match self.transfer(session, &request, meter).await {
                Ok(Transferred { report, .. }) => {
                    for file in report.files() {
                        let version = (file.version.size, file.version.digest);
                        pulled.arrived.insert(format!("{prefix}{}", file.path), version);
                    }
                    pulled.shortfall = pulled.shortfall.take().or(report.shortfall());
                    pulled.report = report.after(take(&mut pulled.report));
                }
                // The files were deleted after they were listed, or their names cannot be sent.
                Err(error) if error.code() == Code::EmptySelection => {}
                Err(error) if is_about_the_files(&error) => pulled.shortfall = Some(error),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn saved_by(&self, plan: &RescuePlan, session: &Session) -> Versions {
        receipts::pulled_into(&self.receipts_of(&session.id), &plan.into)
    }

    /// Builds the transfer for a rescue. We chose the folder ourselves, so the limits on tools'
    /// local paths do not apply, and an earlier copy in it may be replaced.
    fn rescue_request(&self, session: &Session, local: &Path, remote: &str) -> Result<Request> {
        let kind = (Direction::Pull, Mode::Copy);
        let request = self.transfer_request(session, kind, local, remote, Roots::anywhere())?;
        Ok(Request {
            filter: Filter { no_git: true, ..Filter::default() },
            overwrite: true,
            ..request
        })
    }
}

/// How long the next pass of a rescue may copy. Later passes get only what is left of the hour. The
/// first gets all of it, so that a rescue that is taken over after a long sleep still copies.
fn time_for_pass(finished_passes: u32, age: Duration) -> Duration {
    if finished_passes == 0 { LONGEST_RESCUE } else { LONGEST_RESCUE.saturating_sub(age) }
}

/// Removes the files just downloaded from the list of unsaved files. A growing log always shows as
/// unsaved, but its last copy is good enough. Names that differ only in case stay listed, as their
/// local copies may have overwritten each other.
fn remove_arrived(
    survey: &mut Survey,
    plan: &RescuePlan,
    saved: &Versions,
    has_arrived: impl Fn(&str) -> bool,
) {
    let mut spellings = BTreeMap::<String, usize>::new();
    for path in saved.keys() {
        *spellings.entry(path.to_lowercase()).or_default() += 1;
    }
    survey.files.retain(|file| {
        let spellings = spellings.get(&plan.local_path(&file.path).to_lowercase());
        !has_arrived(&file.path) || spellings > Some(&1)
    });
}

/// The total size of the files. Links are left out, so that no content is counted twice.
pub fn real_bytes(files: &[Unsaved]) -> u64 {
    let sizes = files.iter().filter(|file| !file.is_linked).map(|file| file.size);
    sizes.fold(0, u64::saturating_add)
}

/// Summarises the files that a release would destroy, among those that `counts` accepts.
pub fn summarise(survey: &Survey, counts: impl Fn(&str) -> bool) -> Option<FileSummary> {
    let files = survey.files.iter().filter(|file| !file.is_linked && counts(&file.path));
    let mut summary = FileSummary::of(files.map(|file| (file.path.as_str(), file.size)))?;
    summary.files = summary.files.saturating_add(survey.unlisted_files);
    summary.bytes = summary.bytes.saturating_add(survey.unlisted_bytes);
    Some(summary)
}

/// Describes the files for a message, as in `3 files (1.20 GB, the largest being "out/model.pt")`.
pub fn describe(summary: &FileSummary) -> String {
    let (bytes, largest) = (DecimalBytes(summary.bytes), summary.largest.first());
    let largest = largest.map_or("", |file| &file.path);
    match summary.files {
        1 => format!("{largest:?} ({bytes})"),
        count => format!("{count} files ({bytes}, the largest being {largest:?})"),
    }
}

fn left_behind(why: String) -> Error {
    Error::new(Code::UnsavedFiles, why)
}

/// Whether the error concerns only particular files, so that others can still be copied.
pub fn is_about_the_files(error: &Error) -> bool {
    use Code::{DestinationExists, DiskFull, LocalIo, PathNotFound, TransferLimit};
    matches!(error.code(), DestinationExists | DiskFull | LocalIo | PathNotFound | TransferLimit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rescue_with_a_size_limit_has_a_time_limit() {
        let is_timed = |most| RescuePlan::new("into".into(), Wanted::All, most).has_time_limit();
        assert_eq!([Some(1), Some(ALL_THAT_FIT), None].map(is_timed), [true, false, false]);
    }

    #[test]
    fn a_repeated_pass_gets_only_the_rest_of_the_hour() {
        assert_eq!(time_for_pass(0, 8 * LONGEST_RESCUE), LONGEST_RESCUE);
        assert_eq!(time_for_pass(1, LONGEST_RESCUE / 4), 3 * LONGEST_RESCUE / 4);
        assert_eq!(time_for_pass(1, 2 * LONGEST_RESCUE), Duration::ZERO);
    }
}
