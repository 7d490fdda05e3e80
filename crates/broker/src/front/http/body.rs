//! Reads a request's body, within the memory budget and a time limit.

use std::time::Duration;

use bytes::Bytes;
use freshq_engine::{Memory, Purpose, Room, SMALL_BYTES};
use freshq_protocol::limits::BODY_BYTES;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::EXPECT;
use hyper::http::request::Parts;
use tokio::time::{Instant, timeout, timeout_at};

use crate::error::{Error, Result};
use crate::services::Services;

/// A body of up to this size is read before any room is reserved, since it takes no more than a connection's buffer.
const UNRESERVED_BYTES: usize = 16 << 10;
/// A body of up to this size has a temporary room while it arrives, and gets that of its purpose once it is whole. So
/// clients that stall in the middle of such requests take no room from smaller or larger ones, and hold up
/// those of their own size only until the pace cuts them off.
pub(super) const MEDIUM_BYTES: usize = 64 << 10;
/// What a request costs besides its body.
const REQUEST_BYTES: usize = 2 << 10;
/// What a pushed message costs besides its bytes, on its way to the database and in the reply.
const PUSHED_MESSAGE_BYTES: usize = 600;
/// Messages cannot be counted before they have arrived, so until then each is taken to be this long.
const GUESSED_MESSAGE_BYTES: usize = 200;
const SETTINGS_BODY_BYTES: usize = 256 << 10;
/// An escape takes up to six bytes for one.
const SEND_BODY_BYTES: usize = 8 << 20;

/// An upload that brings less than this in such a period loses its room, if another request is waiting for it.
const PACE_BYTES: usize = 128 << 10;
const PACE_PERIOD: Duration = Duration::from_millis(400);
const DISCARD_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BodyKind {
    /// Options and the like. It may be parsed into a tree many times its size, so its limit is low.
    Settings,
    Acks,
    Transaction,
    Push,
    /// A push of a few messages, which together have at most 1 MiB before JSON's escapes.
    Send,
}

impl BodyKind {
    fn purpose(self) -> Purpose {
        match self {
            Self::Settings | Self::Acks => Purpose::OtherRequests,
            Self::Transaction => Purpose::Transactions,
            Self::Push | Self::Send => Purpose::Pushes,
        }
    }

    fn purpose_while_arriving(self) -> Purpose {
        match self {
            Self::Settings | Self::Acks => Purpose::ArrivingOtherRequests,
            Self::Transaction => Purpose::ArrivingTransactions,
            Self::Push | Self::Send => Purpose::ArrivingPushes,
        }
    }

    fn limit(self) -> usize {
        match self {
            Self::Settings => SETTINGS_BODY_BYTES,
            Self::Send => SEND_BODY_BYTES,
            Self::Acks | Self::Transaction | Self::Push => BODY_BYTES,
        }
    }

    /// The room for a body of this length, with about so many messages. Pushed messages count on top of their bytes, but
    /// never so much that a small request becomes a large one.
    fn room_for(self, length: usize, messages: usize) -> usize {
        let plain = length + REQUEST_BYTES;
        match self {
            Self::Push => (plain + messages * PUSHED_MESSAGE_BYTES).min(SMALL_BYTES).max(plain),
            Self::Settings | Self::Acks | Self::Transaction | Self::Send => plain,
        }
    }

    fn too_large(self) -> Error {
        let limit = match self {
            Self::Settings => format!("{} KiB", SETTINGS_BODY_BYTES >> 10),
            _ => format!("{} MiB", self.limit() >> 20),
        };
        Error::TooLarge(format!("the body is larger than the limit of {limit}"))
    }
}

#[derive(Default)]
pub(crate) struct Body {
    pub(crate) bytes: Bytes,
    pub(crate) room: Option<Room>,
}

/// A push is refused before it is read, if the database is not keeping up.
pub(crate) async fn receive(services: &Services, kind: BodyKind, incoming: &mut Incoming) -> Result<Body> {
    if kind.purpose() == Purpose::Pushes {
        services.gatekeeper.check_push_delay()?;
    }
    read(services.engine.memory(), kind, incoming, services.config.http.read_timeout).await
}

async fn read(memory: &Memory, kind: BodyKind, incoming: &mut Incoming, limit: Duration) -> Result<Body> {
    let declared = incoming.size_hint().exact().map(|length| length.try_into().unwrap_or(usize::MAX));
    if declared.is_some_and(|length| length > kind.limit()) {
        return Err(kind.too_large());
    }
    memory.check_line(kind.purpose(), declared.unwrap_or(0))?;
    let upload = Upload { memory, kind, declared, held: None };
    timeout(limit, upload.read(incoming)).await.map_err(|_| Error::invalid("the body", "did not arrive in time"))?
}

struct Upload<'a> {
    memory: &'a Memory,
    kind: BodyKind,
    declared: Option<usize>,
    held: Option<Held>,
}

/// The room of a body that is arriving.
struct Held {
    room: Room,
    purpose: Purpose,
    /// What was asked for. The room is smaller if its whole pool is.
    bytes: usize,
    pace: Pace,
}

impl Held {
    /// Counts the bytes that have just arrived. A slow body keeps its room only while no other request waits for it.
    fn check_pace(&mut self, memory: &Memory, arrived: usize) -> Result<()> {
        let is_too_slow = self.pace.is_too_slow_with(arrived);
        if is_too_slow && memory.is_wanted(self.purpose, self.bytes) {
            return Err(Error::overloaded("this body is arriving slowly, and others need its room"));
        }
        Ok(())
    }
}

