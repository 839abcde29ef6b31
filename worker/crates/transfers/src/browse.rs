//! Lists and reads a runtime's files without copying them, and deletes what transfers left there.

use agent_client::operations::{DiscardStages, FolderListing, ListFolder, ReadPart};
use agent_client::{Envelope, Lease};
use base::Result;
use base::time::Timestamp;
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

    /// Returns whether each stage existed, and when the lease expires.
    pub async fn discard_stages(
        &self,
        session: &Session,
        paths: Vec<String>,
        lease: &Lease,
    ) -> Result<(Vec<bool>, Option<Timestamp>)> {
        let discard = Envelope::new(&DiscardStages { paths }).leased(Some(lease.clone()));
        let reply = self.sessions.agent(&session.id).send(&discard).await?;
        if let Some(expiry) = reply.lease_expires_at {
            self.sessions.record_lease(&session.id, lease, expiry)?;
        }
        Ok((reply.result.present, reply.lease_expires_at))
    }
}
