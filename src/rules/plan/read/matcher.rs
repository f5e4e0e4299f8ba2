//! Reads `match`.

use std::net::IpAddr;

use http::HeaderName;
use ipnet::IpNet;

use super::feasible;
use crate::rules::document::{Field, Fields, Parsed};
use crate::rules::model::{ETCD_METHODS, Link, MemberRole, Verb, Word, is_same_word, resources, shapes};
use crate::rules::plan::matcher::{CallMatch, ConnectionMatch, Match, Objects};
use crate::rules::plan::pattern::Pattern;

type Links = fn(Link) -> bool;

const ALL: Links = |_| true;
const WITH_TLS: Links = Link::ends_tls;
const WITH_CALLS: Links = Link::has_calls;
const WITH_WATCHES: Links = Link::has_store;
const WITH_PATHS: Links = |link| link.has_calls() && !link.is_grpc();
const WITH_QUERIES: Links = |link| link.has_store() && !link.is_grpc();
const WITH_REVIEWS: Links = |link| link.has_calls() && !link.has_store();
const WITH_USERS: Links = |link| WITH_REVIEWS(link) || link.comes_from_front_proxy();
const ETCD: Links = Link::has_keys;
const PEER: Links = Link::is_between_members;

/// Each key, with the links that have it.
#[rustfmt::skip]
pub const MATCH_KEYS: &[(&str, Links)] = &[
    ("link", ALL), ("listener", ALL), ("upstream", ALL), ("source", ALL), ("not", ALL), ("client", WITH_TLS),
    ("userAgent", WITH_CALLS), ("header", WITH_CALLS), ("verb", WITH_CALLS), ("group", WITH_CALLS),
    ("resource", WITH_CALLS), ("namespace", WITH_CALLS), ("name", WITH_CALLS), ("event", WITH_WATCHES),
    ("method", ETCD), ("key", ETCD), ("serializable", ETCD),
    ("subresource", WITH_PATHS), ("path", WITH_PATHS), ("query", WITH_QUERIES),
    ("review", WITH_REVIEWS), ("user", WITH_USERS),
    ("from", PEER), ("to", PEER),
];

pub fn read_match(field: &Field, inherited: Option<Link>) -> Parsed<Match> {
    let known: Vec<&str> = MATCH_KEYS.iter().map(|(key, _)| *key).collect();
    let fields = field.fields(&known)?;
    let link = fields.optional("link", Field::word)?.or(inherited);
    let link =
        link.ok_or_else(|| field.problem(format!("`link` is missing; expected one of: {}", Link::names().join(", "))))?;
    for (key, exists_on) in MATCH_KEYS.iter().filter(|(_, exists_on)| !exists_on(link)) {
        let names: Vec<&str> = Link::ALL.iter().filter(|link| exists_on(**link)).map(|link| link.as_str()).collect();
        fields.forbid(&[key], &format!("does not exist on the {link} link, only on {}", names.join(", ")))?;
    }
    let matcher = Match {
        link,
        connection: ConnectionMatch {
            listener: fields.or_default("listener", patterns)?,
            upstream: fields.or_default("upstream", patterns)?,
            source: fields.or_default("source", |source| source.one_or_more(network))?,
            client: fields.or_default("client", patterns)?,
            user_agent: fields.or_default("userAgent", patterns)?,
            from: fields.or_default("from", |from| from.one_or_more(member))?,
            to: fields.or_default("to", |to| to.one_or_more(member))?,
        },
        call: read_call(&fields, link)?,
        not: fields.or_default("not", |not| not.one_or_more(|excluded| read_exclusion(excluded, link)))?,
    };
    feasible::check_match(&matcher, &fields)?;
    Ok(matcher)
}

impl Objects {
    /// The caller has checked the keys.
    pub fn read(fields: &Fields) -> Parsed<Self> {
        let matcher = Match { link: Link::Etcd, call: read_call(fields, Link::Etcd)?, ..Match::of_api() };
        feasible::check_match(&matcher, fields).map(|()| Self(Box::new(matcher.call)))
    }
}

