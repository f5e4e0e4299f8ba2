//! A Proxy file in words, for `kubefault check`.

use crate::control::config::DaemonConfig;
use crate::control::guard::GuardConfig;
use crate::proxy::{IdentityMode, ListenerConfig};
use crate::report::terminal::indented;
use crate::rules::model::units::show_duration;

pub fn describe(config: &DaemonConfig) -> Vec<String> {
    let plans = config.plans.iter().map(|path| format!("plans from {}", path.display()));
    let admin = config.admin.iter().map(|address| format!("control API on {address}"));
    let journal = config.journal.iter().map(|path| format!("journal to {}", path.display()));
    let guards = config.guards.iter().map(guard_line);
    let dry_run = config.proxy.dry_run.then(|| "a dry run: no fault is carried out".into());
    let metrics = config.metrics.iter().map(|address| format!("metrics on {address}, for anybody"));
    let limits = config.proxy.limits.in_words().into_iter().map(|limit| format!("limit: {limit}"));
    let others = plans.chain(admin).chain(metrics).chain(journal).chain(guards).chain(limits).chain(dry_run);
    let others = others.map(|line| indented("  ", &line));
    config.proxy.listeners.iter().flat_map(listener_lines).chain(others).collect()
}

fn guard_line(guard: &GuardConfig) -> String {
    format!(
        "guard {} probes {} every {}, and lifts every fault after {} failures in a row",
        guard.name,
        guard.url(),
        show_duration(guard.every),
        guard.failures
    )
}

fn listener_lines(listener: &ListenerConfig) -> Vec<String> {
    let ListenerConfig { name, link, listen, upstreams, balance, tls, .. } = listener;
    let names: Vec<&str> = upstreams.iter().map(|upstream| &*upstream.name).collect();
    let how = if names.len() > 1 { format!(", by {balance}") } else { String::new() };
    let callers = match (&listener.identity, &listener.upstream_tls.identity) {
        (Some(IdentityMode::Reissue(issuer)), _) => Some(format!("as themselves, signed by {}", issuer.cert.display())),
        (Some(IdentityMode::FrontProxy), _) => Some("as themselves, named in headers".into()),
        (None | Some(IdentityMode::Lend), own) => {
            own.as_ref().map(|own| format!("as the owner of {}", own.cert.display()))
        }
    };
    let heading = format!("listener {name}: {link} on {listen}{}", if tls.is_some() { ", with TLS" } else { "" });
    let lines = [("  ", heading), ("    to ", names.join(" or ") + &how)].into_iter();
    let steered = listener.intercept.as_ref().map(|targets| match &targets[..] {
        [] => upstreams[0].endpoint.to_string(),
        _ => targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and "),
    });
    let allowed = listener.allowed_client_certs.iter().map(|file| file.display().to_string());
    let exposed = listener.exposes_upstream.then(|| "clients that could not reach the upstream by themselves".into());
    lines
        .chain(steered.map(|targets| ("    intercepts ", targets)))
        .chain(listener.rewrite_members.as_ref().map(|_| ("    rewrites ", "the member list".into())))
        .chain(callers.map(|callers| ("    callers with a certificate arrive ", callers)))
        .chain(allowed.chain(exposed).map(|whom| ("    also admits ", whom)))
        .map(|(lead, text)| indented(lead, &text))
        .collect()
}
