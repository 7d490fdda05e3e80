//! The dashboard in headless Chromium, by real clicks.

mod browser;
mod destroying;
mod lists;
mod refreshing;
mod tours;
mod words;
