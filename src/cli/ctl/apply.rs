//! `kubefault ctl apply`

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_all;
use http::{Method, StatusCode};
use rustix::process::Signal;
use tokio::time::Instant;

use super::fleet::{Answers, Fleet, has_status};
use super::tables::items;
use super::{Format, name};
use crate::cli::output::{tell, warn};
use crate::cli::{Exit, Stop, files, positive_duration};
use crate::control::remote::{Remote, RemoteError};
use crate::control::signals::Signals;
use crate::report::terminal::printable;
use crate::rules::model::units::show_duration;
use crate::rules::plan::{Plan, name_after};

const DEFAULT_TTL: Duration = Duration::from_secs(15 * 60);
const HELD_TTL: Duration = Duration::from_secs(15);
/// Clocks start this far ahead, beside the time that the proxies take, so that a rollback can come first.
const LEAD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Arguments {
    /// A plan's file, or a name from `kubefault list`
    file: PathBuf,
    /// What the proxies call it [default: the file's name]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// It is lifted after this long, or never with `none` [default: 15m, or 15s with --hold]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| if text == "none" { Ok(Ttl(None)) } else { positive_duration(text).map(|ttl| Ttl(Some(ttl))) })]
    ttl: Option<Ttl>,
    /// Keep renewing the ttl until Ctrl-C. If one proxy lifts the plan or is lost, all lift it
    #[arg(long)]
    hold: bool,
}

#[derive(Clone, Copy)]
struct Ttl(Option<Duration>);

struct Experiment<'a> {
    fleet: &'a Fleet,
    name: String,
    path: String,
    /// Keeps this command from renewing or lifting a plan that has replaced its own.
    holder: u64,
    ttl: Option<Duration>,
}

pub async fn run(fleet: &Fleet, arguments: &Arguments) -> Result<Exit, Stop> {
    let Ttl(ttl) = arguments.ttl.unwrap_or(Ttl(Some(if arguments.hold { HELD_TTL } else { DEFAULT_TTL })));
    if arguments.hold && ttl.is_none() {
        return Err(Stop::bad_input("--hold needs a ttl, which ends the experiment if this command is lost"));
    }
    let source = files::open(&arguments.file).map_err(Stop::bad_input)?;
    Plan::from_source(&source, None).map_err(Stop::bad_input)?;
    let name = arguments.name.clone().unwrap_or_else(|| name_after(&arguments.file));
    let experiment = Experiment { fleet, path: format!("/v1/plans/{name}"), name, holder: rand::random(), ttl };
    // From here on, an interruption must not leave the plan on some proxies.
    let signals = Signals::catch(&[Signal::INT, Signal::TERM, Signal::HUP]).map_err(Stop::could_not_run)?;
    experiment.start(Bytes::copy_from_slice(source.text().as_bytes())).await?;
    match (ttl.filter(|_| arguments.hold), signals.interruption()) {
        (Some(ttl), _) => experiment.hold(ttl, &signals).await,
        (None, Some(signal)) => experiment.end().await.map(|_| Exit::Interrupted(signal)),
        (None, None) => fleet
            .show_status(Some(&experiment.name))
            .await
            .conclude("the plan is in force, but nothing more is known of"),
    }
}

