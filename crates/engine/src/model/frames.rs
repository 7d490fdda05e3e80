//! Messages as bytes. They have this layout in memory and, before compression, on disk:
//!
//! ```text
//! frame = flags:u8 transaction_id payload [trace_id] [producer] [only_group] [id] [headers]
//! field = length:varint bytes
//! ```

use std::ops::Range;

use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

const HAS_TRACE_ID: u8 = 1;
const HAS_PRODUCER: u8 = 2;
const HAS_ONLY_GROUP: u8 = 4;
/// Release 1 cannot read the next two, so nothing that needs them is accepted while such a broker runs.
const HAS_ID: u8 = 8;
const HAS_HEADERS: u8 = 16;
const KNOWN_FLAGS: u8 = HAS_TRACE_ID | HAS_PRODUCER | HAS_ONLY_GROUP | HAS_ID | HAS_HEADERS;

/// A length is written seven bits at a time, lowest first. This bit says that another byte follows.
const MORE: u8 = 0x80;
const LONGEST_VARINT: usize = 4;

/// Stands for a transaction id within its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IdHash(pub [u8; 16]);

impl IdHash {
    pub fn of(transaction_id: &[u8]) -> Self {
        Self(xxh3_128(transaction_id).to_le_bytes())
    }
}

/// One message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    pub transaction_id: &'a [u8],
    pub payload: &'a [u8],
    pub trace_id: Option<&'a [u8]>,
    pub producer: Option<&'a [u8]>,
    /// A replayed dead letter is only for the group that failed it.
    pub only_group: Option<&'a [u8]>,
    /// The bytes of a UUID, for a message that was given its id before it had an offset.
    pub id: Option<&'a [u8]>,
    /// [`Headers`](super::Headers) as JSON.
    pub headers: Option<&'a [u8]>,
}

impl<'a> Frame<'a> {
    /// Takes one frame off the front of `bytes`. None if they do not begin with a whole one.
    #[inline]
    pub fn split_off(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut rest = *bytes;
        let flags = *rest.split_off_first()?;
        if flags & !KNOWN_FLAGS != 0 {
            return None;
        }
        let transaction_id = read_field(&mut rest)?;
        let payload = read_field(&mut rest)?;
        let mut frame = Self { transaction_id, payload, ..Self::default() };
        if flags & HAS_TRACE_ID != 0 {
            frame.trace_id = Some(read_field(&mut rest)?);
        }
        if flags & HAS_PRODUCER != 0 {
            frame.producer = Some(read_field(&mut rest)?);
        }
        if flags & HAS_ONLY_GROUP != 0 {
            frame.only_group = Some(read_field(&mut rest)?);
        }
        if flags & HAS_ID != 0 {
            frame.id = Some(read_field(&mut rest)?);
        }
        if flags & HAS_HEADERS != 0 {
            frame.headers = Some(read_field(&mut rest)?);
        }
        *bytes = rest;
        Some(frame)
    }

    pub fn own_id(&self) -> Option<Uuid> {
        Uuid::from_slice(self.id?).ok()
    }

    /// The most bytes that it takes when written.
    pub fn size(&self) -> usize {
        1 + self.fields().map(|field| LONGEST_VARINT + field.len()).sum::<usize>()
    }

    fn write(&self, out: &mut Vec<u8>) {
        let flag = |field: Option<&[u8]>, bit: u8| if field.is_some() { bit } else { 0 };
        out.push(
            flag(self.trace_id, HAS_TRACE_ID)
                | flag(self.producer, HAS_PRODUCER)
                | flag(self.only_group, HAS_ONLY_GROUP)
                | flag(self.id, HAS_ID)
                | flag(self.headers, HAS_HEADERS),
        );
        for field in self.fields() {
            write_field(field, out);
        }
    }

    fn fields(&self) -> impl Iterator<Item = &'a [u8]> {
        let Self { transaction_id, payload, trace_id, producer, only_group, id, headers } = *self;
        [Some(transaction_id), Some(payload), trace_id, producer, only_group, id, headers].into_iter().flatten()
    }
}

fn write_field(field: &[u8], out: &mut Vec<u8>) {
    let mut length = field.len();
    while length >= usize::from(MORE) {
        out.push(length as u8 | MORE);
        length >>= 7;
    }
    out.push(length as u8);
    out.extend_from_slice(field);
}

#[inline]
fn read_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut length = 0;
    for place in 0..LONGEST_VARINT {
        let byte = *bytes.split_off_first()?;
        length |= usize::from(byte & !MORE) << (7 * place);
        if byte & MORE == 0 {
            return bytes.split_off(..length);
        }
    }
    None
}

/// Messages in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frames {
    bytes: Vec<u8>,
    /// Where each frame begins in `bytes`.
    starts: Vec<u32>,
    ids: Vec<IdHash>,
}

/// Frames that follow one another, and were replayed for the same group.
pub struct Replay<'a> {
    pub indexes: Range<usize>,
    pub group: &'a [u8],
}

