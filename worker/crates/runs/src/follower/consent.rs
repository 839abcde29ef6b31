//! Answers a cell that asks for the user's Google credentials, as mounting Drive does.

use agent_client::Agent;
use agent_client::operations::AnswerRequest;
use base::{Error, Result};
use model::CredentialRequest;
use providers::Consent;

use super::Follower;

impl Follower {
    /// Answers the run's request for credentials, unless its id is `answered`. If a person must
    /// give consent, the cell does not wait: it fails with the link, and has to be run again.
    pub async fn answer_request(&self, agent: &Agent, answered: &mut Option<i64>) {
        let Some(request) =
            self.run().state.request.filter(|request| *answered != Some(request.id))
        else {
            return;
        };
        let error = match self.authorize(&request).await {
            Ok(Consent::Granted) => None,
            Ok(Consent::Needed(url)) => Some(format!(
                "colab-mcp: a person must open this link and allow access; then run the cell again: {url}"
            )),
            Err(error) => {
                Some(base::secret::scrub(&format!("colab-mcp: {error}. {}", error.hint())))
            }
        };
        let answer = AnswerRequest { run: self.id.clone(), request: request.id, failure: error };
        if agent.call(&answer).await.is_ok() {
            *answered = Some(request.id);
        }
    }

    async fn authorize(&self, request: &CredentialRequest) -> Result<Consent> {
        let session = self.sessions.get(self.run().session_id()?)?;
        let endpoint = session.endpoint().ok_or_else(|| Error::internal("no runtime"))?;
        let provider = self.sessions.provider(&session.provider)?;
        let Some(credentials) = provider.credentials() else {
            let message = format!("this provider cannot grant `{}`", request.kind);
            return Err(Error::new(base::Code::NotSupported, message));
        };
        let consent = credentials.authorize(endpoint, &request.kind).await?;
        if let Consent::Needed(url) = &consent {
            self.update_execution(|execution| execution.consent_url = Some(url.clone()))?;
        }
        Ok(consent)
    }
}