impl Experiment<'_> {
    fn query(&self) -> String {
        format!("holder={}&ttl={}", self.holder, self.ttl.map_or("none".into(), show_duration))
    }

    async fn start(&self, plan: Bytes) -> Result<(), Stop> {
        let Self { fleet, path, .. } = self;
        let began = Instant::now();
        let checked =
            fleet.each(async |remote| remote.ask(Method::POST, &format!("{path}/check"), plan.clone()).await).await;
        self.require(&checked, "nothing was applied, because of")?;
        // Each is told how long to wait and not when, so their clocks need not agree.
        let start = Instant::now() + LEAD + 2 * began.elapsed();
        let put = async |remote: &Remote| {
            let wait = show_duration(start.saturating_duration_since(Instant::now()));
            remote.ask(Method::PUT, &format!("{path}?{}&startIn={wait}", self.query()), plan.clone()).await
        };
        let loaded = fleet.each(put).await;
        if let Err(Stop(exit, cause)) = self.require(&loaded, "the plan was rolled back, because of") {
            let is_in_doubt = loaded.errors().any(|(_, error)| matches!(error, RemoteError::Unreachable(_)));
            let doubt = is_in_doubt.then(|| "a request without an answer may still arrive; see `ctl status`".into());
            let left = self.lift().await.err().map(|Stop(_, left)| left).or(doubt);
            return Err(Stop(exit, [cause].into_iter().chain(left).collect::<Vec<_>>().join("\n")));
        }
        tokio::time::sleep_until(start).await;
        Ok(())
    }

    fn require(&self, answers: &Answers, lead: &str) -> Result<Exit, Stop> {
        answers.conclude(lead).inspect_err(|_| {
            if self.fleet.format == Format::Json {
                self.fleet.show_done(answers, "");
            }
        })
    }

    async fn lift(&self) -> Result<Exit, Stop> {
        let until = if self.ttl.is_some() { ", until its ttl is over," } else { "" };
        self.fleet
            .ask(Method::DELETE, &format!("{}?holder={}", self.path, self.holder))
            .await
            .forgiving_absence()
            .conclude(&format!("the plan may be in force{until} on"))
    }

    /// Lifts it, and gives the last counters.
    async fn end(&self) -> Result<Answers, Stop> {
        let lifted = self.lift().await;
        let last = self.fleet.show_status(Some(&self.name)).await;
        lifted.map(|_| last)
    }

    async fn hold(&self, ttl: Duration, signals: &Signals) -> Result<Exit, Stop> {
        tell(&format!(
            "{} is in force. Ctrl-C lifts it, and so does {} without word from this command.",
            self.name,
            show_duration(ttl)
        ));
        let renewals = select_all(self.fleet.remotes.iter().map(|remote| Box::pin(self.keep_renewing(remote, ttl))));
        let trouble = tokio::select! {
            (trouble, ..) = renewals => Some(trouble),
            _ = signals.interrupted() => None,
        };
        match (trouble, self.end().await) {
            (Some(Stop(_, cause)), Err(Stop(exit, left))) => Err(Stop(exit, format!("{cause}\n{left}"))),
            (Some(stop), Ok(_)) | (None, Err(stop)) => Err(stop),
            (None, Ok(last)) => judge(&last),
        }
    }

    /// Until it cannot go on. Each proxy has its own pace, so that one which hangs lets no other's ttl run out.
    async fn keep_renewing(&self, remote: &Remote, ttl: Duration) -> Stop {
        let path = format!("{}/renew?{}", self.path, self.query());
        let mut renewed = Instant::now();
        let mut is_failing = false;
        loop {
            tokio::time::sleep((ttl / 4).min(Duration::from_secs(1))).await;
            let asked = Instant::now();
            let answer = remote.ask(Method::POST, &path, Bytes::new()).await;
            let in_words = |lead: &str, error| printable(&format!("{lead}{}: {error}", remote.address));
            match &answer {
                Ok(_) => renewed = asked,
                Err(error) if has_status(error, &[StatusCode::CONFLICT, StatusCode::NOT_FOUND]) => {
                    return Stop(Exit::Failed, in_words("the experiment was ended by ", error));
                }
                Err(error) if renewed.elapsed() >= ttl => {
                    return Stop::could_not_run(in_words("the experiment has lost ", error));
                }
                Err(error) if !is_failing => warn(&in_words("cannot renew the ttl on ", error)),
                Err(_) => {}
            }
            is_failing = answer.is_err();
        }
    }
}

/// A rule need not fire on every proxy: clients may all have been on one.
fn judge(last: &Answers) -> Result<Exit, Stop> {
    let plans = last.values().flat_map(|status| items(status, "plans"));
    let mut rules = HashMap::new();
    for (plan, rule) in plans.flat_map(|plan| items(plan, "rules").map(move |rule| (plan, rule))) {
        if plan["state"] != "deleted" {
            return Err(Stop(Exit::Failed, "the experiment had been ended already".into()));
        }
        let (missed, fired) = rules.entry(rule["name"].as_str().unwrap_or_default()).or_insert((false, false));
        (*missed, *fired) = (*missed || rule["neverFired"] == true, *fired || rule["fired"] != 0);
    }
    let mut idle: Vec<&str> =
        rules.into_iter().filter(|(_, (missed, fired))| *missed && !fired).map(|(name, _)| name).collect();
    idle.sort_unstable();
    if idle.is_empty() {
        Ok(Exit::Held)
    } else {
        Err(Stop(Exit::Inconclusive, printable(&format!("never fired on any proxy: {}", idle.join(", ")))))
    }
}
