//! The state machine against a model of a provider, a store and a program, in
//! which the server dies, the runtime goes and the network fails at any step.

use std::collections::BTreeSet;
use std::time::Duration;

use base::time::{Timestamp, between};
use colab_mcp_jobs::machine::{self as jobs, Action, ActionResult, Facts, Process, StartFailure};
use fastrand::Rng;
use model::job::{Cancel, Checkpoint, Job, Limits, Stage};
use model::{Cause, Ending, State, Status};

const STEP: Duration = Duration::from_secs(5);
/// How long the program runs, in steps.
const PROGRAM_LENGTH: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// The server dies with an action under way, before it has had any effect.
    DieBefore,
    /// It dies after the action's effect, and before the outcome is stored.
    DieAfter,
    Reclaim,
    /// The provider kills the program, and takes the runtime a step later.
    KillThenReclaim,
    Offline,
    Sleep,
    NoStock,
    Cancel,
    ForceCancel,
    /// The results cannot be written from now on.
    Unwritable,
    /// The program exits with 1.
    Crash,
    /// It hangs, where no signal reaches it.
    Hang,
    /// The runtime asks the program to stop before its walltime, and it saves and exits with 0.
    Walltime,
    /// The program cannot load the checkpoint that is the newest now.
    BadCheckpoint,
}

const FAULTS: [Fault; 14] = {
    use Fault::*;
    [
        DieBefore,
        DieAfter,
        Reclaim,
        KillThenReclaim,
        Offline,
        Sleep,
        NoStock,
        Cancel,
        ForceCancel,
        Unwritable,
        Crash,
        Hang,
        Walltime,
        BadCheckpoint,
    ]
};

/// One session, with the true state of its machine and what the store knows of it.
#[derive(Default)]
struct Attempt {
    is_alive: bool,
    is_doomed: bool,
    is_stuck: bool,
    restored: Option<u32>,
    progress: u32,
    exit_code: Option<i32>,
    was_signalled: bool,
    is_out_of_time: bool,
    launches: u32,
    facts: Facts,
}

struct World {
    now: Timestamp,
    job: Job,
    attempts: Vec<Attempt>,
    bad_checkpoints: BTreeSet<u32>,
    has_artifacts: bool,
    offline_steps: u32,
    refusals: u32,
    is_unwritable: bool,
    faults: BTreeSet<Fault>,
    /// The time that runtimes were held while we could have released them.
    billed: Duration,
}

impl World {
    fn new(max_restarts: usize, max_time: Duration) -> Self {
        let (checkpoint_every, hold) = (Some(4 * STEP), 20 * STEP);
        let limits = Limits { checkpoint_every, max_restarts, max_time, hold, ..Limits::default() };
        Self {
            now: Timestamp::UNIX_EPOCH,
            job: Job { limits, ..Job::default() },
            attempts: Vec::new(),
            bad_checkpoints: BTreeSet::new(),
            has_artifacts: false,
            offline_steps: 0,
            refusals: 0,
            is_unwritable: false,
            faults: BTreeSet::new(),
            billed: Duration::ZERO,
        }
    }

    /// Returns how many steps the job took.
    fn run(&mut self, mut fault_at: impl FnMut(usize) -> Option<Fault>) -> usize {
        for step in 0..5000 {
            if self.job.stage == Stage::Ended {
                self.check_the_end();
                return step;
            }
            self.step(fault_at(step));
            let alive = self.attempts.iter().filter(|attempt| attempt.is_alive).count();
            assert!(alive <= 1, "it holds {alive} runtimes");
            assert!(alive == 0 || self.job.holds_slot(), "it holds a runtime with no slot");
        }
        panic!("it never ended: {:?}", self.job);
    }

    fn step(&mut self, fault: Option<Fault>) {
        self.pass_time();
        fault.into_iter().for_each(|fault| self.strike(fault));
        self.offline_steps = self.offline_steps.saturating_sub(1);
        if self.offline_steps == 0 {
            self.listen();
            self.billed += STEP * self.attempts.iter().filter(|it| it.is_alive).count() as u32;
        }
        let facts = self.job.attempt().and(self.attempts.last()).map(|it| it.facts.clone());
        let facts = facts.unwrap_or_default();
        jobs::advance(&mut self.job, &facts, self.now);
        let settled = self.job.clone();
        jobs::advance(&mut self.job, &facts, self.now);
        assert_eq!(self.job, settled, "the same facts moved it twice");

        let next = jobs::next(&self.job, &facts, self.now);
        assert!(next.wake_at.is_none_or(|at| at > self.now), "it would spin: {:?}", self.job);
        let Some(action) = next.action.filter(|_| fault != Some(Fault::DieBefore)) else { return };
        let outcome = match self.offline_steps {
            0 => self.perform(action),
            _ => ActionResult::Excused("no network".into()),
        };
        if fault != Some(Fault::DieAfter) {
            jobs::record(&mut self.job, &facts, action, outcome, self.now);
        }
    }

