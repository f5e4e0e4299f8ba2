//! The live page. It is the same for every proxy, and gets its data from the API.

use http::HeaderValue;
use http::header::CONTENT_SECURITY_POLICY;
use http_body_util::Full;

use super::answer::{Answer, typed};
use crate::report::html::{STYLE, TEMPLATE, TIMELINE_SCRIPT, security_policy};

pub fn answer() -> Answer {
    let script = [TIMELINE_SCRIPT, include_str!("traffic.js"), include_str!("live.js")].concat();
    let page = format!(
        include_str!("live.html"),
        style = [STYLE, include_str!("live.css")].concat(),
        template = TEMPLATE,
        script = script
    );
    let policy = format!(
        "{}; connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'",
        security_policy(&script)
    );
    let mut answer = typed("text/html; charset=utf-8", Full::from(page));
    answer.headers_mut().extend(HeaderValue::try_from(policy).map(|policy| (CONTENT_SECURITY_POLICY, policy)));
    answer
}
