//! The segment format: the messages that one commit appended to one partition.
//!
//! ```text
//! segment = version:u8 codec:u8 checksum:u32 frame*      codec 1 wraps the frames in zstd
//! frame   = flags:u8 transaction_id payload [trace_id] [producer] [only_group]
//! field   = length:varint bytes                          flags 1, 2 and 4 mark the last three
//! ```
//!
//! The checksum is the low half of the frames' XXH3-64, little-endian, before compression.

use std::cell::RefCell;
use std::ops::Range;

use freshq_protocol::{Time, limits};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};
use zstd::bulk::{Compressor, Decompressor};

use crate::{Error, Offset, PartitionId, Result};

const VERSION: u8 = 1;
const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
/// Below this, setting zstd up costs more time than writing the bytes that it saves.
const COMPRESS_FROM: usize = 512;
/// A request, with room for what the broker adds to each of its messages.
const PLAIN_BYTES_MAX: usize = 4 * limits::BODY_BYTES;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(1).expect("1 is a zstd level"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Stands for a transaction id within its partition.
pub type Hash = [u8; 16];

pub fn hash(transaction_id: &[u8]) -> Hash {
    xxh3_128(transaction_id).to_le_bytes()
}

/// One message. Every field is UTF-8.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    pub transaction_id: &'a [u8],
    pub payload: &'a [u8],
    pub trace_id: Option<&'a [u8]>,
    pub producer: Option<&'a [u8]>,
    /// A replayed dead letter is for the group that failed it alone.
    pub only_group: Option<&'a [u8]>,
}

impl<'a> Frame<'a> {
    fn write(&self, out: &mut Vec<u8>) {
        let optional = [self.trace_id, self.producer, self.only_group];
        out.push((0..).zip(optional).map(|(bit, field)| u8::from(field.is_some()) << bit).sum());
        for field in [self.transaction_id, self.payload].into_iter().chain(optional.into_iter().flatten()) {
            let mut length = field.len();
            while length >= 0x80 {
                out.push(length as u8 | 0x80);
                length >>= 7;
            }
            out.push(length as u8);
            out.extend_from_slice(field);
        }
    }

    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let flags = *bytes.split_off_first().filter(|flags| **flags < 8)?;
        let mut field = || {
            let mut length = 0;
            for shift in [0, 7, 14, 21] {
                let byte = *bytes.split_off_first()?;
                length |= usize::from(byte & 0x7f) << shift;
                if byte < 0x80 {
                    return bytes.split_off(..length);
                }
            }
            None
        };
        let (transaction_id, payload) = (field()?, field()?);
        let mut optional = |bit: u8| if flags & bit == 0 { Some(None) } else { field().map(Some) };
        Some(Self { transaction_id, payload, trace_id: optional(1)?, producer: optional(2)?, only_group: optional(4)? })
    }
}

/// Messages in order, encoded but not compressed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frames {
    bytes: Vec<u8>,
    starts: Vec<u32>,
    hashes: Vec<Hash>,
}

impl Frames {
    pub fn with_capacity(count: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), starts: Vec::with_capacity(count), hashes: Vec::with_capacity(count) }
    }

    pub fn push(&mut self, frame: Frame<'_>) {
        self.starts.push(self.bytes.len() as u32);
        self.hashes.push(hash(frame.transaction_id));
        frame.write(&mut self.bytes);
    }

    /// Appends the frame at `index` in `other`.
    pub fn push_from(&mut self, other: &Self, index: usize) {
        self.starts.push(self.bytes.len() as u32);
        self.hashes.push(other.hashes[index]);
        self.bytes.extend_from_slice(other.encoded(index));
    }

    pub fn get(&self, index: usize) -> Frame<'_> {
        Frame::read(&mut self.encoded(index)).expect("frames are checked as they come in")
    }

    fn encoded(&self, index: usize) -> &[u8] {
        let end = self.starts.get(index + 1).map_or(self.bytes.len(), |start| *start as usize);
        &self.bytes[self.starts[index] as usize..end]
    }

    pub fn hashes(&self) -> &[Hash] {
        &self.hashes
    }

    pub fn len(&self) -> usize {
        self.hashes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    /// Bytes before compression.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Bytes of memory held.
    pub fn footprint(&self) -> usize {
        self.bytes.capacity() + 4 * self.starts.capacity() + 16 * self.hashes.capacity()
    }

    /// The form that is stored.
    pub fn encode(&self) -> Vec<u8> {
        let compress = || COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(&self.bytes)).ok();
        let packed = (self.size() >= COMPRESS_FROM).then(compress).flatten().filter(|z| z.len() < self.size());
        let (codec, body) = packed.as_ref().map_or((PLAIN, &self.bytes), |packed| (ZSTD, packed));
        [&[VERSION, codec][..], &checksum(&self.bytes), body].concat()
    }

    /// Reads what [`encode`](Self::encode) wrote, or says what is wrong with it.
    pub fn decode(stored: &[u8]) -> Result<Self, &'static str> {
        let (&[version, codec, ref expected @ ..], body) = stored.split_first_chunk::<6>().ok_or("it is cut short")?;
        let bytes = match (version, codec) {
            (VERSION, PLAIN) => body.to_vec(),
            (VERSION, ZSTD) => decompress(body).ok_or("it cannot be decompressed")?,
            _ => return Err("its format is unknown"),
        };
        if checksum(&bytes) != *expected {
            return Err("its checksum is wrong");
        }
        let (mut starts, mut hashes, mut rest) = (Vec::new(), Vec::new(), &bytes[..]);
        while !rest.is_empty() {
            starts.push((bytes.len() - rest.len()) as u32);
            hashes.push(hash(Frame::read(&mut rest).ok_or("a frame is malformed")?.transaction_id));
        }
        Ok(Self { bytes, starts, hashes })
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    (xxh3_64(bytes) as u32).to_le_bytes()
}