    fn pass_time(&mut self) {
        self.now += STEP;
        let Some(attempt) = self.attempts.last_mut().filter(|it| it.is_alive) else { return };
        attempt.is_alive = !attempt.is_doomed;
        if attempt.launches > 0 && attempt.exit_code.is_none() && !attempt.is_stuck {
            attempt.progress += 1;
            attempt.exit_code = (attempt.progress >= PROGRAM_LENGTH).then_some(0);
        }
    }

    fn strike(&mut self, fault: Fault) {
        self.faults.insert(fault);
        let mut nobody = Attempt::default();
        let attempt = self.attempts.last_mut().unwrap_or(&mut nobody);
        let is_running = attempt.is_alive && attempt.launches > 0 && attempt.exit_code.is_none();
        match fault {
            Fault::Reclaim => attempt.is_alive = false,
            Fault::KillThenReclaim if is_running => {
                (attempt.exit_code, attempt.is_doomed) = (Some(-9), true)
            }
            Fault::Walltime if is_running && !attempt.is_stuck => {
                (attempt.exit_code, attempt.was_signalled) = (Some(0), true);
                attempt.is_out_of_time = true;
            }
            Fault::BadCheckpoint if self.job.checkpoint.is_some() => {
                self.bad_checkpoints.insert(progress_of(&self.job));
            }
            Fault::Hang => attempt.is_stuck = true,
            Fault::Crash if is_running => attempt.exit_code = Some(1),
            // Both last longer than a runtime is held for its results.
            Fault::Offline => self.offline_steps = 40,
            Fault::Sleep => (0..1000).for_each(|_| self.pass_time()),
            Fault::NoStock => self.refusals += 3,
            Fault::Cancel => self.job.cancel = self.job.cancel.max(Some(Cancel::Gentle)),
            Fault::ForceCancel => self.job.cancel = Some(Cancel::Forced),
            Fault::Unwritable => self.is_unwritable = true,
            _ => {}
        }
    }

    /// Updates the facts, as the background tasks of a session and its process would.
    fn listen(&mut self) {
        let Some(attempt) = self.attempts.last_mut() else { return };
        let Facts { runtime, process, .. } = &mut attempt.facts;
        let open = process.as_mut().filter(|process| !process.state.has_ended());
        if !attempt.is_alive && runtime.delivered.is_some() && !runtime.is_released {
            runtime.loss = Some((Cause::RuntimeLost, "it was reclaimed".into()));
            open.into_iter()
                .for_each(|it| it.state.end(Status::Lost, Cause::RuntimeLost, "gone".into()));
        } else if let Some(process) = open.filter(|_| attempt.is_alive) {
            process.seen_at = Some(self.now);
            let status = match attempt.exit_code {
                None => return,
                Some(_) if attempt.is_out_of_time => Status::Cancelled,
                Some(0) => Status::Succeeded,
                Some(_) if attempt.was_signalled => Status::Cancelled,
                Some(_) => Status::Failed,
            };
            let ending = Ending {
                at: if attempt.restored == Some(attempt.progress) { 0 } else { i64::MAX },
                cause: attempt.is_out_of_time.then_some(Cause::Walltime),
                exit_code: attempt.exit_code,
                signalled: attempt.was_signalled,
            };
            process.state =
                State { status, started_at: Some(0), ending: Some(ending), ..State::default() };
        }
    }

