//! A private PostgreSQL in a folder: durable, reached only through a socket in that folder.

mod download;
mod programs;
mod server;

pub use programs::Programs;
pub use server::{LocalPostgres, default_data_dir};
