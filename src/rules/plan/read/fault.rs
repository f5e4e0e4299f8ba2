//! Reads `fault`.

use crate::rules::document::{Field, Fields, Parsed};
use crate::rules::model::{GrpcCode, Http2Code, Link, Preset, Word, units};
use crate::rules::plan::fault::*;

pub const FAULT_KEYS: &[&str] = &[
    "delay",
    "error",
    "timeout",
    "hang",
    "reset",
    "stale",
    "rewind",
    "conflict",
    "bandwidth",
    "watch",
    "partition",
    "goaway",
];
const FAILURE_KEYS: &[&str] = &["preset", "code", "message", "reason", "retryAfter"];

pub fn read_fault(field: &Field, link: Link) -> Parsed<Fault> {
    let (key, settings) = field.choice(FAULT_KEYS)?;
    let on_bytes = matches!(key, "partition" | "delay" | "bandwidth");
    field.require(
        link != Link::Tcp || on_bytes,
        "the tcp link sees only bytes; it has `partition`, `delay` and `bandwidth`",
    )?;
    let Some(settings) = settings else { return without_settings(key, field) };
    match key {
        "delay" => delay(&settings).map(Fault::Delay),
        "error" => {
            let failure = failure(&settings, link, &[FAILURE_KEYS, &["commit"]].concat())?;
            Ok(Fault::Error { failure, commit: settings.peek("commit").as_ref().map_or(Ok(Commit::No), commit)? })
        }
        "timeout" if !settings.is_map() => Ok(Fault::Timeout { after: Some(settings.duration()?), commit: Commit::No }),
        "timeout" => {
            let fields = settings.fields(&["after", "commit"])?;
            Ok(Fault::Timeout {
                after: fields.optional("after", Field::duration)?,
                commit: fields.or_default("commit", commit)?,
            })
        }
        "hang" => Ok(Fault::Hang { commit: settings.fields(&["commit"])?.or_default("commit", commit)? }),
        "reset" if !settings.is_map() => Ok(Fault::Reset { code: http2_code(&settings)?, commit: Commit::No }),
        "reset" => {
            let fields = settings.fields(&["code", "commit"])?;
            let code = fields.optional("code", http2_code)?.unwrap_or(Http2Code::InternalError);
            Ok(Fault::Reset { code, commit: fields.or_default("commit", commit)? })
        }
        "stale" => past(&settings, &["frozen", "age", "versions"]).map(Fault::Stale),
        "rewind" => {
            field.require(link == Link::Etcd, "`rewind` exists only on the etcd link")?;
            past(&settings, &["frozen", "versions"]).map(Fault::Rewind)
        }
        "bandwidth" => units::parse_rate(settings.text()?)
            .map(Fault::Bandwidth)
            .map_err(|error| settings.problem(error.to_string())),
        "watch" => watch(&settings, link),
        "partition" => partition(&settings).map(Fault::Partition),
        "goaway" if settings.is_word("graceful") => Ok(Fault::GoAway(None)),
        "goaway" if !settings.is_map() => {
            Err(settings.problem("expected `graceful`, or a map such as `{code: ENHANCE_YOUR_CALM}`"))
        }
        "goaway" => Ok(Fault::GoAway(settings.fields(&["code"])?.optional("code", http2_code)?)),
        _ if settings.entries().is_ok_and(|entries| entries.is_empty()) => without_settings(key, field),
        _ => Err(settings.problem(format!("`{key}` has nothing to set; write `fault: {key}`"))),
    }
}

fn without_settings(key: &str, field: &Field) -> Parsed<Fault> {
    let example = match key {
        "timeout" => return Ok(Fault::Timeout { after: None, commit: Commit::No }),
        "hang" => return Ok(Fault::Hang { commit: Commit::No }),
        "reset" => return Ok(Fault::Reset { code: Http2Code::InternalError, commit: Commit::No }),
        "conflict" => return Ok(Fault::Conflict),
        "partition" => return Ok(Fault::Partition(Partition::default())),
        "goaway" => return Ok(Fault::GoAway(None)),
        "delay" => "200ms",
        "error" => "too-many-requests",
        "bandwidth" => "1MiB/s",
        "watch" => "hold",
        _ => "frozen",
    };
    Err(field.problem(format!("`{key}` needs a setting, such as `{{{key}: {example}}}`")))
}

