//! The output selectors, which a notebook's cells and a run's share.

use base::Result;
use serde_json::Value;

use crate::reply::{Gallery, Room};

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct Selectors {}

impl Selectors {
    /// Whether the caller gave any.
    pub fn is_given(&self) -> bool {
        false
    }

    /// One cell's Jupyter outputs, as the fields of a reply, within `room`. Pictures
    /// go to `gallery`, with their originals saved under `pictures`.
    pub fn show(
        &self,
        outputs: &[Value],
        _room: Room,
        _gallery: &mut Gallery,
        _pictures: &std::path::Path,
    ) -> Result<Value> {
        Ok(serde_json::json!({"output_count": outputs.len()}))
    }

    /// The image blocks of the reply.
    pub fn images(&self, gallery: Gallery) -> Vec<crate::reply::Image> {
        gallery.images()
    }
}