fn read_exclusion(field: &Field, link: Link) -> Parsed<Match> {
    let excluded = read_match(field, Some(link))?;
    field.require(excluded.link == link, format!("`not` cannot name another link than {link}"))?;
    let narrows = field.entries()?.iter().any(|(key, _)| *key != "link");
    field.require(narrows, "an empty `not` leaves out everything")?;
    Ok(excluded)
}

fn read_call(fields: &Fields, link: Link) -> Parsed<CallMatch> {
    let group: Vec<Pattern> = fields.or_default("group", |group| group.one_or_more(api_group))?;
    Ok(CallMatch {
        header: fields.or_default("header", headers)?,
        verb: fields.or_default("verb", |verb| Ok(verb.one_or_more(|verb| verbs(verb, link))?.concat()))?,
        resource: fields.or_default("resource", |all| all.one_or_more(|one| resource(one, &group)))?,
        group,
        subresource: fields.or_default("subresource", patterns)?,
        namespace: fields.or_default("namespace", patterns)?,
        name: fields.or_default("name", patterns)?,
        event: fields.or_default("event", |event| event.one_or_more(Field::word))?,
        method: fields.or_default("method", |all| all.one_or_more(method))?,
        key: fields.or_default("key", patterns)?,
        serializable: fields.or_default("serializable", |flag| flag.one_or_more(Field::boolean))?,
        path: fields.or_default("path", |all| all.one_or_more(path))?,
        review: fields.or_default("review", |review| review.one_or_more(Field::word))?,
        user: fields.or_default("user", patterns)?,
        query: fields.or_default("query", |query| {
            query.entries()?.iter().map(|(name, values)| Ok((name.to_string(), patterns(values)?))).collect()
        })?,
    })
}

fn pattern(field: &Field) -> Parsed<Pattern> {
    let text = field.text()?;
    field.require(!text.starts_with(['“', '”', '‘', '’']), "these quotes are typographic; use plain ones")?;
    Ok(Pattern::new(text))
}

fn patterns(field: &Field) -> Parsed<Vec<Pattern>> {
    field.one_or_more(pattern)
}

fn member(field: &Field) -> Parsed<Pattern> {
    let advice = "`follower` is one member; for all of them, leave this out and exclude the leader with `not`";
    field.require(!field.is_word("followers"), advice)?;
    MemberRole::parse(field.text()?).map_or_else(|| pattern(field), |role| Ok(Pattern::new(role.as_str())))
}

fn path(field: &Field) -> Parsed<Pattern> {
    field.require(field.text()?.starts_with(['/', '*']), "a path starts with `/`")?;
    field.require(!field.text()?.contains('?'), "a path ends before the `?`; match the rest with `query`")?;
    pattern(field)
}

fn network(field: &Field) -> Parsed<IpNet> {
    let text = field.text()?;
    let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    parsed.map_err(|_| field.problem(format!("`{text}` is neither an IP address nor a network like `10.0.0.0/8`")))
}

fn headers(field: &Field) -> Parsed<Vec<(HeaderName, Vec<Pattern>)>> {
    let header = |(name, values): &(&str, Field)| {
        let parsed = name.parse().map_err(|_| values.problem(format!("`{name}` is not a header name")))?;
        Ok((parsed, patterns(values)?))
    };
    field.entries()?.iter().map(header).collect()
}

