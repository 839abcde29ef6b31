//! Lists and reads a runtime's files without copying them, and deletes what transfers left there.

use agent_client::Envelope;
use agent_client::operations::{DiscardStages, FolderListing, ListFolder, ReadPart};
use base::Result;
use bytes::Bytes;
use model::Session;

use crate::Transfers;

impl Transfers {
    pub async fn list_folder(
        &self,
        session: &Session,
        path: &str,
        offset: u64,
        limit: usize,
    ) -> Result<FolderListing> {
        let list = ListFolder { path: path.to_owned(), offset, limit };
        Ok(self.sessions.agent(&session.id).call(&list).await?)
    }

    /// Returns the size of the whole file, and up to `limit` of its bytes.
    pub async fn read_part(
        &self,
        session: &Session,
        path: &str,
        offset: u64,
        limit: usize,
    ) -> Result<(u64, Bytes)> {
        let read = Envelope::new(&ReadPart { path: path.to_owned(), offset, limit });
        let reply = self.sessions.agent(&session.id).send(&read).await?;
        Ok((reply.result.size, reply.content))
    }

    /// Deletes transfers' staging paths on the runtime. Returns whether each one existed.
    pub async fn discard_stages(&self, session: &Session, paths: Vec<String>) -> Result<Vec<bool>> {
        Ok(self.sessions.agent(&session.id).call(&DiscardStages { paths }).await?.present)
    }
}
