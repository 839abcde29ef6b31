//! Finds the blocks that two versions of a file share, as rsync does. Its only I/O is through the
//! reader that it is given.
//!
//! The runtime only checksums its own blocks, which Python does quickly. The
//! rolling search runs here over the local file, whichever way the data moves.

use std::collections::HashMap;
use std::io::{self, Read};

use serde::Serialize;

use crate::manifest::Digest;

/// The size of a block's checksum: an Adler-32 followed by the first 12 bytes of a SHA-256.
pub const SUM_BYTES: usize = 16;
const ADLER: u32 = 65521;
const READ_BYTES: usize = 1 << 20;
const FILTER_BITS: u32 = 22;

/// The next stretch of the new file: an offset in the old file to copy from (`None` if the bytes
/// must be transferred), and a length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Step(pub Option<u64>, pub u64);

/// The checksums of the whole blocks of the runtime's file.
pub struct Signature<'a> {
    pub block: usize,
    pub sums: &'a [[u8; SUM_BYTES]],
}

/// The block size for a file. The square root of its size balances the signature's size against the
/// cost of an edit, but blocks must be large enough for the signature to fit in `room`.
pub fn block_size(size: u64, room: usize) -> u64 {
    size.isqrt().max(size.div_ceil((room / SUM_BYTES) as u64)).max(1024).next_power_of_two()
}

/// The steps by which the runtime rebuilds the local file from its own version, whose block
/// checksums are `signature`.
pub fn to_push(local: impl Read, size: u64, signature: &Signature) -> io::Result<Vec<Step>> {
    let (mut steps, mut at, block) = (Vec::new(), 0, signature.block as u64);
    for (offset, index) in search(local.take(size), signature)? {
        append(&mut steps, Step(None, offset - at));
        append(&mut steps, Step(Some(index as u64 * block), block));
        at = offset + block;
    }
    append(&mut steps, Step(None, size - at));
    Ok(steps)
}

/// The steps by which we rebuild the runtime's file, of `size` bytes and with the block checksums
/// `signature`, from the local version.
pub fn to_pull(local: impl Read, size: u64, signature: &Signature) -> io::Result<Vec<Step>> {
    let found = search(local, signature)?.into_iter();
    let offsets: HashMap<_, _> = found.map(|(at, index)| (signature.sums[index], at)).collect();
    let (mut steps, block) = (Vec::new(), signature.block as u64);
    for sum in signature.sums {
        append(&mut steps, Step(offsets.get(sum).copied(), block));
    }
    append(&mut steps, Step(None, size - signature.sums.len() as u64 * block));
    Ok(steps)
}

fn append(steps: &mut Vec<Step>, step: Step) {
    match steps.last_mut() {
        _ if step.1 == 0 => {}
        Some(last) if last.0.map(|from| from + last.1) == step.0 => last.1 += step.1,
        _ => steps.push(step),
    }
}

/// Finds the signature's blocks in the local file, without overlaps. Returns each match's offset
/// and block index.
fn search(mut local: impl Read, signature: &Signature) -> io::Result<Vec<(u64, usize)>> {
    let (block, mut index) = (signature.block, Index::new(signature));
    let (mut found, mut window, mut start) = (Vec::new(), Vec::new(), 0);
    loop {
        let read =
            local.by_ref().take(READ_BYTES.max(4 * block) as u64).read_to_end(&mut window)?;
        let mut at = 0;
        while at + block <= window.len() {
            let next = found.last().map_or(0, |(_, index)| index + 1);
            at = match index.first_in(&window[at..], next) {
                Some((offset, number)) => {
                    found.push((start + (at + offset) as u64, number));
                    at + offset + block
                }
                None => window.len() - block + 1,
            };
        }
        if read == 0 {
            return Ok(found);
        }
        window.drain(..at);
        start += at as u64;
    }
}

struct Index<'a> {
    signature: &'a Signature<'a>,
    numbers: HashMap<[u8; SUM_BYTES], usize>,
    /// The blocks' Adler-32 sums, sorted.
    weak: Vec<u32>,
    /// A bitmap with one bit set for each Adler-32 sum, which quickly rules out nearly every
    /// offset.
    filter: Vec<u64>,
    /// How many more false Adler-32 matches to allow before giving up. Each costs a SHA-256.
    misses_left: usize,
}

