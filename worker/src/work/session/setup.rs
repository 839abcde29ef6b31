//! Installs a new session's packages and runs its set-up commands.

use base::{Code, Error, Result, time};
use runs::{Pace, Submission, Task};
use runtime::Operation;
use store::{Durability, Phase, Run, Session, Status};

use crate::work::Work;

const LOG_TAIL_BYTES: u64 = 3000;

impl Work {
    /// Takes the session from `SettingUp` to `Ready`.
    pub(super) async fn set_up(&self, session: &Session) -> Result<()> {
        let wish = &session.wish;
        if let Some(workdir) = &wish.workdir {
            let make = Operation::new("sync_make_folder", serde_json::json!({"path": workdir}));
            self.agents.of(&session.id).call(&make).await?;
        }
        let install = [&session.installer[..], &wish.packages[..]].concat();
        let install =
            (!wish.packages.is_empty()).then_some(("installing packages".to_owned(), install));
        let commands = wish.setup.iter().enumerate().map(|(index, argv)| {
            (format!("running set-up command {} of {}", index + 1, wish.setup.len()), argv.clone())
        });
        for (index, (step, argv)) in install.into_iter().chain(commands).enumerate() {
            self.sessions.update(&session.id, Durability::Lazy, |it| it.step.clone_from(&step))?;
            let submission = Submission {
                // Whoever takes over this start joins the command, and does not repeat it.
                request_id: Some(format!("setup:{}:{index}", session.id)),
                label: Some(step.clone()),
                secrets: self.settings.secrets_named(&wish.secrets)?,
                ..Submission::new(Task::Process { argv, environment: Default::default() })
            };
            let mut watch = self.runs.start(session, submission, Pace::Steady)?;
            watch.complete().await;
            let run = watch.run();
            // The command is not at fault, and whoever asked may well try again.
            if run.state.never_started() {
                let unsent = Error::new(Code::NotSubmitted, run.state.message.unwrap_or_default());
                return Err(run.refusal.unwrap_or(unsent));
            }
            if run.state.status != Status::Succeeded {
                return Err(self.setup_failure(&step, run)?);
            }
        }
        let has_setup = !wish.packages.is_empty() || !wish.setup.is_empty();
        if has_setup && wish.attach.is_none() && session.loses_disk() && session.job.is_none() {
            self.mark_baseline(session).await?;
        }
        let ready = |session: &mut Session| {
            session.advance(Phase::Ready, "ready");
            session.used_at = time::now();
            session.ready_at = Some(session.used_at);
        };
        let session = self.sessions.update(&session.id, Durability::Synced, ready)?;
        tracing::info!(session = session.name, endpoint = session.endpoint(), "session ready");
        Ok(())
    }

    fn setup_failure(&self, step: &str, run: Run) -> Result<Error> {
        let text = self.runs.transcript(&run)?.text();
        let cause = match (run.state.message, run.state.exit_code) {
            (None, Some(code)) => format!("exit code {code}"),
            (message, _) => message.unwrap_or_default(),
        };
        Ok(Error::new(Code::SetupFailed, format!("{step} failed: {cause}"))
            .with("argv", run.argv)
            .with("run_id", run.id)
            .with("log_tail", text.shown(text.len().saturating_sub(LOG_TAIL_BYTES)..text.len())?))
    }
}
