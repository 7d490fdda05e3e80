//! Timers and schedules. A push is delayed by [`Outgoing::delay`].

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use freshq_protocol::{PendingTimer, Schedule, SchedulePage, ScheduleRequest, TimerPage};
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::Client;
use crate::error::{Error, Result};
use crate::messages::Outgoing;

impl Client {
    /// Sets a timer, in place of any timer or delayed push that waits under this key. Says whether there was one.
    /// Unlike a delayed push, it fires even if the message's id is stored already.
    pub async fn set_timer(&self, queue: &str, key: &str, delay: Duration, message: &Outgoing) -> Result<bool> {
        if message.is_delayed() {
            return Err(Error::Invalid("a timer's message must have no delay of its own".to_owned()));
        }
        let operation = json!({
            "op": "schedule",
            "queue": queue,
            "timerKey": key,
            "delayMs": delay.as_secs_f64() * 1e3,
            "txn": message.id,
            "partition": message.partition,
            "payload": BASE64_STANDARD.encode(message.payload.get()),
        });
        let reply: Value = self.request(Method::POST, &["timers"]).json(&[operation]).once().send().await?;
        Ok(reply["results"][0]["status"] == "rescheduled")
    }

    /// The timer or delayed push that waits under this key, if there is one.
    pub async fn timer(&self, queue: &str, key: &str) -> Result<Option<PendingTimer>> {
        let reply: Value = self.request(Method::GET, &["timers", queue, key]).send().await?;
        let timer = (reply["found"] == true).then(|| serde_json::from_value(reply));
        timer.transpose().map_err(|error| Error::Unknown(format!("the reply is not freshq's: {error}")))
    }

    /// A page of the timers and delayed pushes that wait. `after` is the `next_after` of the page before.
    pub async fn timers(&self, queue: &str, after: Option<&str>) -> Result<TimerPage> {
        self.request(Method::GET, &["timers", queue]).query(&[("after", after)]).send().await
    }

    /// Creates or replaces a schedule.
    pub async fn set_schedule(&self, name: &str, schedule: &ScheduleRequest) -> Result<Schedule> {
        self.request(Method::PUT, &["schedules", name]).json(schedule).send().await
    }

    pub async fn schedule(&self, name: &str) -> Result<Schedule> {
        self.request(Method::GET, &["schedules", name]).send().await
    }

    /// All of them, by name.
    pub async fn schedules(&self) -> Result<Vec<Schedule>> {
        let mut all = Vec::new();
        let mut after = Some(String::new());
        while after.is_some() {
            let page: SchedulePage =
                self.request(Method::GET, &["schedules"]).query(&[("after", after)]).send().await?;
            all.extend(page.schedules);
            after = page.next;
        }
        Ok(all)
    }

    /// Says whether it existed.
    pub async fn delete_schedule(&self, name: &str) -> Result<bool> {
        Ok(self.request(Method::DELETE, &["schedules", name]).send::<Value>().await?["deleted"] == true)
    }
}
