//! The files that keep a run's analysis and its points between processes.
//!
//! New points are written only past the length that the header file records, and the header is then
//! replaced atomically. A reader therefore needs no lock.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use analysis::{Analysis, Point};
use base::lock::FileLock;
use base::{Code, Error, Result, files};
use serde::{Deserialize, Serialize};
use store::Output;

use super::Reading;

/// A point is stored as its series, its step and its value, each in little-endian order.
const POINT_BYTES: usize = 18;

#[derive(Serialize, Deserialize)]
struct Header<R> {
    points: u64,
    reading: R,
}

/// The cache as this process last read or wrote it.
#[derive(Default)]
pub(super) struct Cache {
    points: u64,
    /// How many bytes of the run's output and samples the cached analysis covers.
    covered_bytes: u64,
    /// How many bytes of output and samples had been analysed at the last try to extend the cache.
    pub tried_at_bytes: u64,
}

impl Cache {
    /// Loads the cache. One that is missing or damaged counts as empty.
    pub fn load(output: &Output) -> (Self, Reading) {
        let json = std::fs::read(file(output, "json")).unwrap_or_default();
        let Ok(header) = serde_json::from_slice::<Header<Reading>>(&json) else {
            return Default::default();
        };
        let stored_bytes = file(output, "points").metadata().map_or(0, |found| found.len());
        if stored_bytes / (POINT_BYTES as u64) < header.points {
            return Default::default();
        }
        let covered_bytes = header.reading.position.total();
        let cache = Self { points: header.points, covered_bytes, tried_at_bytes: covered_bytes };
        (cache, header.reading)
    }

    /// Stores `reading`, and appends the `points` found since the cache was last read or written.
    /// If another process has changed the cache meanwhile, stores nothing and returns its reading
    /// instead.
    pub fn extend(
        &mut self,
        output: &Output,
        reading: &Reading,
        points: &[Point],
    ) -> Result<Option<Reading>> {
        self.tried_at_bytes = reading.position.total();
        let Some(_lock) = FileLock::try_exclusive(&file(output, "lock"))? else {
            return Err(Error::new(Code::LocalIo, "another process is writing the cache"));
        };
        let (stored, theirs) = Self::load(output);
        if (stored.covered_bytes, stored.points) != (self.covered_bytes, self.points) {
            *self = stored;
            return Ok(Some(theirs));
        }
        let path = file(output, "points");
        files::check_room(&path, (points.len() * POINT_BYTES) as u64)?;
        let appended = self.append(files::open_private(&path)?, points);
        appended.map_err(|cause| Error::io("write", &path, cause))?;
        let total = self.points + points.len() as u64;
        let header = Header { points: total, reading };
        let json = serde_json::to_vec(&header).map_err(Error::internal)?;
        files::write_private(&file(output, "json"), &json)?;
        (self.points, self.covered_bytes) = (total, reading.position.total());
        Ok(None)
    }

    fn append(&self, mut file: File, points: &[Point]) -> std::io::Result<()> {
        file.seek(SeekFrom::Start(self.points * POINT_BYTES as u64))?;
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        for point in points {
            writer.write_all(&point.series.to_le_bytes())?;
            writer.write_all(&point.step.to_le_bytes())?;
            writer.write_all(&point.value.to_le_bytes())?;
        }
        writer.into_inner()?.sync_data()
    }

    pub fn each_point(&self, output: &Output, visit: &mut impl FnMut(Point)) -> Result<()> {
        if self.points == 0 {
            return Ok(());
        }
        let path = file(output, "points");
        let mut read_all = || {
            let mut reader = BufReader::with_capacity(1 << 16, File::open(&path)?);
            let (mut series, mut step, mut value) = ([0; 2], [0; 8], [0; 8]);
            for _ in 0..self.points {
                reader.read_exact(&mut series)?;
                reader.read_exact(&mut step)?;
                reader.read_exact(&mut value)?;
                visit(Point {
                    series: u16::from_le_bytes(series),
                    step: i64::from_le_bytes(step),
                    value: f64::from_le_bytes(value),
                });
            }
            Ok(())
        };
        read_all().map_err(|cause| Error::io("read", &path, cause))
    }
}

/// The path of one of the cache's files. Workers of two versions may run side by side, so each
/// version has its own. `Output` counts and prunes the files whose names begin with `metrics.`.
fn file(output: &Output, extension: &str) -> PathBuf {
    output.path(&format!("metrics.{}.{extension}", Analysis::VERSION))
}
