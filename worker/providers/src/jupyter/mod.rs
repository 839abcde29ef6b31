use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Address {}

pub(crate) fn open(_settings: &Arc<base::Settings>) -> Arc<dyn crate::Provider> {
    unimplemented!()
}
