use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Api, Process, eventually, free_port};

pub(super) struct Browser {
    pub(super) session: Api,
    driver: Process,
}

impl Browser {
    pub(super) async fn open(url: &str) -> Self {
        use std::os::unix::process::CommandExt;
        let port = free_port();
        // Far from UTC, so that a time which is read in the wrong zone shows.
        let driver = Process::start(
            Command::new("chromedriver").env("TZ", "America/New_York").arg(format!("--port={port}")).process_group(0),
        );
        let api = Api::new(format!("http://127.0.0.1:{port}"));
        eventually("chromedriver listens", async || api.try_call("GET", "/status", "").await.is_ok()).await;
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--window-size=1400,1000",
        ];
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let id =
            api.post("/session", json!({"capabilities": {"alwaysMatch": wanted}})).await["value"]["sessionId"].take();
        let browser = Self { session: Api::new(format!("{}/session/{}", api.url, id.as_str().unwrap())), driver };
        browser.session.post("/url", json!({"url": url})).await;
        browser
    }

    pub(super) async fn script(&self, script: &str) -> Value {
        self.session.post("/execute/sync", json!({"script": format!("return {script}"), "args": []})).await["value"]
            .take()
    }

    pub(super) async fn sees(&self, text: &str) {
        eventually(&format!("the page says {text}"), async || self.text().await.contains(text)).await;
    }

    /// Tries again if the page replaces the element meanwhile.
    pub(super) async fn act(&self, xpath: &str, action: &str, body: Value) {
        eventually(&format!("{xpath} takes a {action}"), async || {
            let found = self.session.call("POST", "/element", json!({"using": "xpath", "value": xpath})).await;
            let id =
                found.json()["value"].as_object().and_then(|value| value.values().next()?.as_str().map(str::to_owned));
            found.status == 200
                && self.session.call("POST", &format!("/element/{}/{action}", id.unwrap()), &body).await.status == 200
        })
        .await;
    }

    pub(super) async fn click(&self, text: &str) {
        self.act(&format!("//*[self::a or self::button][normalize-space()='{text}']"), "click", json!({})).await;
    }

    pub(super) async fn text(&self) -> String {
        self.script("document.body.innerText").await.as_str().unwrap().to_owned()
    }

    pub(super) async fn until(&self, condition: &str) {
        eventually(condition, async || self.script(condition).await == true).await;
    }

    pub(super) async fn go(&self, address: &str) {
        self.script(&format!("location.hash = {}", json!(address))).await;
    }

    pub(super) async fn type_in(&self, name: &str, text: &str) {
        self.fill(&format!("//input[@name='{name}']"), text).await;
    }

    /// Returns once the page has fetched its view twice more, so it has been brought up to date at least once.
    pub(super) async fn refreshes(&self) {
        self.script("performance.clearResourceTimings()").await;
        self.until("performance.getEntriesByType('resource').filter((one) => one.name.includes('/views/')).length > 1")
            .await;
    }

    /// `steps` are actions of WebDriver's, such as `pointerDown`.
    pub(super) async fn mouse(&self, steps: Value) {
        let mouse = json!({"type": "pointer", "id": "mouse", "parameters": {"pointerType": "mouse"}, "actions": steps});
        self.session.post("/actions", json!({"actions": [mouse]})).await;
    }

    pub(super) async fn fill(&self, xpath: &str, text: &str) {
        self.act(xpath, "clear", json!({})).await;
        self.act(xpath, "value", json!({"text": text})).await;
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let group = rustix::process::Pid::from_raw(self.driver.id() as i32).unwrap();
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
    }
}
