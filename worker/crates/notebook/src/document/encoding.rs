//! From a file's bytes to text, and back to the same encoding.

use std::borrow::Cow;
use std::sync::Arc;

use super::ParseError;

const BOM: char = '\u{feff}';

#[derive(Clone, Copy, Debug)]
pub(super) struct Encoding {
    form: Form,
    bom: bool,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Utf8,
    /// Windows PowerShell writes this encoding when output is redirected with `>`.
    Utf16Le,
    Utf16Be,
}

/// A notebook file as it was read. The document's unchanged cells share this text.
#[derive(Clone, Debug)]
pub struct Original {
    pub(super) text: Arc<String>,
    pub(super) encoding: Encoding,
}

impl Original {
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        match self.encoding {
            Encoding { form: Form::Utf8, bom: false } => self.text.as_bytes().into(),
            encoding => encoding.encode(self.text.to_string()).into(),
        }
    }
}

impl Encoding {
    /// The text, without its byte-order mark, and how it was encoded.
    pub fn decode(bytes: Vec<u8>) -> Result<(String, Self), ParseError> {
        let (form, mut text) = match bytes[..] {
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
                return Err(ParseError::new("the file is in UTF-32; save it as UTF-8"));
            }
            [0xff, 0xfe, ..] | [b'{', 0, ..] => (Form::Utf16Le, utf16(&bytes, u16::from_le_bytes)?),
            [0xfe, 0xff, ..] | [0, b'{', ..] => (Form::Utf16Be, utf16(&bytes, u16::from_be_bytes)?),
            _ => (Form::Utf8, utf8(bytes)?),
        };
        let bom = text.starts_with(BOM);
        if bom {
            text.remove(0);
        }
        Ok((text, Self { form, bom }))
    }

    pub fn encode(self, mut text: String) -> Vec<u8> {
        if self.bom {
            text.insert(0, BOM);
        }
        match self.form {
            Form::Utf8 => text.into_bytes(),
            Form::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Form::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }
}

fn utf8(bytes: Vec<u8>) -> Result<String, ParseError> {
    String::from_utf8(bytes).map_err(|refused| {
        let (bytes, error) = (refused.as_bytes(), refused.utf8_error());
        let valid = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
        if error.error_len().is_none() {
            return ParseError::truncated(&valid);
        }
        let byte = bytes[valid.len()];
        let cause = format!("byte 0x{byte:02X} is not UTF-8; save the notebook as UTF-8");
        ParseError::at(&valid, valid.len(), cause)
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, ParseError> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    let mut chars = char::decode_utf16(pairs.iter().copied().map(unit));
    while let Some(c) = chars.next() {
        match c {
            Ok(c) => text.push(c),
            Err(_) if chars.next().is_none() => return Err(ParseError::truncated(&text)),
            Err(_) => return Err(ParseError::at(&text, text.len(), "this is not valid UTF-16")),
        }
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(ParseError::truncated(&text)) }
}
