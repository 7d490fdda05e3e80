//! How frames are stored, in a segment or a dead letter:
//!
//! ```text
//! stored = version:u8 codec:u8 checksum:u32 frames      codec 0 is plain, and 1 is zstd
//! ```
//!
//! The checksum is the low half of the frames' XXH3-64, little-endian, before compression.

use std::cell::RefCell;
use std::io::Read;

use freshq_engine::model::{Frame, Frames, IdHash, LARGEST_SEGMENT};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};
use zstd::bulk::{Compressor, Decompressor};

const VERSION: u8 = 1;
const PLAIN: u8 = 0;
const ZSTD: u8 = 1;
const HEADER_BYTES: usize = 6;
/// Below this, setting zstd up costs more time than writing the bytes that it saves.
const COMPRESS_FROM: usize = 512;
const STREAM_STEP_BYTES: u64 = 1 << 20;

/// This much of the start of what is stored tells its size before compression.
pub(crate) const SIZE_PREFIX_BYTES: usize = 32;

/// What is wrong with something stored.
pub type Cause = &'static str;
const NOT_DECOMPRESSIBLE: Cause = "it cannot be decompressed";
const WRONG_CHECKSUM: Cause = "its checksum is wrong";
const MALFORMED_FRAME: Cause = "a frame is malformed";

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(1).expect("1 is a zstd level"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

struct Stored<'a> {
    is_compressed: bool,
    checksum: u32,
    body: &'a [u8],
}

impl<'a> Stored<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Cause> {
        let (header, body) = bytes.split_first_chunk::<HEADER_BYTES>().ok_or("it is cut short")?;
        let [version, codec, checksum @ ..] = *header;
        if version != VERSION || !matches!(codec, PLAIN | ZSTD) {
            return Err("its format is unknown");
        }
        Ok(Self { is_compressed: codec == ZSTD, checksum: u32::from_le_bytes(checksum), body })
    }

    fn decompressed_size(&self) -> Option<usize> {
        zstd::zstd_safe::get_frame_content_size(self.body).ok()??.try_into().ok()
    }
}

pub fn encode(frames: &Frames) -> Vec<u8> {
    let plain = frames.as_bytes();
    let checksum = (xxh3_64(plain) as u32).to_le_bytes();
    if plain.len() >= COMPRESS_FROM
        && let Ok(compressed) = COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(plain))
        && compressed.len() < plain.len()
    {
        return [&[VERSION, ZSTD][..], &checksum, &compressed].concat();
    }
    [&[VERSION, PLAIN][..], &checksum, plain].concat()
}

/// The size of the frames before compression, from the first [`SIZE_PREFIX_BYTES`] of `stored_len` bytes. If they
/// are damaged it is only a guess, and decoding says what is wrong.
pub(crate) fn plain_size(prefix: &[u8], stored_len: usize) -> usize {
    let compressed = Stored::parse(prefix).ok().filter(|stored| stored.is_compressed);
    compressed.and_then(|stored| stored.decompressed_size()).unwrap_or(stored_len)
}

pub fn decode(stored: &[u8]) -> Result<Frames, Cause> {
    let stored = Stored::parse(stored)?;
    let bytes = if stored.is_compressed {
        let size = stored.decompressed_size().filter(|size| *size <= LARGEST_SEGMENT).ok_or(NOT_DECOMPRESSIBLE)?;
        DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(stored.body, size)).map_err(|_| NOT_DECOMPRESSIBLE)?
    } else {
        stored.body.to_vec()
    };
    if xxh3_64(&bytes) as u32 != stored.checksum {
        return Err(WRONG_CHECKSUM);
    }
    Frames::from_bytes(bytes).ok_or(MALFORMED_FRAME)
}