fn verbs(field: &Field, link: Link) -> Parsed<Vec<Verb>> {
    let exists = |verb: &Verb| shapes::of(link).iter().any(|shape| shape.verb == Some(*verb));
    let server = if link.has_keys() { "etcd" } else { "a webhook" };
    let text = field.text()?;
    match (text.to_ascii_lowercase().as_str(), Verb::parse(text)) {
        ("read", _) | (_, Some(Verb::Get | Verb::List | Verb::Watch)) if !link.has_store() => {
            Err(field.problem("no read is reviewed; one can need a conversion, which is `review: conversion`"))
        }
        ("read", _) => Ok(Verb::READS.to_vec()),
        ("write", _) => Ok(Verb::WRITES.iter().copied().filter(exists).collect()),
        (_, Some(verb)) if exists(&verb) => Ok(vec![verb]),
        (_, Some(Verb::Patch)) => Err(field.problem(format!("a patch reaches {server} as an update; write `update`"))),
        (_, Some(_)) => {
            Err(field
                .problem(format!("a deletecollection reaches {server} as one delete for each object; write `delete`")))
        }
        ("put", _) => Err(field.problem("verbs are Kubernetes' own; did you mean `update`?")),
        ("post", _) => Err(field.problem("verbs are Kubernetes' own; did you mean `create`?")),
        _ => Err(field.not_among(&[&Verb::names()[..], &["read", "write"]].concat())),
    }
}

fn api_group(field: &Field) -> Parsed<Pattern> {
    let text = field.text()?.to_ascii_lowercase();
    field.require(!text.contains('/'), "give the group without its version, such as `apps`")?;
    field.require(text != "v1", "`v1` is a version; the core group is `\"\"` or `core`")?;
    Ok(Pattern::new(if text == "core" { "" } else { &text }))
}

fn resource(field: &Field, given_groups: &[Pattern]) -> Parsed<Pattern> {
    let text = pattern(field)?.as_str().to_owned();
    field.require(!text.contains('/'), "give the part after `/` as `subresource` or `name`")?;
    field.require(!text.contains([',', ' ']), "give several resources as a list, such as `[pods, nodes]`")?;
    if text.contains('*') {
        return Ok(Pattern::new(&text.to_ascii_lowercase()));
    }
    let (name, group) = text.split_at(text.find('.').unwrap_or(text.len()));
    let may_be_custom = !given_groups.is_empty() || !group.is_empty();
    if let Some(known) = resources::by_any_name(name) {
        // With another group, `limits` is a custom resource and not kubectl's word for limitranges.
        let has_its_group =
            group.strip_prefix('.') == Some(known.group) || given_groups.iter().any(|it| it.as_str() == known.group);
        let abbreviated = name.len() + 2 < known.plural.len();
        if has_its_group || !(may_be_custom && abbreviated && name.ends_with('s')) {
            return Ok(Pattern::new(&format!("{}{group}", known.plural)));
        }
    }
    let lower_case = !name.is_empty() && !name.contains(|c: char| c.is_uppercase());
    let near = |known: &&resources::Resource| {
        let typed = name.to_lowercase();
        name.len() < 64
            && (known.storage_path() == name
                || strsim::damerau_levenshtein(&typed, known.plural) <= 1 + name.len() / 12)
    };
    if let Some(known) = resources::BUILT_IN.iter().find(near).filter(|_| !may_be_custom) {
        let advice = "if it is a custom resource, also give its `group`";
        return Err(
            field.problem(format!("`{name}` is not a built-in resource; did you mean `{}`? ({advice})", known.plural))
        );
    }
    field.require(
        lower_case,
        format!("`{name}` is not built in, so its plural cannot be guessed; write it as `kubectl api-resources` does"),
    )?;
    Ok(Pattern::new(&text))
}

fn method(field: &Field) -> Parsed<Pattern> {
    let names: Vec<&str> = ETCD_METHODS.iter().map(|(name, _)| *name).collect();
    // `/etcdserverpb.KV/Range` is as plain as `Range`.
    let text = field.text()?.rsplit('/').next().unwrap_or_default();
    let pattern = Pattern::new(names.iter().find(|name| is_same_word(name, text)).unwrap_or(&text));
    if names.iter().any(|name| pattern.matches(name)) { Ok(pattern) } else { Err(field.not_among(&names)) }
}
