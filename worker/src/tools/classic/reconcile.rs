use base::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sessions::StopRequest;

use crate::render;
use crate::render::Reply;
use crate::tools::{Call, Effect, Tool};

/// Compare this server's sessions with the runtimes that the providers list. Reports stale
/// sessions, whose runtime is gone, and orphans: live runtimes with no session, such as one open in
/// a browser. Changes nothing by default.
#[derive(Deserialize, JsonSchema)]
pub struct Reconcile {
    /// Stop tracking the sessions whose runtime is gone.
    #[serde(default)]
    forget_stale: bool,
    /// Release every runtime that has no session, destroying whatever someone has running there.
    #[serde(default)]
    release_orphans: bool,
}

/// The stale sessions and orphaned runtimes that `colab_reconcile` found, and what it did with
/// them.
#[derive(Default, Serialize)]
pub struct Report {
    stale_sessions: Vec<StaleSession>,
    orphan_endpoints: Vec<String>,
    forgotten_sessions: Vec<String>,
    released_orphans: Vec<String>,
    errors: Vec<EndpointError>,
}

/// A tracked session whose runtime is gone.
#[derive(Serialize)]
struct StaleSession {
    session: String,
    endpoint: Option<String>,
}

/// An error from checking or releasing a runtime. `endpoint` is `None` if the whole provider
/// failed.
#[derive(Serialize)]
struct EndpointError {
    endpoint: Option<String>,
    error: String,
}

impl Report {
    fn failed(&mut self, endpoint: Option<&str>, error: &Error) {
        self.errors.push(EndpointError {
            endpoint: endpoint.map(str::to_owned),
            error: error.to_string(),
        });
    }
}

impl Tool for Reconcile {
    const NAME: &str = "colab_reconcile";
    const EFFECT: Effect = Effect::Destroys;
    type Output = Report;

    async fn call(self, call: &Call) -> Result<Reply<Report>> {
        let mut report = Report::default();
        let providers = &call.settings.providers;
        for provider in providers {
            match self.reconcile(call, provider, &mut report).await {
                Err(error) if providers.len() > 1 => report.failed(None, &error),
                outcome => outcome?,
            }
        }
        for record in call.sessions.unreadable()? {
            let endpoint = render::unreadable::session(&record).endpoint;
            report.failed(endpoint.as_deref(), &record.error());
        }
        Ok(Reply::new(report))
    }
}

impl Reconcile {
    async fn reconcile(&self, call: &Call, provider: &str, report: &mut Report) -> Result<()> {
        let survey = call.sessions.reconcile(provider).await?;
        for (session, doubt) in &survey.sessions {
            if let Some(error) = doubt {
                report.failed(session.endpoint(), error);
            } else if session.is_gone() {
                report.stale_sessions.push(StaleSession {
                    session: session.name.clone(),
                    endpoint: session.endpoint().map(str::to_owned),
                });
                if self.forget_stale {
                    match call
                        .lifecycle
                        .stop(session, StopRequest::forced("its runtime was gone"))
                        .await
                    {
                        Ok(ended) => report.forgotten_sessions.push(ended.name),
                        Err(error) => report.failed(session.endpoint(), &error),
                    }
                }
            }
        }
        for endpoint in survey.orphans.into_iter().map(|runtime| runtime.endpoint) {
            if self.release_orphans {
                match call.sessions.release_endpoint(provider, &survey.owner, &endpoint).await {
                    Ok(()) => report.released_orphans.push(endpoint.clone()),
                    Err(error) => report.failed(Some(&endpoint), &error),
                }
            }
            report.orphan_endpoints.push(endpoint);
        }
        Ok(())
    }
}
