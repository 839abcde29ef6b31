//! Records that this version cannot read, as after a downgrade from a version that stores new
//! values.
//!
//! Queries leave such a record out of a list instead of failing, and the reply then names it.

use base::{Code, Error, Result, time};
use model::{Intent, Run, Session};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Record;

#[derive(Clone, Debug)]
pub struct Unreadable {
    pub table: &'static str,
    pub id: String,
    /// The raw record, or null if it is not even JSON.
    pub record: Value,
}

impl Unreadable {
    /// The error to report for this record. It omits the parser's message, which could quote a
    /// token.
    pub fn error(&self) -> Error {
        let name = self.record["name"].as_str().map(|name| format!(" (`{name}`)"));
        let (table, id, name) = (self.table, &self.id, name.unwrap_or_default());
        let message = format!("this version cannot read record {id}{name} of the store's {table}");
        Error::new(Code::StoreUnreadable, message).with_hint(
            "A newer colab-mcp may have written it: use that one. This one leaves the record \
             alone, and neither keeps alive nor releases a runtime that it names.",
        )
    }

    pub fn is_session(&self) -> bool {
        self.table == Session::TABLE
    }

    pub fn is_run(&self) -> bool {
        self.table == Run::TABLE
    }

    /// Whether this record may describe the runtime at `endpoint`. If so, that runtime must not be
    /// treated as an orphan.
    pub fn may_own(&self, endpoint: &str) -> bool {
        match self.record["runtime"]["endpoint"].as_str() {
            Some(own) => own == endpoint,
            None => self.is_session() || self.table == Intent::TABLE,
        }
    }

    /// A placeholder for an unreadable run in a listing. It is marked complete, so that no process
    /// tries to follow it, but it has no ending, as it may still be running.
    pub(crate) fn as_run(&self) -> Result<Run> {
        let text = |name: &str| self.record[name].as_str().unwrap_or_default();
        let created_at = text("created_at").parse().unwrap_or_else(|_| time::now());
        let message = self.error().message().to_owned();
        let placeholder = json!({
            "id": self.id, "kind": text("kind"), "label": self.record["label"].as_str(),
            "session_id": text("session_id"), "session": text("session"),
            "project": text("project"), "hardware": text("hardware"), "created_at": created_at,
            "state": {"status": "unknown", "message": message},
            "complete": true, "output_cut": false, "digest": "", "argv": [],
            "environment_keys": [], "cells": 0, "output_limit": 0, "read_to": {},
        });
        Run::deserialize(placeholder).map_err(Error::internal)
    }
}
