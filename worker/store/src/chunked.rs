#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Chunked {
    pub name: String,
}
