//! `docs/openapi.yaml` says what the control API does, no more and no less.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{FULL, proxy_with};
use crate::support::process::Folder;
use crate::support::proxy::Proxy;
use crate::support::{plan, wait_until};

const METHODS: [&str; 6] = ["put", "get", "post", "patch", "options", "delete"];
const TOKEN: (&str, &str) = ("Authorization", "Bearer sesame");

struct Checker {
    description: Value,
    proxy: Proxy,
    /// Each operation and status that has been seen.
    seen: BTreeSet<String>,
}

/// The file lets objects grow. This test does not, so that a new field has to be described.
fn close_objects(value: &mut Value) {
    if value.get("properties").is_some() {
        value["additionalProperties"] = false.into();
    }
    value.as_object_mut().into_iter().flat_map(|map| map.values_mut()).for_each(close_objects);
}

impl Checker {
    fn resolved<'a>(&'a self, value: &'a Value) -> &'a Value {
        value["$ref"].as_str().map_or(value, |place| self.description.pointer(&place[1..]).unwrap())
    }

    fn call(
        &mut self,
        (pattern, method): &(String, &str),
        name: &str,
        query: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) {
        let path = pattern.replace("{name}", name).replace("{rule}", "full");
        let request = http::Request::builder()
            .method(&*method.to_uppercase())
            .uri(format!("http://{}{path}?{query}", self.proxy.listener("admin")));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let agent = ureq::Agent::from(ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build());
        let mut answer = agent.run(request.body(body).unwrap()).unwrap();
        let status = answer.status().as_u16().to_string();
        let operation = &self.description["paths"][pattern][method];
        let line = format!("{method} {pattern} {status}");
        if operation.is_null() {
            return assert_eq!(status, "405", "{line}");
        }
        let described =
            self.resolved(operation["responses"].get(&status).unwrap_or_else(|| panic!("{line} is not described")));
        let kind = answer.headers().get("content-type").map(|kind| kind.to_str().unwrap().split(';').next().unwrap());
        assert_eq!(kind, described["content"].as_object().map(|kinds| &**kinds.keys().next().unwrap()), "{line}");
        if let Some(schema) = described["content"]["application/json"].get("schema") {
            let mut compiler = boon::Compiler::new();
            let mut schemas = boon::Schemas::new();
            compiler
                .add_resource("urn:api", json!({"allOf": [schema], "components": self.description["components"]}))
                .unwrap();
            let index = compiler.compile("urn:api", &mut schemas).unwrap();
            let body = serde_json::from_str(&answer.body_mut().read_to_string().unwrap()).unwrap();
            schemas.validate(&body, index).unwrap_or_else(|error| panic!("{line}: {error:#}"));
        }
        self.seen.insert(line);
    }

    /// Every parameter with its example, or with this value.
    fn query(&self, (pattern, method): &(String, &str), instead: Option<&str>) -> String {
        let parameters = self.description["paths"][pattern][method]["parameters"].as_array().into_iter().flatten();
        let pair =
            |it: &Value| format!("{}={}", it["name"].as_str().unwrap(), instead.or(it["example"].as_str()).unwrap());
        parameters.map(|parameter| pair(self.resolved(parameter))).collect::<Vec<_>>().join("&")
    }
}

#[test]
fn the_description_and_the_api_agree() {
    let mut description: Value = serde_yaml::from_str(include_str!("../../docs/openapi.yaml")).unwrap();
    close_objects(&mut description);
    let paths: Vec<String> = description["paths"].as_object().unwrap().keys().cloned().collect();
    let operations: Vec<_> = paths.iter().flat_map(|path| METHODS.map(|method| (path.clone(), method))).collect();
    let folder = Folder::new();
    let body = plan(FULL);
    let upstream = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let guarded = Proxy::in_front_of("http://127.0.0.1:1", &[]);
    let guard =
        json!({"url": format!("http://{}/healthz", guarded.listener("admin")), "every": "50ms", "timeout": "1m"});
    let flags = ["--dry-run", "--drain-timeout=1h", "--admin-token-file", &folder.write("token", "sesame")];
    let proxy = proxy_with(&format!("http://{}", upstream.local_addr().unwrap()), json!({"guards": [guard]}), &flags);
    let (_, unknown) = proxy.admin_with("GET", "/absent", &[TOKEN], "");
    assert_eq!(unknown["message"], format!("no such route; there are: {}", paths.join(" ")));

    let mut checker = Checker { description, proxy, seen: BTreeSet::new() };
    for operation in &operations {
        let good = checker.query(operation, None);
        let bad = checker.query(operation, Some("nonsense"));
        checker.proxy.admin_with("PUT", "/v1/plans/test?holder=7", &[TOKEN], &body);
        checker.call(operation, "test", &good, &[TOKEN], if operation.1 == "get" { "" } else { &body });
        if !checker.description["paths"][&operation.0][operation.1].is_null() {
            checker.call(operation, "absent", "", &[TOKEN], "");
            checker.call(operation, "test", &bad, &[TOKEN], "");
            checker.call(operation, "test", "", &[], "");
            checker.call(operation, "test", "", &[TOKEN, ("Origin", "http://example.com")], "");
        }
    }
    drop(guarded);
    wait_until("the guard has a problem to show", || {
        checker.proxy.admin_with("GET", "/v1/status", &[TOKEN], "").1["guards"][0]["problem"].is_string()
    });
    let _keeps_it_draining = (std::net::TcpStream::connect(checker.proxy.address).unwrap(), upstream.accept().unwrap());
    checker.proxy.process.signal(Signal::TERM);
    wait_until("it drains", || checker.proxy.admin_with("GET", "/v1/status", &[TOKEN], "").1["draining"] == true);
    for operation in &operations {
        checker.call(operation, "test", "", &[TOKEN], if operation.1 == "get" { "" } else { &body });
    }

    let statuses = |(path, method): &(String, &str)| {
        let responses = checker.description["paths"][path][method]["responses"].as_object().into_iter().flatten();
        responses.map(|(status, _)| format!("{method} {path} {status}")).collect::<Vec<_>>()
    };
    // The slow suite reaches the limits behind 408 and 429.
    let unseen = operations
        .iter()
        .flat_map(statuses)
        .filter(|line| !checker.seen.contains(line) && !line.ends_with("408") && !line.ends_with("429"));
    assert_eq!(unseen.collect::<Vec<_>>(), [""; 0]);
}
