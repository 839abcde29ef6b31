//! Compresses data with gzip when a sample shows that it is worthwhile.

use std::io::{BufReader, Read, Write};

use base::{Error, Result};
use bytes::Bytes;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::manifest::untrustworthy;

const SAMPLE_BYTES: usize = 8 << 10;
/// The size limit for a decompressed JSON list. Real lists are smaller, but the runtime is not
/// trusted.
const LARGEST_LIST: u64 = 256 << 20;

/// The content as gzip, if that saves at least the fraction `least_savings`. A negative value means
/// always compress, and `None` means never.
pub fn pack(content: &[u8], least_savings: Option<f64>) -> Option<Vec<u8>> {
    let least = least_savings.filter(|_| !content.is_empty())?;
    let parts = content.chunks((content.len() / 4 + 1).max(SAMPLE_BYTES));
    let sample =
        parts.map(|part| &part[..part.len().min(SAMPLE_BYTES)]).collect::<Vec<_>>().concat();
    let pays = least < 0.0 || 1.0 - gzip(&sample).len() as f64 / sample.len() as f64 >= least;
    pays.then(|| gzip(content)).filter(|packed| least < 0.0 || packed.len() < content.len())
}

/// Decompresses at most `length + 1` bytes, so that the caller can detect oversized content.
pub fn unpack(packed: &[u8], length: u64) -> Result<Bytes> {
    let mut content = Vec::with_capacity(length as usize + 1);
    GzDecoder::new(packed).take(length + 1).read_to_end(&mut content).map_err(untrustworthy)?;
    Ok(content.into())
}

pub fn pack_list(list: &impl Serialize) -> Result<Bytes> {
    Ok(gzip(&serde_json::to_vec(list).map_err(Error::internal)?).into())
}

pub fn unpack_list<T: DeserializeOwned>(packed: &[u8]) -> Result<T> {
    let mut inflated = GzDecoder::new(packed).take(LARGEST_LIST);
    serde_json::from_reader(BufReader::new(&mut inflated)).map_err(|cause| match inflated.limit() {
        0 => untrustworthy(format!("a list inflates to over {} MiB", LARGEST_LIST >> 20)),
        _ => untrustworthy(cause),
    })
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::new(2));
    encoder.write_all(content).and_then(|()| encoder.finish()).expect("a vector takes any write")
}
