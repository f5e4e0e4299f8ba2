//! Says what a request does, by the rules that the apiserver itself reads a URL with.

use http::{Method, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::selector;
use crate::rules::model::{Call, Effects, Object, Verb};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
const HEALTH_PATHS: [&str; 4] = ["healthz", "livez", "readyz", "health"];

/// A create's name is in its body, and so is missing here.
pub fn request(method: &Method, uri: &Uri) -> Call {
    let path = percent_decode_str(uri.path()).decode_utf8_lossy();
    let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let mut call = Call { query, ..Call::default() };
    let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
    call.verb = match *method {
        Method::GET | Method::HEAD => Some(Verb::Get),
        Method::POST => Some(Verb::Create),
        Method::PUT => Some(Verb::Update),
        Method::PATCH => Some(Verb::Patch),
        Method::DELETE => Some(Verb::Delete),
        _ => None,
    };
    match &segments[..] {
        ["api", _version, rest @ ..] if !rest.is_empty() => name_object(&mut call, "", rest),
        ["apis", group, _version, rest @ ..] if !rest.is_empty() => name_object(&mut call, group, rest),
        other => call.health_probe = other.first().is_some_and(|first| HEALTH_PATHS.contains(first)),
    }
    call.from_snapshot = call.verb == Some(Verb::List) && names_snapshot(&call);
    call.effects = Effects::on_kube(&call);
    call.effects.reads_latest &= method == Method::GET;
    call.path = Some(path.into_owned());
    call
}

fn name_object(call: &mut Call, group: &str, mut rest: &[&str]) {
    let is_old_proxy_form = rest[0] == "proxy";
    if rest[0] == "watch" || is_old_proxy_form {
        (call.verb, rest) = ((!is_old_proxy_form).then_some(Verb::Watch), &rest[1..]);
    }
    let mut namespace = None;
    if let ["namespaces", name, inside @ ..] = rest {
        namespace = Some(name.to_string());
        if inside.first().is_some_and(|next| !["status", "finalize"].contains(next)) {
            rest = inside;
        }
    }
    let segment = |index: usize| rest.get(index).map(|text| text.to_string());
    let subresource = if is_old_proxy_form { Some("proxy".into()) } else { segment(2) };
    call.object = Object { group: Some(group.into()), resource: segment(0), subresource, namespace, name: segment(1) };
    match (call.verb, &call.object.name) {
        (Some(Verb::Get), None) => {
            call.verb = Some(if is_set(call, "watch") { Verb::Watch } else { Verb::List });
            call.object.name = call.parameter("fieldSelector").and_then(selector::required_name);
        }
        (Some(Verb::Delete), None) => call.verb = Some(Verb::DeleteCollection),
        _ => {}
    }
    call.streaming_list = call.verb == Some(Verb::Watch) && is_set(call, "sendInitialEvents");
}

fn names_snapshot(call: &Call) -> bool {
    let is_paged = call.parameter("limit").is_some_and(|limit| limit != "0");
    let is_exact = match call.parameter("resourceVersionMatch") {
        Some(how) => how == "Exact",
        None => asked_revision(call).is_some() && is_paged,
    };
    is_exact || call.parameter("continue").is_some()
}

/// A flag is on unless it says `0` or `false`.
pub fn is_set(call: &Call, name: &str) -> bool {
    let given = call.query.iter().find(|(key, _)| key == name);
    given.is_some_and(|(_, value)| value != "0" && !value.eq_ignore_ascii_case("false"))
}

/// `0` asks for none in particular.
pub fn asked_revision(call: &Call) -> Option<i64> {
    call.parameter("resourceVersion")?.parse().ok().filter(|revision| *revision > 0)
}

/// The path that lists what a call on a resource is about.
pub fn collection_path(call: &Call) -> String {
    let Object { group, resource, namespace, .. } = &call.object;
    let segments = call.path.as_deref().unwrap_or_default().trim_matches('/').split('/');
    let api = segments.take(if group.as_deref() == Some("") { 2 } else { 3 });
    let namespace = namespace.as_deref().filter(|_| resource.as_deref() != Some("namespaces"));
    let all = api.chain(namespace.into_iter().flat_map(|name| ["namespaces", name])).chain(resource.as_deref());
    all.map(|segment| format!("/{}", utf8_percent_encode(segment, ESCAPED))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(line: &str) -> Call {
        let (method, url) = line.split_once(' ').unwrap();
        request(&method.parse().unwrap(), &url.parse().unwrap())
    }

    #[test]
    fn urls_get_the_apiservers_own_words() {
        for (line, expected) in [
            ("GET /api/v1/namespaces/a", "get||namespaces|-|a|a"),
            ("PUT /api/v1/namespaces/a/finalize", "update||namespaces|finalize|a|a"),
            ("GET /api/v1/namespaces/a/pods/p?watch=1", "get||pods|-|a|p"),
            ("GET /api/v1/watch/namespaces/a/pods/p", "watch||pods|-|a|p"),
            ("GET /api/v1/nodes?watch=&fieldSelector=a%3Db,metadata.name%3D%3Dn", "watch||nodes|-|-|n"),
            ("GET /api/v1/nodes?watch=FALSE&fieldSelector=metadata.name!%3Dn", "list||nodes|-|-|-"),
            ("POST /apis/apps/v1/namespaces/a/deployments/", "create|apps|deployments|-|a|-"),
            ("DELETE /apis/apps/v1/deployments", "deletecollection|apps|deployments|-|-|-"),
            ("PATCH /api/v1/nodes/system%3An/status", "patch||nodes|status|-|system:n"),
            ("GET /api/v1/nodes/n/proxy/metrics", "get||nodes|proxy|-|n"),
            ("GET /api/v1/watch", "watch||-|-|-|-"),
            ("GET /apis/apps/v1", "get|-|-|-|-|-"),
            ("OPTIONS *", "-|-|-|-|-|-"),
        ] {
            let Call { verb, object: Object { group, resource, subresource, namespace, name }, .. } = described(line);
            let parts = [verb.map(|verb| verb.to_string()), group, resource, subresource, namespace, name];
            assert_eq!(parts.map(|part| part.unwrap_or("-".into())).join("|"), expected, "{line}");
        }
    }

    #[test]
    fn the_list_around_a_call_is_never_a_watch() {
        for (path, expected) in [
            ("/api/v1/watch/namespaces/a/pods/p", "/api/v1/namespaces/a/pods"),
            ("/api/v1/namespaces/a/pods?watch=1", "/api/v1/namespaces/a/pods"),
            ("/api/v1/namespaces/a/status", "/api/v1/namespaces"),
            ("/apis/a.b/v1/namespaces/a%3Fwatch/things/t", "/apis/a.b/v1/namespaces/a%3Fwatch/things"),
        ] {
            assert_eq!(collection_path(&described(&format!("GET {path}"))), expected);
        }
    }

    #[test]
    fn only_a_read_that_names_no_snapshot_can_be_stale() {
        for (rest, expected) in [
            ("", true),
            ("/n/status?resourceVersion=5", true),
            ("?resourceVersion=0&limit=500", true),
            ("?resourceVersion=5&limit=500&resourceVersionMatch=NotOlderThan", true),
            ("?resourceVersion=5&limit=500", false),
            ("?resourceVersion=5&resourceVersionMatch=Exact", false),
            ("?continue=abc", false),
            ("?watch=1", false),
            ("/n/proxy", false),
        ] {
            assert_eq!(described(&format!("GET /api/v1/nodes{rest}")).effects.reads_latest, expected, "{rest}");
        }
    }
}
