//! Headless Chromium, driven over WebDriver.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::process::{Folder, Port, Running};
use crate::support::{http, wait_until};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
/// They keep it from calling anything but loopback.
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1400,1000";

pub struct Browser {
    session: String,
    _driver: Running,
    _profile: Folder,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let port = Port::reserve();
        let profile = Folder::new();
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", port.address.port())).env("TMPDIR", profile.path()).stdout(Stdio::null());
        let driver = Running::start(&mut command);
        let root = format!("http://{}", port.address);
        wait_until("chromedriver answers", || http("GET", &format!("{root}/status"), &[], b"").is_ok());
        let mut flags: Vec<String> = FLAGS.split_whitespace().map(String::from).collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1".into());
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wishes = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let mut browser = Self { session: format!("{root}/session"), _driver: driver, _profile: profile };
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wishes}}));
        browser.session = format!("{root}/session/{}", session["sessionId"].as_str().unwrap());
        browser.post("/url", json!({"url": url}));
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let (status, answer) =
            http("POST", &format!("{}{path}", self.session), &[], body.to_string().as_bytes()).unwrap();
        assert_eq!(status, 200, "{answer}");
        serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
    }

    /// It becomes the current one.
    pub fn open_tab(&self, url: &str) {
        let tab = self.post("/window/new", json!({"type": "tab"}));
        self.post("/window", json!({"handle": tab["handle"]}));
        self.post("/url", json!({"url": url}));
    }

    /// As on a phone. A headless window itself cannot be that narrow.
    pub fn narrow_to(&self, width: u32) {
        let metrics = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics}));
    }

    /// Whether all of these lie within the window's width, and there are some.
    pub fn has_room_for(&self, selector: &str) -> bool {
        let boxes = format!("[...document.querySelectorAll({})].map(e => e.getBoundingClientRect())", json!(selector));
        self.evaluate(&format!("{boxes}.length > 0 && {boxes}.every(box => box.left >= 0 && box.right <= innerWidth)"))
            == true
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    #[track_caller]
    fn find(&self, selector: &str) -> Value {
        self.post("/element", json!({"using": "css selector", "value": selector}))
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&format!("/element/{}/click", self.find(selector)[ELEMENT].as_str().unwrap()), json!({}));
    }

    /// In place of what the field holds.
    #[track_caller]
    pub fn type_in(&self, selector: &str, text: &str) {
        let keys = format!("\u{e009}a\u{e000}\u{e003}{text}");
        self.post(&format!("/element/{}/value", self.find(selector)[ELEMENT].as_str().unwrap()), json!({"text": keys}));
    }

    /// Sideways, by pixels from the element's middle.
    pub fn drag(&self, selector: &str, from: i32, to: i32) {
        let origin = self.find(selector);
        let go = |x| json!({"type": "pointerMove", "origin": origin, "x": x, "y": 0});
        let steps =
            [go(from), json!({"type": "pointerDown", "button": 0}), go(to), json!({"type": "pointerUp", "button": 0})];
        self.post("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}));
    }

    /// Of all that are visible.
    pub fn text(&self, selector: &str) -> String {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let text = self.evaluate(&format!("{all}.filter(e => e.checkVisibility()).map(e => e.innerText).join('\\n')"));
        text.as_str().unwrap().into()
    }

    #[track_caller]
    pub fn shows(&self, selector: &str, part: &str) {
        wait_until(&format!("{selector} shows `{part}`"), || self.text(selector).contains(part));
    }

    /// Exceptions, and what the page's security policy refused.
    pub fn errors(&self) -> Vec<String> {
        let entries = self.post("/se/log", json!({"type": "browser"}));
        entries.as_array().unwrap().iter().map(|entry| entry["message"].as_str().unwrap().into()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let body = json!({"script": "return document.body.innerText.slice(0, 2000)", "args": []}).to_string();
            eprintln!("--- page\n{:?}", http("POST", &format!("{}/execute/sync", self.session), &[], body.as_bytes()));
        }
        http("DELETE", &self.session, &[], b"").ok();
    }
}