impl Upload<'_> {
    async fn read(mut self, incoming: &mut Incoming) -> Result<Body> {
        self.make_room_for(self.declared.unwrap_or(0)).await?;
        let mut first = Bytes::new();
        let mut joined = Vec::new();
        while let Some(chunk) = self.next_chunk(incoming).await? {
            let length = first.len() + joined.len() + chunk.len();
            self.make_room_for(length).await?;
            // A small body comes in one chunk, which is not copied.
            if length == chunk.len() {
                first = chunk;
                continue;
            }
            joined.reserve(self.declared.unwrap_or(length) - joined.len());
            joined.extend_from_slice(&std::mem::take(&mut first));
            joined.extend_from_slice(&chunk);
        }
        let bytes = if joined.is_empty() { first } else { joined.into() };

        let needed = self.kind.room_for(bytes.len(), self.messages_in(&bytes));
        let mut room = match self.held {
            Some(held) if held.purpose == self.kind.purpose() => held.room,
            // A temporary room is kept during this wait, so the body stays counted.
            _ => self.memory.reserve(self.kind.purpose(), needed).await?,
        };
        room.shrink_to(needed);
        Ok(Body { bytes, room: Some(room) })
    }

    /// About how many a push has, since each names its queue. Those of a short body are not worth counting.
    fn messages_in(&self, body: &[u8]) -> usize {
        let matters = self.kind == BodyKind::Push && (REQUEST_BYTES..SMALL_BYTES).contains(&body.len());
        if matters { memchr::memmem::find_iter(body, br#""queue""#).count() } else { 0 }
    }

    async fn make_room_for(&mut self, length: usize) -> Result<()> {
        if length > self.kind.limit() {
            return Err(self.kind.too_large());
        }
        let has_room = self.held.as_ref().is_some_and(|held| length + REQUEST_BYTES <= held.bytes);
        if length <= UNRESERVED_BYTES || has_room {
            return Ok(());
        }
        let purpose = if length <= MEDIUM_BYTES { self.kind.purpose_while_arriving() } else { self.kind.purpose() };
        let bytes = self.bytes_to_reserve(length);
        let room = self.memory.reserve(purpose, bytes).await?;
        self.held = Some(Held { room, purpose, bytes, pace: Pace::new() });
        Ok(())
    }

    /// A body of known length gets its whole room at once. One of unknown length gets a larger room each time it outgrows
    /// the last. Each of those comes from another pool, so uploads cannot block each other.
    fn bytes_to_reserve(&self, length: usize) -> usize {
        match self.declared {
            Some(declared) if length <= MEDIUM_BYTES => declared + REQUEST_BYTES,
            Some(declared) => self.kind.room_for(declared, declared / GUESSED_MESSAGE_BYTES),
            None if length <= MEDIUM_BYTES => MEDIUM_BYTES + REQUEST_BYTES,
            None if length + REQUEST_BYTES <= SMALL_BYTES => SMALL_BYTES,
            None => self.kind.limit() + REQUEST_BYTES,
        }
    }

    async fn next_chunk(&mut self, incoming: &mut Incoming) -> Result<Option<Bytes>> {
        while !incoming.is_end_stream() {
            let frame = match &self.held {
                Some(held) => timeout_at(held.pace.period_ends, incoming.frame()).await.ok(),
                None => Some(incoming.frame().await),
            };
            let chunk = match frame {
                Some(Some(frame)) => frame.map_err(|error| Error::invalid("the body", error))?.into_data().ok(),
                Some(None) => break,
                None => None,
            };
            if let Some(held) = &mut self.held
                && !incoming.is_end_stream()
            {
                held.check_pace(self.memory, chunk.as_ref().map_or(0, Bytes::len))?;
            }
            if chunk.is_some() {
                return Ok(chunk);
            }
        }
        Ok(None)
    }
}

/// How quickly a body is arriving.
struct Pace {
    period_ends: Instant,
    bytes: usize,
}

impl Pace {
    fn new() -> Self {
        Self { period_ends: Instant::now() + PACE_PERIOD, bytes: 0 }
    }

    /// Counts more bytes. At the end of each period, it says whether that brought too few.
    fn is_too_slow_with(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        if Instant::now() < self.period_ends {
            return false;
        }
        let was_too_slow = self.bytes < PACE_BYTES;
        *self = Self::new();
        was_too_slow
    }
}

/// A client that is still sending would otherwise see a reset connection instead of its refusal.
pub(crate) async fn discard_refused(head: &Parts, incoming: &mut Incoming) {
    // A client that has asked whether to send its body is not sending it.
    if !head.headers.contains_key(EXPECT) {
        discard(incoming).await;
    }
}

/// Reads a body for a moment without keeping it.
async fn discard(incoming: &mut Incoming) {
    let _ = timeout(DISCARD_TIME, async { while let Some(Ok(_)) = incoming.frame().await {} }).await;
}

/// For a route that takes no body. Clients send `{}` to some, and their connection should stay open. Anything larger
/// is not read at all.
pub(super) async fn ignore(incoming: &mut Incoming) {
    let is_worth_reading = incoming.size_hint().upper().is_none_or(|length| length <= MEDIUM_BYTES as u64);
    if is_worth_reading && !incoming.is_end_stream() {
        discard(incoming).await;
    }
}
