//! The routes that take a plan, or a ttl.

use std::time::Duration;

use bytes::Bytes;
use http::header::FROM;
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use tokio::sync::Mutex;

use super::READ_TIMEOUT;
use super::answer::Refusal;
use super::query::Query;
use crate::proxy::Control;
use crate::report::terminal::printable;
use crate::rules::document::{MAX_BYTES, Source};
use crate::rules::engine::{LoadOptions, PlanStatus};
use crate::rules::model::units::parse_duration;
use crate::rules::plan::{NAME_FORM, Plan, is_name};

const DEFAULT_TTL: Duration = Duration::from_secs(15 * 60);
const LATEST_START: Duration = Duration::from_secs(3600);

pub async fn put(
    control: &Control,
    name: &str,
    query: &Query,
    headers: &HeaderMap,
    body: Incoming,
) -> Result<PlanStatus, Refusal> {
    let arrived = control.injector.now();
    let plan = read(control, name, body).await?;
    let wait = query
        .get("startIn")
        .map(parse_duration)
        .transpose()
        .map_err(|error| Refusal::bad(format!("startIn: {error}")))?;
    if wait > Some(LATEST_START) {
        return Err(Refusal::bad("startIn: must be at most 1h"));
    }
    let options = LoadOptions {
        ttl: ttl(control, query)?,
        dry_run: query.flag("dryRun")?,
        by: headers.get(FROM).map(|by| printable(&String::from_utf8_lossy(by.as_bytes())).into()),
        start: wait.map(|wait| arrived + wait),
        asked_at: Some(arrived),
        holder: holder(query)?,
        ..LoadOptions::default()
    };
    Ok(control.load_with(name, plan, options).await?)
}

pub async fn check(control: &Control, name: &str, query: &Query, body: Incoming) -> Result<(), Refusal> {
    let plan = read(control, name, body).await?;
    ttl(control, query)?;
    Ok(control.check_load(name, &plan)?)
}

pub fn renew(control: &Control, name: &str, query: &Query) -> Result<PlanStatus, Refusal> {
    let ttl = ttl(control, query)?;
    let holder = holder(query)?;
    control.injector.with_engine(|engine, now| engine.renew(name, ttl, holder, now))?;
    Ok(control.status(name)?)
}

async fn read(control: &Control, name: &str, body: Incoming) -> Result<Plan, Refusal> {
    let bytes = read_body(body).await?;
    if !is_name(name) {
        return Err(Refusal::bad(format!("a plan's name is {NAME_FORM}")));
    }
    // A large plan takes seconds, in which this thread has to go on lifting faults. One at a time bounds the memory.
    static READER: Mutex<()> = Mutex::const_new(());
    let turn = READER.lock().await;
    let (name, deployment) = (name.to_owned(), control.deployment.clone());
    let plan = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        Source::from_bytes(&name, &bytes).and_then(|source| Plan::from_source(&source, Some(&deployment)))
    });
    plan.await
        .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
        .map_err(Refusal::bad)
}

async fn read_body(body: Incoming) -> Result<Bytes, Refusal> {
    let too_large = || Refusal::bad("the plan is larger than the limit of 1 MiB");
    // A little too much is still read, so that its sender gets to see the answer.
    if body.size_hint().lower() > 64 * MAX_BYTES as u64 {
        return Err(too_large());
    }
    let mut body = body;
    let read = async {
        match Limited::new(&mut body, MAX_BYTES).collect().await {
            Ok(collected) => Ok(collected.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => {
                while let Some(Ok(_)) = body.frame().await {}
                Err(too_large())
            }
            Err(error) => Err(Refusal::bad(format!("the plan could not be read: {error}"))),
        }
    };
    let late = || {
        Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("the plan did not arrive within {}s", READ_TIMEOUT.as_secs()))
    };
    tokio::time::timeout(READ_TIMEOUT, read).await.map_err(|_| late())?
}

pub fn holder(query: &Query) -> Result<Option<u64>, Refusal> {
    query.get("holder").map(str::parse).transpose().map_err(|_| Refusal::bad("holder: must be a whole number"))
}

fn ttl(control: &Control, query: &Query) -> Result<Option<Duration>, Refusal> {
    let limits = &control.deployment.limits;
    let ttl = match query.get("ttl").map(|text| (text, parse_duration(text))) {
        None => Some(limits.max_ttl.map_or(DEFAULT_TTL, |longest| longest.min(DEFAULT_TTL))),
        Some(("none", _)) => None,
        Some((_, Ok(Duration::ZERO))) => return Err(Refusal::bad("ttl: must be longer than 0s, or `none`")),
        Some((_, parsed)) => Some(parsed.map_err(|error| Refusal::bad(format!("ttl: {error}, or `none`")))?),
    };
    limits.check_ttl(ttl).map(|()| ttl).map_err(|limit| Refusal::bad(format!("ttl: {limit}")))
}
