//! freshq as its users meet it: the real binary, real sockets, and a PostgreSQL for each test.
//!
//! Tests that need more than PostgreSQL are `#[ignore]`d and name what they need. CI runs them too.

mod admission;
mod alerts;
mod auth;
mod bad_input;
mod cli;
mod consumer;
mod contract;
mod controls;
mod costs;
mod dashboard;
mod delivery;
mod diagnosis;
mod doctor;
mod documents;
mod faults;
mod find;
mod history;
mod https;
mod identity;
mod later;
mod listings;
mod neighbours;
mod persistent;
mod platforms;
mod postgres;
mod producer;
mod promises;
mod protocol;
mod queen_client;
mod release_1;
mod results;
mod scale;
mod sql;
mod sqs;
mod support;
mod traces;
mod unordered;
mod upkeep;
mod work;
