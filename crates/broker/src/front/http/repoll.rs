//! A connection wakes its own task whenever it passes a body on. The runtime takes that for a yield: it sends the task
//! to the back of its queue, and wakes another thread for it. Polling again on the spot costs less.
//!
//! It also keeps a flood cheap. Pushes are refused unread only while enough whole ones wait for memory
//! (`Memory::check_line`). If each yielded half read, hundreds would begin before the first of them waited.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

/// After this many polls in a row, other tasks get their turn. A poll passes on one read or one chunk, so this is enough
/// for a medium body of known length.
const MOST_POLLS: usize = 8;

/// It holds the task's waker only between polls, so a wake during one is just noted.
#[derive(Default)]
struct Relay {
    is_woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.task.wake();
    }
}

/// Runs `future`, and polls it again at once if it is woken while it is being polled.
pub(super) async fn with_repolling<F: Future>(mut future: Pin<&mut F>) -> F::Output {
    let relay = Arc::new(Relay::default());
    let waker = Waker::from(relay.clone());
    let poll = |context: &mut Context<'_>| {
        relay.task.take();
        for _ in 0..MOST_POLLS {
            relay.is_woken.store(false, SeqCst);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Poll::Ready(output);
            }
            if !relay.is_woken.load(SeqCst) {
                break;
            }
        }
        relay.task.register(context.waker());
        if relay.is_woken.load(SeqCst) {
            relay.task.wake();
        }
        Poll::Pending
    };
    poll_fn(poll).await
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::time::Duration;

    use futures_util::{FutureExt, StreamExt, stream};
    use http_body_util::BodyExt;
    use hyper::body::Incoming;
    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper::{Request, Response};
    use hyper_util::rt::TokioIo;
    use tokio::time::timeout;
    use tokio_util::io::StreamReader;

    use super::*;
    use crate::front::http::body::MEDIUM_BYTES;
    use crate::front::http::socket::LONGEST_READ;

    /// It wakes itself so many times before it is ready.
    fn restless(mut wakes: usize) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            if wakes == 0 {
                return Poll::Ready(());
            }
            wakes -= 1;
            context.waker().wake_by_ref();
            Poll::Pending
        })
    }

    #[test]
    fn a_few_wakes_from_within_are_served_at_once_and_more_wait_their_turn() {
        assert!(with_repolling(pin!(restless(MOST_POLLS - 1))).now_or_never().is_some());
        assert!(with_repolling(pin!(restless(MOST_POLLS))).now_or_never().is_none());
    }

    #[test]
    fn a_medium_body_that_has_arrived_is_read_in_one_turn() {
        let body = "x".repeat(MEDIUM_BYTES);
        let request = format!("POST / HTTP/1.1\r\ncontent-length: {MEDIUM_BYTES}\r\n\r\n{body}");
        let reads = request.as_bytes().chunks(LONGEST_READ as usize).map(std::io::Result::Ok);
        let mut reply = Vec::new();
        let socket = tokio::io::join(StreamReader::new(stream::iter(reads).chain(stream::pending())), &mut reply);
        let count_bytes = async |request: Request<Incoming>| {
            let length = request.into_body().collect().await?.to_bytes().len();
            hyper::Result::Ok(Response::new(length.to_string()))
        };
        let connection = http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(count_bytes));
        with_repolling(pin!(connection)).now_or_never();
        assert!(reply.ends_with(MEDIUM_BYTES.to_string().as_bytes()));
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn no_wake_is_lost() {
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        std::thread::spawn(move || (0..10_000).try_for_each(|number| sender.blocking_send(number % (2 * MOST_POLLS))));
        let receive_all = async move {
            let mut count = 0;
            while let Some(wakes) = receiver.recv().await {
                restless(wakes).await;
                count += 1;
            }
            count
        };
        // It is a task of its own, or the timeout's wake would make up for a lost one.
        let task = tokio::spawn(async { with_repolling(pin!(receive_all)).await });
        assert_eq!(timeout(Duration::from_secs(60), task).await.unwrap().unwrap(), 10_000);
    }
}
