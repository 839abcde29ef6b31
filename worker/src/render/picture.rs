//! Pictures from a kernel, checked and made small enough for a reply.

use std::io::Cursor;

use base::{Error, Result};
use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};

const PNG: &str = "image/png";
const JPEG: &str = "image/jpeg";

/// The largest size of a scaled picture, which is 1 MB in base64.
const MAX_FITTED_BYTES: usize = 750_000;
/// The most memory that a picture's pixels may take when it has to be scaled.
/// A few kilobytes of PNG can describe gigabytes.
const MAX_DECODED_BYTES: u64 = 256 << 20;
const MAX_JPEG_SIDE: u32 = 65_535;
const JPEG_QUALITY: u8 = 85;

const FORMATS: [ImageFormat; 4] =
    [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP];

/// Decodes base64 as kernels write it, which may have line breaks or lack padding.
pub fn decode_base64(mime: &str, base64: &str) -> Result<Vec<u8>> {
    let digits: String = base64.split_ascii_whitespace().collect();
    let decoded = STANDARD_NO_PAD.decode(digits.trim_end_matches('='));
    decoded.map_err(|cause| Error::invalid(format!("the {mime} output is not base64: {cause}")))
}

/// A PNG, JPEG, GIF or WebP file whose header has been read.
#[derive(Debug)]
pub struct Picture {
    format: ImageFormat,
    pub original: Vec<u8>,
    pub width: u32,
    pub height: u32,
}

impl Picture {
    /// Decodes a base64 picture, detecting its format from its bytes. `mime` is used only in
    /// errors: IPython does not check that label, and a model's API rejects a mislabelled picture.
    pub fn decode(mime: &str, base64: &str) -> Result<Self> {
        let bad = |cause: String| Error::invalid(format!("the {mime} output {cause}"));
        let original = decode_base64(mime, base64)?;
        let format = image::guess_format(&original).ok().filter(|it| FORMATS.contains(it));
        let format = format.ok_or_else(|| bad("is not a PNG, JPEG, GIF or WebP picture".into()))?;
        let (width, height) = ImageReader::with_format(Cursor::new(&original), format)
            .into_dimensions()
            .map_err(|cause| bad(format!("has a damaged header: {cause}")))?;
        Ok(Self { format, original, width, height })
    }

    pub fn extension(&self) -> &'static str {
        self.format.extensions_str()[0]
    }

    pub fn untouched(&self) -> (&'static str, String) {
        (self.format.to_mime_type(), STANDARD.encode(&self.original))
    }

    /// Returns the picture's MIME type and base64, scaled so that no side exceeds `max_dimension`
    /// and the base64 is at most 1 MB. Scaling a large picture blocks the thread.
    pub fn fitted(&self, max_dimension: u32) -> Result<(&'static str, String)> {
        let longest = self.width.max(self.height);
        // Some models refuse animations, so only the first frame of a GIF or WebP is sent.
        let is_still = matches!(self.format, ImageFormat::Png | ImageFormat::Jpeg);
        if is_still && longest <= max_dimension && self.original.len() <= MAX_FITTED_BYTES {
            return Ok(self.untouched());
        }
        let mut pixels = self.pixels()?;
        let mut side = longest.min(max_dimension).clamp(1, MAX_JPEG_SIDE);
        if side < longest {
            pixels = pixels.thumbnail(side, side);
        }
        // Try PNG first: it keeps a plot sharpest, and is usually small enough.
        if self.format != ImageFormat::Jpeg {
            let mut png = Cursor::new(Vec::new());
            pixels.write_to(&mut png, ImageFormat::Png).map_err(Error::internal)?;
            if png.get_ref().len() <= MAX_FITTED_BYTES {
                return Ok((PNG, STANDARD.encode(png.get_ref())));
            }
        }
        let mut pixels = DynamicImage::from(on_white(pixels));
        loop {
            let mut jpeg = Vec::new();
            let encoder = JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY);
            pixels.write_with_encoder(encoder).map_err(Error::internal)?;
            if jpeg.len() <= MAX_FITTED_BYTES {
                return Ok((JPEG, STANDARD.encode(jpeg)));
            }
            // File size is roughly proportional to area. Aim a little low, so that one resize is
            // enough.
            let ratio = (MAX_FITTED_BYTES as f64 / jpeg.len() as f64).sqrt() * 0.9;
            side = ((f64::from(side) * ratio) as u32).max(1);
            pixels = pixels.thumbnail(side, side);
        }
    }

    /// The reason that the picture cannot be scaled, if its header shows one.
    pub fn obstacle(&self) -> Option<Error> {
        self.decoder().err()
    }

    fn decoder(&self) -> Result<impl ImageDecoder> {
        let Self { width, height, .. } = self;
        let reader = ImageReader::with_format(Cursor::new(&self.original), self.format);
        let decoder = reader.into_decoder().map_err(damaged)?;
        if decoder.total_bytes() > MAX_DECODED_BYTES {
            let limit = MAX_DECODED_BYTES >> 20;
            let cause = format!("a {width}x{height} picture needs over {limit} MiB to be scaled");
            return Err(Error::invalid(cause).with_hint("Draw it smaller, or at a lower dpi."));
        }
        Ok(decoder)
    }

    fn pixels(&self) -> Result<DynamicImage> {
        let mut decoder = self.decoder()?;
        // Re-encoding drops a photograph's EXIF orientation tag, so rotate the pixels instead.
        let orientation = decoder.orientation().map_err(damaged)?;
        let mut pixels = DynamicImage::from_decoder(decoder).map_err(damaged)?;
        pixels.apply_orientation(orientation);
        Ok(pixels)
    }
}

