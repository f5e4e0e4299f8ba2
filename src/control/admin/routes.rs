//! The routes of the control API. `docs/openapi.yaml` describes them.

use http::header::ACCEPT;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use serde_json::json;

use super::access::Reach;
use super::answer::{Answer, Refusal, done, json};
use super::query::Query;
use super::{Service, page, plans, views};

/// Each path with its methods and parameters. Nothing else is served.
const ROUTES: [(&str, &str, &[&str]); 12] = [
    ("/", "GET", &[]),
    ("/healthz", "GET", &[]),
    ("/metrics", "GET", &[]),
    ("/v1/events", "GET", &["faultsOnly"]),
    ("/v1/history", "GET", &[]),
    ("/v1/plans", "GET, DELETE", &[]),
    ("/v1/plans/{name}", "GET, PUT, DELETE", &["ttl", "startIn", "holder", "dryRun"]),
    ("/v1/plans/{name}/check", "POST", &["ttl"]),
    ("/v1/plans/{name}/renew", "POST", &["ttl", "holder"]),
    ("/v1/plans/{name}/rules/{rule}/disable", "POST", &[]),
    ("/v1/plans/{name}/rules/{rule}/enable", "POST", &[]),
    ("/v1/status", "GET", &[]),
];

fn segments(path: &str) -> Vec<&str> {
    path.trim_matches('/').split('/').collect()
}

/// `user` is what [`super::Access::check_user`] said of the connection.
pub async fn answer(service: &Service, user: &Result<(), Refusal>, request: Request<Incoming>) -> Answer {
    let accepts = request.headers().get(ACCEPT).map_or(&[][..], |value| value.as_bytes());
    let is_browser = request.uri().path() == "/" && accepts.starts_with(b"text/html");
    route(service, user, request).await.unwrap_or_else(|refusal| {
        // The page holds no data, and asks for the token.
        let page = (is_browser && refusal.status == StatusCode::UNAUTHORIZED).then(page::answer);
        refusal.answer_with(page)
    })
}

fn check_form(path: &[&str], method: &str, query: &Query) -> Result<(), Refusal> {
    let fits = |pattern: &str| {
        let pattern = segments(pattern);
        pattern.len() == path.len()
            && pattern.iter().zip(path).all(|(wanted, given)| wanted == given || wanted.starts_with('{'))
    };
    let Some((_, methods, parameters)) = ROUTES.iter().find(|(pattern, ..)| fits(pattern)) else {
        let all = ROUTES.map(|(pattern, ..)| pattern).join(" ");
        return Err(Refusal::new(StatusCode::NOT_FOUND, format!("no such route; there are: {all}")));
    };
    if !methods.split(", ").any(|known| known == method) {
        return Err(Refusal::only(methods));
    }
    // A stray parameter must not keep a fault from being lifted, or a probe from its answer.
    match query
        .0
        .iter()
        .find(|(name, _)| !parameters.is_empty() && method != "DELETE" && !parameters.contains(&&**name))
    {
        Some((name, _)) => {
            Err(Refusal::bad(format!("`{name}` is not known; the parameters are: {}", parameters.join(", "))))
        }
        None => Ok(()),
    }
}

async fn route(service: &Service, user: &Result<(), Refusal>, request: Request<Incoming>) -> Result<Answer, Refusal> {
    let Service { access, control, .. } = service;
    let (head, body) = request.into_parts();
    if matches!(access.reach, Reach::MetricsOnly) {
        return match (head.uri.path(), head.method.as_str()) {
            ("/metrics", "GET") => Ok(views::metrics(service)),
            ("/metrics", _) => Err(Refusal::only("GET")),
            _ => Err(Refusal::new(StatusCode::NOT_FOUND, "this address serves only /metrics")),
        };
    }
    access.check_origin(&head.headers)?;
    let path = segments(head.uri.path());
    if path != ["healthz"] {
        user.clone()?;
        access.check_token(&head.headers)?;
    }
    let query = Query(form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect());
    check_form(&path, head.method.as_str(), &query)?;
    Ok(match (&path[..], head.method.as_str()) {
        (["healthz"], _) => json(json!({"status": "ok"})),
        (["metrics"], _) => views::metrics(service),
        (["v1", "events"], _) => views::events(service, query.flag("faultsOnly")?)?,
        (["v1", "history"], _) => views::history(service),
        (["v1", "status"], _) => json(views::status(service)),
        (["v1", "plans"], "GET") => json(json!({"plans": control.statuses()})),
        (["v1", "plans"], _) => {
            control.delete_all().await;
            done(())
        }
        (["v1", "plans", name], "GET") => json(control.status(name)?),
        (["v1", "plans", name], "PUT") => json(plans::put(control, name, &query, &head.headers, body).await?),
        (["v1", "plans", name], _) => done(control.delete_held(name, plans::holder(&query)?).await?),
        (["v1", "plans", name, "check"], _) => done(plans::check(control, name, &query, body).await?),
        (["v1", "plans", name, "renew"], _) => json(plans::renew(control, name, &query)?),
        (["v1", "plans", plan, "rules", rule, action], _) => {
            done(control.switch(plan, rule, *action == "enable").await?)
        }
        _ => page::answer(),
    })
}
