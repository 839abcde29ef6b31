use serde_json::{Value, json};

use super::Client;
use crate::Reply;

/// A request that has been sent.
pub struct Call<'a> {
    pub(super) client: &'a Client,
    pub(super) what: String,
    /// The request's id, which is also a tool call's progress token.
    pub id: Value,
}

impl Call<'_> {
    #[track_caller]
    pub fn wait(&self) -> Reply {
        let what = format!("the answer to {}", self.what);
        Reply { message: self.client.wait_for(&what, |inbox| inbox.answer(&self.id).cloned()) }
    }

    pub fn is_answered(&self) -> bool {
        self.client.inbox().answer(&self.id).is_some()
    }

    /// Sends `notifications/cancelled`. An answer may still cross it.
    pub fn cancel(&self) {
        self.client.notify("notifications/cancelled", json!({"requestId": self.id}));
    }

    /// The `params` of this call's progress notifications so far.
    pub fn progress(&self) -> Vec<Value> {
        self.progress_in(&self.client.inbox().notifications).cloned().collect()
    }

    /// Waits for this call's first progress notification, and returns its `params`.
    #[track_caller]
    pub fn wait_for_progress(&self) -> Value {
        self.client.wait_for(&format!("progress of {}", self.what), |inbox| {
            let first = self.progress_in(&inbox.notifications).next().cloned();
            if let (None, Some(answer)) = (&first, inbox.answer(&self.id)) {
                panic!("{} was answered with no progress: {answer}", self.what);
            }
            first
        })
    }

    fn progress_in<'n>(&self, notifications: &'n [Value]) -> impl Iterator<Item = &'n Value> {
        notifications
            .iter()
            .filter(|message| message["method"] == "notifications/progress")
            .map(|message| &message["params"])
            .filter(|params| params["progressToken"] == self.id)
    }
}
