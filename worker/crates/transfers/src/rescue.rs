//! Finds a runtime's unsaved files and brings them home, for stops and for jobs alike.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use agent_client::operations::{FlushDrive, ReadDiskClock};
use agent_client::{CallError, Envelope};
use base::roots::Roots;
use base::{Code, Error, Result, files};
use indicatif::DecimalBytes;
use model::{FileSummary, Session};
use store::Durability;
use sync::receipts::{self, Versions};
use sync::unsaved::{self, Survey, Unsaved};
use sync::{Direction, Filter, Limits, Meter, Mode, Request};
use tokio::time::{Instant, timeout_at};

use crate::Transfers;

/// The longest that one rescue spends on files that the caller did not name.
const LONGEST_RESCUE: Duration = Duration::from_secs(3600);
/// Work may write more while files move, so a rescue looks again, this many times at most.
const PASSES: usize = 3;
/// Files come in batches, so that what has arrived stays if time runs out.
const BATCH_BYTES: u64 = 512 << 20;
const BATCH_FILES: usize = 20_000;
/// This many small files are saved before model weights. They take only seconds, and a model needs
/// its config.
const SMALL_FILES_FIRST: usize = 1000;
/// Extra bytes allowed in each batch, as a log may grow between the survey and the copy.
const ROOM_TO_GROW: u64 = 64 << 20;
/// The timeout for flushing Drive: a little more than the agent's own.
const FLUSHING: Duration = Duration::from_secs(3660);
/// Where a job's files from outside its own folder go.
const OUTSIDE: &str = "_outside_job";

/// Which unsaved files to bring home, and where to.
pub struct RescuePlan<'a> {
    pub into: &'a Path,
    /// A job's folder, from the runtime's root. Its files go to the top of `into`.
    pub top: Option<&'a str>,
    /// The only folder to look at, from the runtime's root, if the rest is other work's.
    pub within: Option<&'a str>,
    pub wants: &'a (dyn Fn(&Unsaved) -> bool + Sync),
    /// The size limit. If unset, the caller asked for these files: all are saved however long that
    /// takes, or none if they do not fit on the disk.
    pub most_bytes: Option<u64>,
    /// The caller named the wanted files, so a link among them must be saved like any other file.
    /// Otherwise a link is optional, as its content is saved, or not, under its real name.
    pub is_named: bool,
}

pub struct Rescued {
    /// All that rescues and other pulls from this runtime have put in the folder.
    pub saved: Versions,
    /// The last look at the runtime, less the files of which some version has now been saved.
    pub remaining: Survey,
    /// Why wanted files remain, if any do.
    pub shortfall: Option<Error>,
    /// Why the rescue was cut short, such as a broken connection. The other fields are still valid.
    pub failure: Option<Error>,
}

impl Transfers {
    /// Records that the set-up is over. Files that change from now on count as the user's work.
    pub async fn mark_baseline(&self, session: &Session) -> Result<()> {
        let reply = self.sessions.agent(&session.id).call(&ReadDiskClock {}).await;
        let at = reply.map_err(CallError::into_cause)?.at;
        self.store
            .update_allocation(&session.id, Durability::Synced, |it| it.baseline = Some(at))
            .map(drop)
    }

    pub async fn survey(&self, session: &Session) -> Result<Survey> {
        self.survey_within(session, None).await
    }

    /// Like [`Self::survey`], for only this folder if one is given.
    pub async fn survey_within(&self, session: &Session, folder: Option<&str>) -> Result<Survey> {
        let mut request = self.rescue_request(session, &self.settings.state_dir, "/content")?;
        request.filter.places.extend(folder.map(Filter::literal));
        let since = if session.ownership.holds_earlier_work() {
            Some(0)
        } else {
            session.allocation().and_then(|allocation| allocation.baseline)
        };
        Box::pin(unsaved::survey(&request, since, self.link(session))).await
    }

    pub async fn flush_drive(&self, session: &Session) -> Result<()> {
        let flush = Envelope::new(&FlushDrive {}).waiting(FLUSHING);
        self.sessions.agent(&session.id).send(&flush).await.map(drop).map_err(CallError::into_cause)
    }