/// Reads a segment of any size, and keeps its frames from the index `first` on, until they pass `max_bytes`. Release 1
/// could write segments that are too large to hold whole, when it replayed large dead letters.
pub(crate) fn decode_part(stored: &[u8], first: usize, max_bytes: usize) -> Result<Frames, Cause> {
    let stored = Stored::parse(stored)?;
    let mut source: Box<dyn Read> = match stored.is_compressed {
        true => Box::new(zstd::Decoder::with_buffer(stored.body).map_err(|_| NOT_DECOMPRESSIBLE)?),
        false => Box::new(stored.body),
    };
    let mut checksum = Xxh3::new();
    let mut unparsed = Vec::new();
    let mut kept = Vec::new();
    let mut index = 0;
    loop {
        let old_len = unparsed.len();
        if source.by_ref().take(STREAM_STEP_BYTES).read_to_end(&mut unparsed).map_err(|_| NOT_DECOMPRESSIBLE)? == 0 {
            break;
        }
        checksum.update(&unparsed[old_len..]);
        while let Some(frame_len) = first_frame_len(&unparsed).filter(|_| kept.len() < max_bytes) {
            if index >= first {
                kept.extend_from_slice(&unparsed[..frame_len]);
            }
            unparsed.drain(..frame_len);
            index += 1;
        }
        if kept.len() >= max_bytes {
            // The rest is read only for the checksum.
            unparsed.clear();
        } else if unparsed.len() > LARGEST_SEGMENT {
            return Err(MALFORMED_FRAME);
        }
    }
    if checksum.digest() as u32 != stored.checksum {
        return Err(WRONG_CHECKSUM);
    }
    kept.shrink_to_fit();
    Frames::from_bytes(kept).filter(|frames| !frames.is_empty()).ok_or(MALFORMED_FRAME)
}

fn first_frame_len(bytes: &[u8]) -> Option<usize> {
    let mut rest = bytes;
    Frame::split_off(&mut rest)?;
    Some(bytes.len() - rest.len())
}

/// The frames' ids, as the column `hashes` beside them holds them.
pub(crate) fn id_bytes(frames: &Frames) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(frames.len() * size_of::<IdHash>());
    for id in frames.ids() {
        bytes.extend_from_slice(&id.0);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(frames: &[u8]) -> Vec<u8> {
        [&[VERSION, PLAIN][..], &(xxh3_64(frames) as u32).to_le_bytes(), frames].concat()
    }

    fn sample(random: &mut fastrand::Rng) -> Frames {
        let text = "payload ".repeat(3000);
        let mut frames = Frames::default();
        for _ in 0..random.usize(1..8) {
            let longest = [4, 200, 20_000][random.usize(..3)];
            let [transaction_id, payload, extra] = [(); 3].map(|()| &text.as_bytes()[..random.usize(..longest)]);
            let [trace_id, producer, only_group, id, headers] = [(); 5].map(|()| random.bool().then_some(extra));
            frames.push(Frame { transaction_id, payload, trace_id, producer, only_group, id, headers });
        }
        frames
    }

    #[test]
    fn version_1_stays_readable() {
        let stored = plain(&[1, 1, b't', 2, b'4', b'2', 1, b'x']);
        let expected = Frame { transaction_id: b"t", payload: b"42", trace_id: Some(b"x"), ..Frame::default() };
        assert_eq!(decode(&stored).unwrap().get(0), expected);
    }

    #[test]
    fn a_part_is_what_the_whole_has_there_and_the_size_is_known_from_a_prefix() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let frames = sample(&mut random);
            let stored = encode(&frames);
            let first = random.usize(..frames.len());
            assert_eq!(decode_part(&stored, first, 1).unwrap(), frames.copy_of(first..first + 1));
            assert_eq!(decode_part(&stored, first, usize::MAX).unwrap(), frames.copy_of(first..frames.len()));
            let size = plain_size(&stored[..stored.len().min(SIZE_PREFIX_BYTES)], stored.len());
            assert!(size.abs_diff(frames.as_bytes().len()) <= HEADER_BYTES);
        }
    }

    /// Set FUZZ_ROUNDS for a long run.
    #[test]
    fn damage_is_reported_and_never_misread() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..std::env::var("FUZZ_ROUNDS").map_or(2000, |rounds| rounds.parse().unwrap()) {
            let frames = sample(&mut random);
            let mut stored = encode(&frames);
            assert_eq!(decode(&stored).unwrap(), frames);
            let place = random.usize(..stored.len());
            match random.u8(..3) {
                0 => stored.truncate(place),
                1 => stored.insert(place, random.u8(..)),
                _ => stored[place] ^= random.u8(1..),
            }
            assert!(decode(&stored).ok().is_none_or(|read| read == frames));
            assert!(decode_part(&stored, 0, usize::MAX).ok().is_none_or(|read| read == frames));

            // Noise under a right checksum reaches the frame parser.
            let mut noise = frames.as_bytes().to_vec();
            let place = random.usize(..noise.len().min(16));
            noise[place] = random.u8(..);
            if let Ok(read) = decode(&plain(&noise)) {
                assert!((0..read.len()).all(|index| read.get(index).payload.len() < noise.len()));
            }
        }
    }
}