fn decompress(packed: &[u8]) -> Option<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(packed).ok()??;
    let size = usize::try_from(size).ok().filter(|size| *size <= PLAIN_BYTES_MAX)?;
    DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(packed, size)).ok()
}

/// Frames with their place in a partition.
#[derive(Debug)]
pub struct Segment {
    pub first: Offset,
    pub at: Time,
    pub frames: Frames,
}

impl Segment {
    pub(crate) fn decode(partition: PartitionId, next: Offset, at: Time, hashes: &[u8], stored: &[u8]) -> Result<Self> {
        let damaged = |cause| Error::Damaged { partition, next, cause };
        let frames = Frames::decode(stored).map_err(damaged)?;
        if frames.hashes.as_flattened() != hashes {
            return Err(damaged("its frames do not match its hashes"));
        }
        Ok(Self { first: next - frames.len() as Offset, at, frames })
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.first..self.first + self.frames.len() as Offset
    }

    pub fn frame(&self, offset: Offset) -> Frame<'_> {
        self.frames.get((offset - self.first) as usize)
    }

    pub fn hash(&self, offset: Offset) -> Hash {
        self.frames.hashes[(offset - self.first) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(random: &mut fastrand::Rng) -> Frames {
        let text = "payload ".repeat(3000);
        let mut frames = Frames::default();
        for _ in 0..random.usize(1..8) {
            let longest = [4, 200, 20_000][random.usize(..3)];
            let mut field = || &text.as_bytes()[..random.usize(..longest)];
            let (transaction_id, payload, extra) = (field(), field(), field());
            let mut maybe = || random.bool().then_some(extra);
            let frame = Frame { transaction_id, payload, trace_id: maybe(), producer: maybe(), only_group: maybe() };
            frames.push(frame);
            assert_eq!(frames.get(frames.len() - 1), frame);
        }
        frames
    }

    #[test]
    fn version_1_stays_readable() {
        let frames = [1, 1, b't', 2, b'4', b'2', 1, b'x'];
        let stored = [&[1, 0][..], &checksum(&frames), &frames].concat();
        let expected = Frame { transaction_id: b"t", payload: b"42", trace_id: Some(b"x"), ..Frame::default() };
        assert_eq!(Frames::decode(&stored).unwrap().get(0), expected);
    }

    /// Set FUZZ_ROUNDS for a long run.
    #[test]
    fn damage_is_reported_and_never_misread() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..std::env::var("FUZZ_ROUNDS").map_or(2000, |rounds| rounds.parse().unwrap()) {
            let frames = sample(&mut random);
            let mut stored = frames.encode();
            assert_eq!(Frames::decode(&stored).unwrap(), frames);
            let place = random.usize(..stored.len());
            match random.u8(..3) {
                0 => stored.truncate(place),
                1 => stored.insert(place, random.u8(..)),
                _ => stored[place] ^= random.u8(1..),
            }
            assert!(Frames::decode(&stored).ok().is_none_or(|read| read == frames));

            // Noise under a right checksum reaches the frame parser.
            let mut noise = frames.bytes.clone();
            let place = random.usize(..noise.len().min(16));
            noise[place] = random.u8(..);
            if let Ok(read) = Frames::decode(&[&[VERSION, PLAIN][..], &checksum(&noise), &noise].concat()) {
                assert!((0..read.len()).all(|index| read.get(index).payload.len() < noise.len()));
            }
        }
    }
}