    /// Brings home what the plan wants of the survey's files. It may be dropped and done again.
    pub async fn rescue(
        &self,
        session: &Session,
        mut survey: Survey,
        plan: &RescuePlan<'_>,
    ) -> Rescued {
        let deadline = plan.most_bytes.map(|_| Instant::now() + LONGEST_RESCUE);
        let mut saved = receipts::pulled_into(&self.receipts_of(&session.id), plan.into);
        let (mut obstacle, mut failure, mut saved_now) = (None, None, Versions::new());
        for _ in 0..PASSES {
            let chosen = plan.choose(&survey, &saved, &mut obstacle);
            if chosen.is_empty() || deadline.is_some_and(|at| at <= Instant::now()) {
                break;
            }
            let pull = self.pull_batches(session, plan, &chosen, &mut saved_now, &mut obstacle);
            let pulled = match deadline {
                None => pull.await,
                Some(deadline) => timeout_at(deadline, pull).await.unwrap_or_else(|_| {
                    obstacle = Some(left_behind("an hour was not enough for all".into()));
                    Ok(())
                }),
            };
            saved.extend(saved_now.iter().map(|(path, it)| (plan.local_path(path), *it)));
            let looked_again = match pulled {
                Ok(()) => self.survey_within(session, plan.within).await,
                Err(error) => Err(error),
            };
            match looked_again {
                Ok(newer) => survey = newer,
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            }
        }
        // A growing log shows as unsaved in every survey, but its last copy is good enough. That is
        // not true of names that differ only in case, which may have overwritten each other here.
        let mut spellings = BTreeMap::<String, usize>::new();
        for path in saved.keys() {
            *spellings.entry(path.to_lowercase()).or_default() += 1;
        }
        survey.files.retain(|file| {
            let spellings = spellings.get(&plan.local_path(&file.path).to_lowercase());
            !saved_now.contains_key(&file.path) || spellings > Some(&1)
        });
        let is_short = survey.files.iter().any(|file| plan.owes(file)) || survey.unlisted_files > 0;
        let unexplained = || left_behind("they could not be copied, or keep changing".into());
        let shortfall = is_short.then(|| obstacle.unwrap_or_else(unexplained));
        Rescued { saved, remaining: survey, shortfall, failure }
    }