    fn perform(&mut self, action: Action) -> ActionResult {
        if action == Action::Admit {
            assert!(self.attempts.iter().all(|attempt| attempt.facts.runtime.is_released));
            assert!(self.job.cancel.is_none(), "a cancelled job asked for a runtime");
            self.attempts.push(Attempt::default());
            jobs::admit(&mut self.job, &self.attempts.len().to_string().into());
            return ActionResult::Done;
        }
        let attempt = self.attempts.last_mut().unwrap();
        let runtime = &mut attempt.facts.runtime;
        match action {
            Action::Start if runtime.delivered.is_some() => runtime.is_ready = attempt.is_alive,
            Action::Start if self.refusals > 0 => {
                self.refusals -= 1;
                runtime.failure = Some(StartFailure::Refused("no stock".into()));
            }
            Action::Start => {
                (attempt.is_alive, runtime.delivered) = (true, Some(("T4".into(), None)))
            }
            Action::Release => {
                (attempt.is_alive, runtime.is_stopping, runtime.is_released) = (false, true, true)
            }
            _ if !attempt.is_alive || attempt.is_doomed => {
                return ActionResult::Failed("no answer".into());
            }
            Action::Prepare => {
                assert_eq!(attempt.launches, 0, "the files were replaced under the program");
                attempt.restored = Some(progress_of(&self.job));
            }
            Action::Launch => {
                attempt.progress = attempt.restored.expect("it was launched without its files");
                attempt.launches += 1;
                attempt.exit_code = self.bad_checkpoints.contains(&attempt.progress).then_some(1);
                let state = State { status: Status::Running, ..State::default() };
                attempt.facts.process =
                    Some(Process { id: "run".into(), state, seen_at: Some(self.now) });
            }
            Action::Terminate | Action::Kill if attempt.is_stuck => {}
            Action::Terminate if attempt.progress.is_multiple_of(2) => {} // It does not listen.
            Action::Terminate | Action::Kill => {
                attempt.was_signalled |= attempt.exit_code.is_none();
                // Some programs leave cleanly when they are told to.
                attempt.exit_code.get_or_insert(if attempt.progress % 4 == 1 { 0 } else { -15 });
            }
            Action::Checkpoint => adopt(&mut self.job, attempt.progress, self.now),
            Action::Save if self.job.outcome.is_none() => {
                adopt(&mut self.job, attempt.progress, self.now)
            }
            Action::Save if self.is_unwritable => return ActionResult::Failed("disk full".into()),
            Action::Save => self.has_artifacts = attempt.exit_code == Some(0),
            Action::Admit => unreachable!(),
        }
        ActionResult::Done
    }

    fn check_the_end(&self) {
        let (job, struck) = (&self.job, |fault| self.faults.contains(&fault));
        let verdict = job.outcome.as_ref().expect("it ended with no verdict");
        let delivered =
            self.attempts.iter().filter(|it| it.facts.runtime.delivered.is_some()).count();
        assert!(self.attempts.iter().all(|it| !it.is_alive), "a runtime leaked");
        assert!(self.attempts.iter().all(|it| it.launches <= 1), "an attempt ran twice");
        let fallbacks = job.attempts.iter().filter(|it| jobs::was_refused_checkpoint(it)).count();
        let most = job.limits.max_restarts + 1 + fallbacks;
        assert!(fallbacks <= 1 && delivered <= most && delivered == job.attempts.len(), "{job:?}");
        assert!(
            self.billed <= job.limits.max_time + job.limits.hold + 100 * STEP,
            "it was billed {:?} after {:?}: {job:?}",
            self.billed,
            self.faults
        );
        let failed_by_itself = |it: &Attempt| {
            it.facts.process.as_ref().is_some_and(|it| it.state.exit_code() == Some(1))
        };
        let retried = self.attempts.iter().rev().skip(1).filter(|it| failed_by_itself(it));
        assert_eq!(retried.count().max(fallbacks), fallbacks, "a failure was retried");
        let was_taken =
            struck(Fault::Reclaim) || struck(Fault::KillThenReclaim) || struck(Fault::Walltime);
        assert!(was_taken || delivered <= 1, "it took a second runtime with the first not lost");

        let exit_code = self.attempts.last().and_then(|attempt| attempt.exit_code);
        let is_true = match (verdict.status, &verdict.cause) {
            (Status::Succeeded, _) => {
                self.has_artifacts && self.attempts.last().unwrap().progress >= PROGRAM_LENGTH
            }
            (Status::Cancelled, _) => job.cancel.is_some(),
            (Status::Lost, _) => was_taken && delivered == most,
            (Status::Failed, None) => exit_code == Some(1) || job.cancel == Some(Cancel::Forced),
            (Status::Failed, Some(Cause::MaxHours)) => {
                jobs::time_used(job, self.now) >= job.limits.max_time
            }
            (Status::Failed, Some(Cause::NoRuntime)) => {
                struck(Fault::NoStock)
                    && between(Timestamp::UNIX_EPOCH, self.now) > job.limits.max_time / 2
            }
            (Status::Failed, Some(Cause::ResultsNotDelivered)) => {
                self.is_unwritable || job.cancel == Some(Cancel::Forced)
            }
            _ => false,
        };
        assert!(is_true, "{verdict:?} is not what happened: {:?}, {job:?}", self.faults);
    }