impl Frames {
    /// What each message takes in memory besides its frame.
    pub const BYTES_PER_MESSAGE: usize = size_of::<u32>() + size_of::<IdHash>();

    pub fn with_capacity(count: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), starts: Vec::with_capacity(count), ids: Vec::with_capacity(count) }
    }

    pub fn of_one(frame: Frame<'_>) -> Self {
        let mut frames = Self::with_capacity(1, frame.size());
        frames.push(frame);
        frames
    }

    /// The inverse of [`as_bytes`](Self::as_bytes). None if a frame is malformed.
    pub fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        let mut starts = Vec::new();
        let mut ids = Vec::new();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            starts.push((bytes.len() - rest.len()) as u32);
            ids.push(IdHash::of(Frame::split_off(&mut rest)?.transaction_id));
        }
        starts.shrink_to_fit();
        ids.shrink_to_fit();
        Some(Self { bytes, starts, ids })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn push(&mut self, frame: Frame<'_>) {
        self.starts.push(self.bytes.len() as u32);
        self.ids.push(IdHash::of(frame.transaction_id));
        frame.write(&mut self.bytes);
    }

    /// Copies the frames at `indexes` of `other` to the end.
    pub fn extend_from(&mut self, other: &Self, indexes: Range<usize>) {
        let copied = other.byte_range(indexes.clone());
        for start in &other.starts[indexes.clone()] {
            self.starts.push((self.bytes.len() + *start as usize - copied.start) as u32);
        }
        self.ids.extend_from_slice(&other.ids[indexes]);
        self.bytes.extend_from_slice(&other.bytes[copied]);
    }

    pub fn copy_of(&self, indexes: Range<usize>) -> Self {
        let mut copy = Self::with_capacity(indexes.len(), self.size_of(indexes.clone()));
        copy.extend_from(self, indexes);
        copy
    }

    #[inline]
    pub fn get(&self, index: usize) -> Frame<'_> {
        let mut bytes = &self.bytes[self.starts[index] as usize..];
        Frame::split_off(&mut bytes).expect("frames are checked as they come in")
    }

    /// Only the replay of a dead letter is for one group. The flags tell that without reading the rest.
    pub fn is_replay(&self, index: usize) -> bool {
        let flags = self.bytes[self.starts[index] as usize];
        flags & HAS_ONLY_GROUP != 0
    }

    pub fn is_for(&self, index: usize, group: &str) -> bool {
        !self.is_replay(index) || self.get(index).only_group == Some(group.as_bytes())
    }

    /// The runs of frames that were replayed, in order.
    pub fn replays(&self) -> Vec<Replay<'_>> {
        let mut runs: Vec<Replay<'_>> = Vec::new();
        for index in (0..self.len()).filter(|index| self.is_replay(*index)) {
            let group = self.get(index).only_group.unwrap_or_default();
            match runs.last_mut().filter(|last| last.indexes.end == index && last.group == group) {
                Some(last) => last.indexes.end += 1,
                None => runs.push(Replay { indexes: index..index + 1, group }),
            }
        }
        runs
    }

    pub fn ids(&self) -> &[IdHash] {
        &self.ids
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// The bytes of the frames at `indexes`.
    pub fn size_of(&self, indexes: Range<usize>) -> usize {
        self.byte_range(indexes).len()
    }

    /// The bytes of memory that it holds.
    pub fn footprint(&self) -> usize {
        self.bytes.capacity() + Self::BYTES_PER_MESSAGE * self.ids.capacity()
    }

    fn byte_range(&self, indexes: Range<usize>) -> Range<usize> {
        let start_of = |index: usize| self.starts.get(index).map_or(self.bytes.len(), |start| *start as usize);
        start_of(indexes.start)..start_of(indexes.end)
    }
}

impl<'a> FromIterator<Frame<'a>> for Frames {
    fn from_iter<I: IntoIterator<Item = Frame<'a>>>(source: I) -> Self {
        let mut frames = Self::default();
        for frame in source {
            frames.push(frame);
        }
        frames
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_survive_bytes_and_copies() {
        let long = [b'x'; 20_000];
        let originals = [
            Frame { transaction_id: b"1", payload: &long, trace_id: Some(b"t"), ..Frame::default() },
            Frame { transaction_id: b"2", payload: b"", only_group: Some(b"g"), ..Frame::default() },
            Frame { transaction_id: b"3", payload: b"3", producer: Some(b"p"), ..Frame::default() },
        ];
        let frames = Frames::from_iter(originals);
        assert_eq!(Frames::from_bytes(frames.as_bytes().to_vec()).unwrap(), frames);
        assert_eq!(frames.copy_of(1..3), Frames::from_iter(originals[1..].iter().copied()));
        assert_eq!([frames.get(0), frames.get(1), frames.get(2)], originals);
        assert!(Frames::from_bytes(frames.as_bytes()[..100].to_vec()).is_none());
    }
}