    /// Pulls the chosen files. A file that cannot be copied sets `obstacle` and does not stop the
    /// others. Only a broken connection or runtime is an error.
    async fn pull_batches(
        &self,
        session: &Session,
        plan: &RescuePlan<'_>,
        chosen: &[Unsaved],
        saved_now: &mut Versions,
        obstacle: &mut Option<Error>,
    ) -> Result<()> {
        let total: u64 = chosen.iter().map(|file| file.size).sum();
        let mut done = 0;
        for batch in batches(chosen, plan) {
            let (done_so_far, all) = (DecimalBytes(done), DecimalBytes(total));
            let step = format!("saving unsaved files: {done_so_far} of {all}");
            self.sessions.update(&session.id, Durability::Lazy, |it| it.step = step)?;
            let (prefix, local) = plan.route(&batch[0].path);
            let bytes: u64 = batch.iter().map(|file| file.size).sum();
            let remote = format!("/content/{prefix}");
            let request = Request {
                only: Some(batch.iter().map(|file| file.path[prefix.len()..].to_owned()).collect()),
                limits: Limits { max_total_bytes: bytes + ROOM_TO_GROW, ..Limits::default() },
                ..self.rescue_request(session, &local, &remote)?
            };
            match self.transfer(session, &request, &Meter::default()).await {
                Ok(pulled) => {
                    for file in pulled.report.files() {
                        let version = (file.version.size, file.version.digest);
                        saved_now.insert(format!("{prefix}{}", file.path), version);
                    }
                    *obstacle = obstacle.take().or(pulled.report.shortfall());
                }
                // The files were deleted after the survey, or their names cannot be sent.
                Err(error) if error.code() == Code::EmptySelection => {}
                Err(error) if is_about_the_files(&error) => *obstacle = Some(error),
                Err(error) => return Err(error),
            }
            done += bytes;
        }
        Ok(())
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

impl RescuePlan<'_> {
    /// Whether the rescue falls short if this file stays behind.
    fn owes(&self, file: &Unsaved) -> bool {
        (self.wants)(file) && (self.is_named || !file.is_linked)
    }

    /// The files to pull next, in order. If any wanted file is passed over, `obstacle` says why.
    fn choose(
        &self,
        survey: &Survey,
        saved: &Versions,
        obstacle: &mut Option<Error>,
    ) -> Vec<Unsaved> {
        let mut wanted = survey.files.clone();
        wanted.retain(|file| (self.wants)(file));
        let owed = wanted.iter().filter(|file| self.owes(file));
        let needed = owed.map(|file| file.size).fold(0, u64::saturating_add);
        let room = files::room_to_copy(self.into).unwrap_or(u64::MAX);
        // A file that is saved again replaces its earlier copy, and so is not counted twice.
        let mut spent: u64 = saved.values().map(|(size, _)| size).sum();
        for file in &wanted {
            spent -= saved.get(&self.local_path(&file.path)).map_or(0, |(size, _)| *size);
        }
        let allowed = self.most_bytes.map_or(u64::MAX, |most| most.saturating_sub(spent));
        if needed > room.min(allowed) {
            *obstacle = Some(if room < allowed {
                let (folder, room) = (self.into.display(), DecimalBytes(room));
                Error::new(Code::DiskFull, format!("the disk of {folder} has room for only {room}"))
            } else {
                let most = DecimalBytes(self.most_bytes.unwrap_or_default());
                left_behind(format!("they do not fit in COLAB_MCP_RESCUE_GB ({most})"))
            });
            if self.most_bytes.is_none() {
                return Vec::new();
            }
        }
        let mut chosen = unsaved::within_budget(wanted, room.min(allowed));
        let mut small = 0;
        let mut first: Vec<Unsaved> = chosen
            .extract_if(.., |file| {
                small += usize::from(file.is_small());
                file.is_small() && small <= SMALL_FILES_FIRST
            })
            .collect();
        first.append(&mut chosen);
        first
    }

    /// The start of the file's path that its pull leaves out, and the folder that the pull fills.
    fn route(&self, path: &str) -> (String, PathBuf) {
        match self.top.map(|top| format!("{top}/")) {
            Some(prefix) if path.starts_with(&prefix) => (prefix, self.into.to_owned()),
            Some(_) => (String::new(), self.into.join(OUTSIDE)),
            None => (String::new(), self.into.to_owned()),
        }
    }

    /// The file's path from `into`.
    fn local_path(&self, path: &str) -> String {
        match self.top {
            None => path.to_owned(),
            Some(top) => match inside(top, path) {
                Some(relative) => relative.to_owned(),
                None => format!("{OUTSIDE}/{path}"),
            },
        }
    }
}

/// Returns `path` relative to `folder`, or `None` if it lies outside that folder.
pub fn inside<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(folder)?.strip_prefix('/')
}

/// The weights and the newest small files: a model with what it needs, but not a data set.
pub fn most_precious(files: &[Unsaved]) -> BTreeSet<String> {
    let mut small: Vec<&Unsaved> = files.iter().filter(|file| file.is_small()).collect();
    small.sort_by_key(|file| Reverse(file.modified));
    small.truncate(SMALL_FILES_FIRST);
    let weights = files.iter().filter(|file| file.is_weights());
    weights.chain(small).map(|file| file.path.clone()).collect()
}

/// Groups of files that one pull can bring, the most wanted first.
fn batches<'a>(files: &'a [Unsaved], plan: &RescuePlan) -> Vec<Vec<&'a Unsaved>> {
    let mut batches = Vec::new();
    let mut rest = files;
    while !rest.is_empty() {
        let mut bytes = 0;
        let fitting = rest.iter().take(BATCH_FILES).take_while(|file| {
            bytes += file.size;
            bytes <= BATCH_BYTES
        });
        let (group, later) = rest.split_at(fitting.count().max(1));
        let (outside, inside) = group.iter().partition(|it| plan.route(&it.path).0.is_empty());
        batches.extend([inside, outside]);
        rest = later;
    }
    batches.retain(|batch: &Vec<_>| !batch.is_empty());
    batches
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