impl<'a> Index<'a> {
    fn new(signature: &'a Signature<'a>) -> Self {
        let sums = signature.sums.iter();
        let mut weak: Vec<u32> =
            sums.clone().map(|it| u32::from_be_bytes([it[0], it[1], it[2], it[3]])).collect();
        weak.sort_unstable();
        let bits = (weak.len() * 256).next_power_of_two().clamp(64, 1 << FILTER_BITS);
        let mut filter = vec![0; bits / 64];
        for sum in &weak {
            let bit = spread(*sum) & (bits - 1);
            filter[bit / 64] |= 1 << (bit % 64);
        }
        let numbers = sums.enumerate().rev().map(|(number, sum)| (*sum, number)).collect();
        Self { signature, numbers, misses_left: 1000 + 4 * weak.len(), weak, filter }
    }

    /// The offset and index of the first of the signature's blocks in `bytes`. Among identical
    /// blocks it prefers index `next`, so that the previous copy step is extended.
    fn first_in(&mut self, bytes: &[u8], next: usize) -> Option<(usize, usize)> {
        let (block, mask) = (self.signature.block, self.filter.len() * 64 - 1);
        let (mut a, mut b) = adler(&bytes[..block]);
        let weight = (block % ADLER as usize) as u32;
        for at in 0..=bytes.len() - block {
            let weak = b << 16 | a;
            let bit = spread(weak) & mask;
            if self.filter[bit / 64] >> (bit % 64) & 1 == 1
                && self.weak.binary_search(&weak).is_ok()
            {
                let misses_left = self.misses_left.checked_sub(1)?;
                let sum = sum(weak, &bytes[at..at + block]);
                match self.numbers.get(&sum) {
                    Some(_) if self.signature.sums.get(next) == Some(&sum) => {
                        return Some((at, next));
                    }
                    Some(number) => return Some((at, *number)),
                    None => self.misses_left = misses_left,
                }
            }
            let (old, new) = (u32::from(bytes[at]), u32::from(*bytes.get(at + block)?));
            a = reduced(reduced(a + new) + ADLER - old);
            b = reduced(reduced(b + a) + ADLER - (weight * old + 1) % ADLER);
        }
        None
    }
}

fn reduced(value: u32) -> u32 {
    value.min(value.wrapping_sub(ADLER))
}

fn spread(weak: u32) -> usize {
    (weak.wrapping_mul(0x9E37_79B1) >> (32 - FILTER_BITS)) as usize
}

fn adler(block: &[u8]) -> (u32, u32) {
    let sum = simd_adler32::adler32(&block);
    (sum & 0xffff, sum >> 16)
}

fn sum(weak: u32, block: &[u8]) -> [u8; SUM_BYTES] {
    let mut sum = [0; SUM_BYTES];
    sum[..4].copy_from_slice(&weak.to_be_bytes());
    sum[4..].copy_from_slice(&Digest::of(block).0[..SUM_BYTES - 4]);
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sign(content: &[u8], block: usize) -> Vec<[u8; SUM_BYTES]> {
        content.chunks_exact(block).map(|it| sum(simd_adler32::adler32(&it), it)).collect()
    }

    /// The rebuilt file, and how many bytes crossed the link.
    fn patch(old: &[u8], new: &[u8], steps: &[Step]) -> (Vec<u8>, usize) {
        let (mut built, mut moved) = (Vec::new(), 0);
        for Step(from, length) in steps {
            let (source, at) = from.map_or((new, built.len()), |from| (old, from as usize));
            built.extend_from_slice(&source[at..at + *length as usize]);
            moved += if from.is_none() { *length as usize } else { 0 };
        }
        (built, moved)
    }

    #[test]
    fn patch_after_diff_is_the_identity_and_moves_little_more_than_the_edits() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (size, block) = match seed % 50 {
                0 => (3 * READ_BYTES, 1 << 17),
                _ => (random.usize(..20_000), 1 << random.usize(4..9)),
            };
            // Few values make for repeated blocks and for weak sums that collide.
            let top = random.choice([0, 1, 255]).unwrap();
            let old: Vec<u8> = (0..size).map(|_| random.u8(..=top)).collect();
            let (mut new, mut allowed) = (old.clone(), 2 * block);
            for _ in 0..random.usize(..4) {
                let at = random.usize(..=new.len());
                let end = new.len().min(at + random.usize(..300));
                let added: Vec<u8> = (0..random.usize(..300)).map(|_| random.u8(..)).collect();
                allowed += added.len() + 2 * block;
                new.splice(at..end, added);
            }
            let (size, sums) = (new.len() as u64, [sign(&old, block), sign(&new, block)]);
            let push = to_push(&new[..], size, &Signature { block, sums: &sums[0] }).unwrap();
            let pull = to_pull(&old[..], size, &Signature { block, sums: &sums[1] }).unwrap();
            for steps in [push, pull] {
                let (built, moved) = patch(&old, &new, &steps);
                assert!(built == new, "seed {seed}");
                assert!(top < 255 || moved <= allowed, "seed {seed}: {moved} bytes moved");
            }
        }
    }
}