    fn status(&self) -> Status {
        self.job.outcome.as_ref().unwrap().status
    }
}

/// How far the checkpoint at home had come.
fn progress_of(job: &Job) -> u32 {
    job.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.id.parse().unwrap())
}

fn adopt(job: &mut Job, progress: u32, now: Timestamp) {
    if progress != progress_of(job) {
        let (id, taken_at, newest, saved_at) = (progress.to_string(), now, None, None);
        let new = Checkpoint { id, files: 1, bytes: 1, taken_at, newest, saved_at, is_guess: true };
        job.previous_checkpoint = job.checkpoint.replace(new);
    }
}

const AMPLE: Duration = Duration::from_secs(3000);

#[test]
fn any_two_faults_at_any_two_steps_leave_a_true_end_and_no_runtime() {
    use Fault::*;
    let steps = World::new(3, AMPLE).run(|_| None);
    let survivable = [DieBefore, DieAfter, Reclaim, KillThenReclaim, Offline, NoStock, Walltime];
    let faults = || FAULTS.into_iter().filter(|fault| *fault != Sleep);
    for (first, second) in faults().flat_map(|a| faults().map(move |b| (a, b))) {
        for (at, gap) in (0..steps).flat_map(|at| [1, 2, 3, 7, 20].map(|gap| (at, gap))) {
            let mut world = World::new(3, AMPLE);
            println!("{first:?} at {at}, {second:?} at {}", at + gap);
            world.run(|step| {
                [(at, first), (at + gap, second)].into_iter().find(|it| it.0 == step).map(|it| it.1)
            });
            if survivable.contains(&first) && survivable.contains(&second) {
                assert_eq!(world.status(), Status::Succeeded, "{:?}", world.job);
            }
        }
    }
}

#[test]
fn storms_of_faults_leave_a_true_end_and_no_runtime() {
    let mut ends = BTreeSet::new();
    for seed in 0..3000 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let kinds = random.choose_multiple(FAULTS, 1 + seed as usize % 5);
        let max_time = if random.bool() { AMPLE } else { STEP * random.u32(5..100) };
        let (mut world, odds) = (World::new(random.usize(..4), max_time), random.u32(3..40));
        world.run(|step| {
            (step < 150 && random.u32(..odds) == 0).then(|| *random.choice(&kinds).unwrap())
        });
        ends.insert(world.job.outcome.unwrap().cause.map_or(String::new(), |it| it.to_string()));
    }
    let all = [
        "",
        "cancelled",
        "max_hours",
        "no_runtime",
        "results_not_delivered",
        "runtime_lost",
        "walltime",
    ];
    assert_eq!(ends, all.map(str::to_owned).into(), "the storms must reach every end");
}

#[test]
fn a_restart_goes_on_from_the_last_checkpoint() {
    let mut world = World::new(3, AMPLE);
    world.run(|step| (step == 20).then_some(Fault::Reclaim));
    let (first, second) = (&world.attempts[0], &world.attempts[1]);
    assert!(first.progress - second.restored.unwrap() <= 5 && second.restored > Some(0));
}

#[test]
fn checkpoints_begin_soon_after_each_launch_and_slow_down_to_their_interval() {
    let seconds_between_looks = |every: u64| {
        let mut world = World::new(3, AMPLE);
        world.job.limits.checkpoint_every = Some(Duration::from_secs(every));
        world.run(|step| (step == 20).then_some(Fault::Reclaim));
        let (mut job, mut now) = (world.job, world.now);
        let mut action = Action::Prepare;
        [(); 25].map(|()| {
            jobs::record(&mut job, &Facts::default(), action, ActionResult::Done, now);
            let pause = between(now, job.checkpoint_due.unwrap());
            (action, now) = (Action::Checkpoint, now + pause);
            pause.as_secs()
        })
    };
    let usual = seconds_between_looks(60);
    assert!(usual.is_sorted() && (usual[0], usual[24]) == (3, 60), "{usual:?}");
    assert_eq!(seconds_between_looks(1), [1; 25]);
    assert_eq!(seconds_between_looks(3600)[0], 180);
}