fn damaged(cause: image::ImageError) -> Error {
    Error::invalid(format!("the picture is damaged: {cause}"))
}

/// Puts the picture on a white background. JPEG has no transparency, and just dropping the alpha
/// channel would leave a plot black on black.
fn on_white(pixels: DynamicImage) -> RgbImage {
    if !pixels.color().has_alpha() {
        return pixels.into_rgb8();
    }
    let pixels = pixels.into_rgba8();
    RgbImage::from_fn(pixels.width(), pixels.height(), |x, y| {
        let [red, green, blue, alpha] = pixels[(x, y)].0;
        let blend = |c: u8| 255 - (u16::from(255 - c) * u16::from(alpha) / 255) as u8;
        [red, green, blue].map(blend).into()
    })
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use image::RgbaImage;

    use super::*;

    fn file(pixels: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
        let mut bytes = Cursor::new(Vec::new());
        pixels.into().write_to(&mut bytes, format).unwrap();
        bytes.into_inner()
    }

    fn grey(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
        file(RgbImage::from_pixel(width, height, [128; 3].into()), format)
    }

    fn picture(bytes: &[u8]) -> Picture {
        Picture::decode(PNG, &STANDARD.encode(bytes)).unwrap()
    }

    fn fitted(bytes: &[u8], max_dimension: u32) -> Picture {
        let (mime, base64) = picture(bytes).fitted(max_dimension).unwrap();
        assert!(base64.len() <= 1_000_000, "{} characters", base64.len());
        let fitted = Picture::decode(mime, &base64).unwrap();
        assert_eq!(fitted.untouched().0, mime);
        fitted
    }

    #[test]
    fn a_small_picture_is_untouched_even_from_wrapped_base64() {
        let png = grey(40, 30, ImageFormat::Png);
        let base64 = STANDARD.encode(&png);
        let wrapped = format!("{}\r\n{}\n", &base64[..76], &base64[76..]);
        let picture = Picture::decode(PNG, &wrapped).unwrap();
        assert_eq!((picture.width, picture.height, picture.extension()), (40, 30, "png"));
        assert_eq!(picture.original, png);
        assert_eq!(picture.fitted(40).unwrap(), (PNG, base64));
    }

    #[test]
    fn the_bytes_decide_the_type() {
        let picture = picture(&grey(8, 8, ImageFormat::Jpeg));
        assert_eq!((picture.untouched().0, picture.extension()), (JPEG, "jpg"));
    }

    #[test]
    fn scaling_keeps_the_aspect_and_the_type() {
        for (format, mime) in [(ImageFormat::Png, PNG), (ImageFormat::Jpeg, JPEG)] {
            for (from, to) in [((200, 100), (50, 25)), ((60, 300), (10, 50)), ((900, 1), (50, 1))] {
                let small = fitted(&grey(from.0, from.1, format), 50);
                assert_eq!((small.untouched().0, (small.width, small.height)), (mime, to));
            }
        }
    }

    #[test]
    fn a_heavy_picture_becomes_a_light_jpeg_with_white_for_transparency() {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let noise = RgbaImage::from_fn(1200, 1000, |x, y| match y {
            ..32 => [0; 4].into(),
            _ => (hasher.hash_one((x, y)) as u32 | 0xff).to_be_bytes().into(),
        });
        let light = fitted(&file(noise, ImageFormat::Png), 2000);
        assert_eq!(light.format, ImageFormat::Jpeg);
        assert!((600..1200).contains(&light.width), "{}", light.width);
        assert!((light.width * 5).abs_diff(light.height * 6) <= 6);
        assert_eq!(light.pixels().unwrap().into_rgb8()[(0, 0)].0, [255; 3]);
    }

    #[test]
    fn a_decompression_bomb_is_refused_from_its_header() {
        let mut jpeg = grey(8, 8, ImageFormat::Jpeg);
        let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
        jpeg[frame + 5..frame + 9].copy_from_slice(&[0xea, 0x60, 0xea, 0x60]);
        let error = picture(&jpeg).fitted(1000).unwrap_err();
        assert_eq!(error.message(), "a 60000x60000 picture needs over 256 MiB to be scaled");
    }

    #[test]
    fn what_is_not_a_whole_picture_is_an_error_with_the_cause() {
        let cause = |base64: &str| Picture::decode(PNG, base64).unwrap_err().message().to_owned();
        let png = grey(200, 200, ImageFormat::Png);
        assert!(cause("<svg/>").contains("is not base64"));
        assert!(cause(&STANDARD.encode("%PDF-1.7")).contains("is not a PNG, JPEG"));
        assert!(cause(&STANDARD.encode(&png[..12])).contains("damaged header"));
        let cut = picture(&png[..png.len() / 2]).fitted(50).unwrap_err();
        assert!(cut.message().starts_with("the picture is damaged"));
    }
}
