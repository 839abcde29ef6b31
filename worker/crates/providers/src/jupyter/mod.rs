//! The `jupyter` provider: a server that someone else started, by URL and token.
//!
//! There is no way to list such servers, and one that does not answer may only have lost its
//! tunnel. So a runtime counts as gone only once we have released it.

mod address;
mod attachment;
mod options;
mod settings;

use std::sync::Arc;

use async_trait::async_trait;
use base::settings::PREFIX;
use base::{Code, Error, Result, Settings};
use model::{AllocationRequest, Options, Owner, Runtime, Server};

use self::attachment::{AS_IT_IS, Attachment, Attachments};
use self::options::{Address, JupyterArguments};
use crate::settings::Declaration;
use crate::{
    Addresses, AllocateError, Capacity, Definition, Facts, Listing, Provider, Report, arguments,
};

const NAME: &str = "jupyter";

pub static DEFINITION: Definition = Definition {
    facts: Facts {
        name: NAME,
        default_hardware: AS_IT_IS,
        allocates: false,
        rents_runtimes: false,
        reclaims_idle: false,
        shares_disk: false,
        uses_sign_in: false,
        image_folders: &[],
    },
    open,
    arguments: Some(arguments::Declaration::of::<JupyterArguments>()),
    settings: Some(Declaration { topics: settings::TOPICS, parse: settings::parse }),
    variables: &[],
};

struct Jupyter {
    settings: Arc<Settings>,
    attachments: Attachments,
}

fn open(settings: &Arc<Settings>) -> Arc<dyn Provider> {
    let attachments = Attachments::under(&settings.state_dir);
    Arc::new(Jupyter { settings: settings.clone(), attachments })
}

impl Jupyter {
    /// Tries each possible base URL, and returns the first whose server accepts the token.
    async fn locate(&self, options: &Options, earlier: Option<&Attachment>) -> Result<Attachment> {
        let mut failures = Vec::new();
        let address = options.get(NAME)?;
        for mut guess in address::guesses(&address, self.settings.section(), earlier)? {
            let Err(error) = jupyter::Client::new(&guess.server).examine().await else {
                guess.server.kernelspec =
                    Some(jupyter::Client::new(&guess.server).python_kernelspec().await?);
                return Ok(guess);
            };
            // If the host did not answer at all, stop: trying another path would only
            // double the wait.
            let is_silent = error.detail("http_status").is_none();
            failures.push(explained(error, &guess));
            if is_silent {
                break;
            }
        }
        // Report a rejected token ahead of other errors: it comes from Jupyter itself, so that
        // attempt had the right URL.
        let rank = |error: &Error| match error.code() {
            Code::JupyterTokenRefused => 0,
            _ => 1,
        };
        Err(failures.into_iter().min_by_key(rank).unwrap_or_else(|| Error::internal("no guess")))
    }

    async fn relocate(&self, endpoint: &str, options: &Options) -> Result<Attachment> {
        self.locate(options, Some(&self.attachment(endpoint)?)).await
    }

    fn attachment(&self, endpoint: &str) -> Result<Attachment> {
        let gone = || Error::new(Code::AssignmentGone, format!("{endpoint} is not attached"));
        self.attachments.get(endpoint)?.ok_or_else(gone)
    }

    fn runtime(&self, endpoint: &str) -> Result<Option<Runtime>> {
        Ok(self.attachments.get(endpoint)?.map(|attachment| attachment.runtime(endpoint)))
    }
}

#[async_trait]
impl Provider for Jupyter {
    fn facts(&self) -> &'static Facts {
        &DEFINITION.facts
    }

    fn check(&self, request: &AllocationRequest) -> Result<()> {
        if request.hardware != AS_IT_IS || request.root.is_some() {
            let message = "the jupyter provider takes a server as it is";
            return Err(Error::new(Code::NotSupported, message).with_hint(
                "Leave gpu, high_memory and root out. colab_inspect shows the server's hardware, \
                 and `workdir` picks a folder on it.",
            ));
        }
        Ok(())
    }

    async fn owner(&self) -> Result<Owner> {
        Ok(Owner { id: "jupyter".to_owned(), label: "the holder of a server's token".to_owned() })
    }

    async fn allocate(
        &self,
        key: &str,
        request: &AllocationRequest,
        report: Report<'_>,
    ) -> Result<Runtime, AllocateError> {
        let attach = async {
            let endpoint = attachment::endpoint(key)?;
            if let Some(runtime) = self.runtime(&endpoint)? {
                return Ok(runtime);
            }
            report("looking for the Jupyter server");
            let attachment = self.locate(&request.options, None).await?;
            self.attachments.put(&endpoint, &attachment)?;
            Ok(attachment.runtime(&endpoint))
        };
        attach.await.map_err(AllocateError::Refused)
    }

    async fn find(&self, key: &str, _request: &AllocationRequest) -> Result<Option<Runtime>> {
        self.runtime(&attachment::endpoint(key)?)
    }

    async fn list(&self) -> Result<Listing> {
        let endpoints = self.attachments.endpoints()?;
        let runtimes = endpoints.iter().filter_map(|endpoint| self.runtime(endpoint).transpose());
        Ok(Listing { runtimes: runtimes.collect::<Result<_>>()?, owner: self.owner().await? })
    }

    async fn release(&self, endpoint: &str) -> Result<()> {
        self.attachments.remove(endpoint)
    }

    async fn capacity(&self) -> Result<Capacity> {
        Ok(Capacity::default())
    }

    /// Makes a request to the server. JupyterHub counts that as activity, and so does not cull it.
    async fn ping(&self, endpoint: &str) -> Result<()> {
        jupyter::Client::new(&self.attachment(endpoint)?.server).examine().await.map(drop)
    }

    fn addresses(&self) -> Option<&dyn Addresses> {
        Some(self)
    }
}

#[async_trait]
impl Addresses for Jupyter {
    async fn try_address(&self, endpoint: &str, change: &Options) -> Result<Runtime> {
        Ok(self.relocate(endpoint, change).await?.runtime(endpoint))
    }

    async fn readdress(&self, endpoint: &str, change: &Options) -> Result<Runtime> {
        let attachment = self.relocate(endpoint, change).await?;
        self.attachments.put(endpoint, &attachment)?;
        Ok(attachment.runtime(endpoint))
    }

    fn after_change(
        &self,
        options: &Options,
        change: &Options,
        reached: &Server,
    ) -> Result<Options> {
        let (old, new): (Address, Address) = (options.get(NAME)?, change.get(NAME)?);
        let in_use = old.token.filter(|token| token == reached.access.token());
        let mut options = options.clone();
        options.set(NAME, &Address { url: new.url.or(old.url), token: new.token.or(in_use) })?;
        Ok(options)
    }

    fn without_token(&self, options: &Options) -> Result<Options> {
        let mut options = options.clone();
        if options.has(NAME) {
            let address: Address = options.get(NAME)?;
            options.set(NAME, &Address { token: None, ..address })?;
        }
        Ok(options)
    }
}

fn explained(error: Error, guess: &Attachment) -> Error {
    let server = &guess.server;
    if error.code() != Code::JupyterTokenRefused || !server.access.token().expose().is_empty() {
        return error;
    }
    Error::new(error.code(), format!("{} wants a token, and none was given", server.url))
        .with_hint(format!("Give `token`. {PREFIX}JUPYTER_TOKEN goes only to {PREFIX}JUPYTER_URL."))
}