#[test]
fn a_restart_that_fails_on_the_newest_checkpoint_tries_the_one_before_once() {
    for (bad_steps, status) in [(&[20][..], Status::Succeeded), (&[16, 20], Status::Failed)] {
        let mut world = World::new(1, AMPLE);
        world.run(|step| match step {
            21 => Some(Fault::Reclaim),
            _ => bad_steps.contains(&step).then_some(Fault::BadCheckpoint),
        });
        assert_eq!((world.status(), world.attempts.len()), (status, 3), "{:?}", world.job);
        assert!(world.attempts[2].restored < world.attempts[1].restored);
        assert!(world.job.results.warnings[0].contains("from the one before"));
    }
}

#[test]
fn a_program_that_saves_for_a_walltime_goes_on_from_that_very_save() {
    let mut world = World::new(3, AMPLE);
    world.run(|step| (step == 19).then_some(Fault::Walltime));
    assert_eq!(world.attempts[1].restored, Some(world.attempts[0].progress));
    assert_eq!(world.job.attempts[0].loss.as_deref(), Some("walltime"));

    let launched = |seconds_left: u64| {
        let mut attempt = world.job.attempts[0].clone();
        attempt.launched_at = Some(Timestamp::UNIX_EPOCH);
        let ends_at = Timestamp::UNIX_EPOCH + Duration::from_secs(seconds_left);
        jobs::stop_at(&attempt, Some(ends_at)).unwrap().as_second()
    };
    assert_eq!([launched(3600), launched(60)], [3510, 40]);
}

#[test]
fn only_progress_starts_the_hold_on_undelivered_results_again() {
    let failed = || ActionResult::Failed("disk full".into());
    // How often a laptop wakes, and tries in vain, before it lets the runtime go.
    let wakes = |minutes_asleep: u64, first_try: ActionResult| {
        let mut world = World::new(3, AMPLE);
        world.job.limits.hold = Duration::from_secs(1800);
        world.is_unwritable = true;
        while world.job.retry.is_none() {
            world.step(None);
        }
        let facts = world.attempts[0].facts.clone();
        (1..100).find(|_| {
            world.now += Duration::from_secs(60 * minutes_asleep);
            for result in [first_try.clone(), failed()] {
                jobs::record(&mut world.job, &facts, Action::Save, result, world.now);
            }
            jobs::advance(&mut world.job, &facts, world.now);
            world.job.stage == Stage::Releasing
        })
    };
    assert_eq!(wakes(3, failed()), Some(10));
    assert_eq!(wakes(3, ActionResult::Excused("no network".into())), Some(10));
    assert_eq!(wakes(480, failed()), Some(6));
    assert_eq!(wakes(40, ActionResult::Excused("no network".into())), Some(6));
    assert_eq!(wakes(40, ActionResult::Progressed("cut".into())), None);
}

#[test]
fn a_cancelled_transfer_gets_one_whole_hold_however_long_it_ran() {
    let mut world = World::new(3, AMPLE);
    world.is_unwritable = true;
    while world.job.retry.is_none() {
        world.step(None);
    }
    let (facts, hold) = (world.attempts[0].facts.clone(), world.job.limits.hold);
    let cancel_after = |world: &mut World, time: Duration| {
        world.now += time;
        let cancelled = ActionResult::Cancelled("it was cancelled".into());
        jobs::record(&mut world.job, &facts, Action::Save, cancelled, world.now);
        jobs::advance(&mut world.job, &facts, world.now);
        world.job.stage
    };
    assert_eq!(cancel_after(&mut world, hold + STEP), Stage::Saving);
    let next = jobs::next(&world.job, &facts, world.now);
    assert_eq!((next.action, next.wake_at), (None, Some(world.now + hold)));
    assert_eq!(cancel_after(&mut world, hold + STEP), Stage::Releasing);
}

#[test]
fn a_program_that_finished_while_this_machine_slept_past_its_limit_has_succeeded() {
    let mut world = World::new(3, 60 * STEP);
    world.run(|step| (step == 10).then_some(Fault::Sleep));
    assert_eq!((world.status(), world.attempts.len()), (Status::Succeeded, 1));
}

#[test]
fn a_runtime_that_went_while_this_machine_slept_before_the_launch_does_not_use_up_the_time() {
    let mut world = World::new(3, 60 * STEP);
    (0..3).for_each(|_| world.step(None));
    assert_eq!(world.job.stage, Stage::Starting);
    world.strike(Fault::Reclaim);
    world.strike(Fault::Sleep);
    // The limit is met before anything has asked the provider.
    let facts = world.attempts[0].facts.clone();
    jobs::advance(&mut world.job, &facts, world.now);
    world.run(|_| None);
    assert_eq!((world.status(), world.attempts.len()), (Status::Succeeded, 2));
}