fn delay(field: &Field) -> Parsed<Delay> {
    if !field.is_map() {
        let length = Length::Around { duration: field.positive_duration()?, jitter: Default::default() };
        return Ok(Delay { length, phase: Phase::Request });
    }
    let fields = field.fields(&["duration", "jitter", "p50", "p99", "phase"])?;
    let length = if fields.exactly_one(&["duration", "p50"])? == "duration" {
        fields.forbid(&["p99"], "goes with `p50`, not with `duration`")?;
        let duration = fields.required("duration")?.positive_duration()?;
        Length::Around { duration, jitter: fields.or_default("jitter", Field::duration)? }
    } else {
        fields.forbid(&["jitter"], "goes with `duration`, not with `p50`")?;
        let (p50, tail) = (fields.required("p50")?.positive_duration()?, fields.required("p99")?);
        let p99 = tail.duration()?;
        tail.require(p99 >= p50, "`p99` cannot be below `p50`")?;
        Length::LogNormal { p50, p99 }
    };
    Ok(Delay { length, phase: fields.or_default("phase", Field::word)? })
}

fn commit(field: &Field) -> Parsed<Commit> {
    if field.is_map() {
        return Ok(Commit::After(field.fields(&["after"])?.required("after")?.duration()?));
    }
    let now =
        field.boolean().map_err(|_| field.problem("expected `true`, `false`, or a map such as `{after: 10s}`"))?;
    Ok(if now { Commit::Now } else { Commit::No })
}

fn failure(field: &Field, link: Link, keys: &[&str]) -> Parsed<Failure> {
    if !field.is_map() {
        return preset(field, link);
    }
    let fields = field.fields(keys)?;
    if link == Link::Etcd {
        fields.forbid(&["reason", "retryAfter"], "exists only on the kube link")?;
    }
    let base = fields.optional("preset", |name| preset(name, link))?;
    let code = fields.optional("code", |code| if link == Link::Etcd { grpc_code(code) } else { http_status(code) })?;
    Ok(Failure {
        preset: base.as_ref().and_then(|base| base.preset),
        code: code.or(base.map(|base| base.code)).ok_or_else(|| field.problem("needs a `preset` or a `code`"))?,
        message: fields.optional("message", message)?,
        reason: fields.optional("reason", message)?,
        retry_after: fields.or_default("retryAfter", retry_after)?,
    })
}

/// On the etcd link the text travels in a header, which peers limit.
fn message(field: &Field) -> Parsed<String> {
    field.require(field.text()?.len() <= 2048, "is longer than the limit of 2048 bytes")?;
    field.string()
}

fn preset(field: &Field, link: Link) -> Parsed<Failure> {
    let names = Preset::names_on(link);
    let preset = Preset::parse(field.text()?).ok_or_else(|| field.not_among(&names))?;
    let elsewhere =
        || field.problem(format!("`{preset}` is not an error of the {link} link, which has: {}", names.join(", ")));
    Ok(Failure::of(preset, preset.code(link).ok_or_else(elsewhere)?))
}

fn grpc_code(field: &Field) -> Parsed<u16> {
    // gRPC's specification has two Ls where Go has one.
    if field.is_word("cancelled") {
        return Ok(GrpcCode::Canceled.number());
    }
    let numbered = field.text()?.parse().ok().and_then(GrpcCode::from_number);
    numbered.map_or_else(|| field.word(), Ok).map(GrpcCode::number)
}

fn http_status(field: &Field) -> Parsed<u16> {
    let status = field.text()?.parse().ok().filter(|status| (400..600).contains(status));
    status.ok_or_else(|| field.problem("expected an HTTP status from 400 to 599"))
}

