//! The Rust client of freshq: a [`Producer`] that batches, a [`Consumer`] that needs only a handler,
//! and the plain calls on [`Client`].
//!
//! ```no_run
//! use freshq_client::{Client, Message, Outgoing};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new("http://127.0.0.1:6632")?;
//! client.producer("orders").send(Outgoing::json(&42)?.partition("alice")).await.into_result()?;
//!
//! let handler = async |message: Message| message.json::<u32>().map(|order| println!("order {order}"));
//! client.consumer("orders", "billing").from_start().run(handler, async { _ = tokio::signal::ctrl_c().await }).await?;
//! # Ok(())
//! # }
//! ```

mod admin;
mod client;
mod consumer;
mod controls;
mod error;
mod later;
mod messages;
mod producer;

pub use client::Client;
pub use consumer::{Budgets, Consumer, Outcome, Settings, Summary};
pub use error::{Error, Result};
pub use freshq_protocol as protocol;
pub use freshq_protocol::{Message, Traceparent};
pub use messages::{Outgoing, Transaction};
pub use producer::{Producer, Receipt, Sent};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/consumers.md")]
struct ConsumerReference;
