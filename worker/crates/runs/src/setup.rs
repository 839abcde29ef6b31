//! Installs a new session's packages and runs its set-up commands.

use base::{Code, Error, Result};
use model::{Run, Session, Status};
use store::Durability;

use crate::{Pace, Runs, Submission, Task};

const LOG_TAIL_BYTES: u64 = 3000;

impl Runs {
    pub(crate) async fn install_and_set_up(&self, session: &Session) -> Result<()> {
        let spec = &session.spec;
        let installer = session.machine().map_or(&[][..], |machine| &machine.installer);
        let install = [installer, &spec.packages[..]].concat();
        let install =
            (!spec.packages.is_empty()).then_some(("installing packages".to_owned(), install));
        let commands = spec.setup.iter().enumerate().map(|(index, argv)| {
            (format!("running set-up command {} of {}", index + 1, spec.setup.len()), argv.clone())
        });
        for (index, (step, argv)) in install.into_iter().chain(commands).enumerate() {
            self.sessions.update(&session.id, Durability::Lazy, |it| it.step.clone_from(&step))?;
            let submission = Submission {
                // A fixed id, so a process that takes over the set-up joins this command's run.
                request_id: Some(format!("{}{}:{index}", Run::SETUP, session.id)),
                label: Some(step.clone()),
                secrets: self.settings.secrets_named(&spec.secrets)?,
                ..Submission::new(Task::Process { argv, environment: Default::default() })
            };
            let mut watch = self.start(session, submission, Pace::Steady)?;
            watch.complete().await;
            let run = watch.run();
            // The command never started, so report the sending error, which the caller may retry.
            if run.state.never_started() {
                return Err(run.why_never_started());
            }
            if run.state.status != Status::Succeeded {
                return Err(self.setup_failure(&step, run)?);
            }
        }
        Ok(())
    }

    fn setup_failure(&self, step: &str, run: Run) -> Result<Error> {
        let text = self.transcript(&run)?.text();
        let cause = match (run.state.message.clone(), run.state.exit_code()) {
            (None, Some(code)) => format!("exit code {code}"),
            (message, _) => message.unwrap_or_default(),
        };
        Ok(Error::new(Code::SetupFailed, format!("{step} failed: {cause}"))
            .with("argv", run.command().map(|command| &command.argv))
            .with("run_id", &run.id)
            .with("log_tail", text.shown(text.len().saturating_sub(LOG_TAIL_BYTES)..text.len())?))
    }
}