fn http2_code(field: &Field) -> Parsed<Http2Code> {
    let numbered = field.text()?.parse().ok().and_then(|number: usize| Http2Code::ALL.get(number));
    numbered.copied().map_or_else(|| field.word(), Ok)
}

fn retry_after(field: &Field) -> Parsed<RetryAfter> {
    if field.is_word("none") {
        return Ok(RetryAfter::Absent);
    }
    let duration = field.duration()?;
    field.require(duration.subsec_nanos() == 0, "Retry-After is in whole seconds")?;
    Ok(RetryAfter::Seconds(duration.as_secs() as u32))
}

fn past(field: &Field, forms: &[&'static str]) -> Parsed<Past> {
    match field.choice(forms)? {
        ("frozen", None) => Ok(Past::Frozen),
        ("age", Some(age)) => {
            age.require(age.positive_duration()? <= Past::OLDEST, "the proxy remembers revisions for at most 1h")?;
            age.duration().map(Past::Age)
        }
        ("versions", Some(count)) => {
            count.require(
                count.positive_number()? <= Past::MOST_VERSIONS,
                format!("can be at most {}", Past::MOST_VERSIONS),
            )?;
            count.whole_number().map(Past::Versions)
        }
        _ => Err(field.problem("expected `frozen`, or a map such as `{versions: 1}`")),
    }
}

fn watch(field: &Field, link: Link) -> Parsed<Fault> {
    let event = |edit: &Field, heal| {
        let parsed = edit.word()?;
        edit.require(
            parsed != EventEdit::StripPrevKv || link == Link::Etcd,
            "`stripPrevKv` exists only on the etcd link",
        )?;
        Ok(Fault::Event { edit: parsed, heal })
    };
    if !field.is_map() {
        return match field.choice(&["hold", "close", "expire", "drop", "duplicate", "stripPrevKv", "lag", "error"])?.0 {
            "hold" => Ok(Fault::Watch(WatchFault::Hold)),
            "close" => Ok(Fault::Watch(WatchFault::Close)),
            "expire" => Ok(Fault::Watch(WatchFault::Expire)),
            "lag" => Err(field.problem("`lag` needs a setting, such as `{lag: 5s}`")),
            "error" => Err(field.problem("`error` needs a setting, such as `{error: too-many-requests}`")),
            _ => event(field, None),
        };
    }
    let fields = field.fields(&["lag", "error", "mode", "heal"])?;
    let form = fields.exactly_one(&["lag", "error", "mode"])?;
    let setting = fields.required(form)?;
    if form == "mode" {
        return event(setting, fields.optional("heal", Field::word)?);
    }
    fields.forbid(&["heal"], "goes with `mode`")?;
    Ok(Fault::Watch(match form {
        "lag" => WatchFault::Lag(setting.positive_duration()?),
        _ => WatchFault::Error(failure(setting, link, FAILURE_KEYS)?),
    }))
}

fn partition(field: &Field) -> Parsed<Partition> {
    if !field.is_map() {
        return Ok(Partition { mode: field.word()?, ..Partition::default() });
    }
    let fields = field.fields(&["mode", "direction", "connections", "heal"])?;
    let partition = Partition {
        mode: fields.or_default("mode", Field::word)?,
        direction: fields.or_default("direction", Field::word)?,
        connections: fields.or_default("connections", Field::word)?,
        heal: fields.or_default("heal", Field::word)?,
    };
    check_partition(&partition, &fields).map(|()| partition)
}

fn check_partition(partition: &Partition, fields: &Fields) -> Parsed<()> {
    if partition.mode != PartitionMode::Blackhole && partition.direction != Direction::Both {
        fields.forbid(&["direction"], "applies only to `mode: blackhole`")?;
    }
    if partition.mode != PartitionMode::Blackhole && partition.heal != PartitionHeal::Resume {
        fields.forbid(&["heal"], "applies only to `mode: blackhole`")?;
    }
    if partition.mode == PartitionMode::Refuse && partition.connections == Connections::Existing {
        fields.forbid(&["connections"], "cannot be `existing` with `mode: refuse`; use `mode: reset`")?;
    }
    Ok(())
}
