//! `exec` against the kubeconfigs that people have.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{CLUSTER, Desk};
use crate::support::pki::Authority;
use crate::support::process::{Finished, Port, run};
use crate::support::{assert_contains, plan};

pub const WHO: &str = "kubectl auth whoami -o jsonpath={.status.userInfo.username}";

fn inline(path: &str) -> String {
    BASE64_STANDARD.encode(fs::read(path).unwrap())
}

/// The shared cluster, with these settings changed. A null takes one away.
pub fn config(changes: Value, user: Value) -> String {
    let mut cluster =
        json!({"server": format!("https://{}", CLUSTER.address), "certificate-authority": CLUSTER.ca.files.cert});
    cluster.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let config = json!({
        "current-context": "x", "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}],
    });
    serde_yaml::to_string(&config).unwrap()
}

impl Desk {
    pub fn exec_with(&self, cluster: Value, user: Value, script: &str) -> Finished {
        self.folder.write("config", config(cluster, user));
        self.run("exec --plan slow.yaml --out out", script)
    }

    pub fn plugin(&self, status: Value, cluster_info: bool) -> Value {
        let version = "client.authentication.k8s.io/v1";
        let answer = json!({"kind": "ExecCredential", "apiVersion": version, "status": status});
        // The plugin may be running.
        fs::rename(self.folder.write("next-answer", answer.to_string()), self.folder.join("answer")).unwrap();
        if !fs::exists(self.folder.join("bin/plugin")).unwrap() {
            let script = r#"echo "$1 $WORD $KUBERNETES_EXEC_INFO" >> "${0%/*}/../asked"; cat "${0%/*}/../answer""#;
            self.folder.script("bin/plugin", script);
        }
        json!({"exec": {"apiVersion": version, "command": "./bin/plugin", "args": ["a b"], "env": [{"name": "WORD", "value": "c"}],
            "interactiveMode": "Never", "provideClusterInfo": cluster_info}})
    }
}

#[test]
fn every_kind_of_credential_arrives_as_itself_and_stays_out_of_the_results() {
    let desk = Desk::new();
    let admin = &CLUSTER.admin;
    let [cert, key] = [&admin.cert, &admin.key].map(|path| fs::read_to_string(path).unwrap());
    for (name, content) in [("pki/a.crt", &*cert), ("pki/a.key", &key), ("token", "alice-token")] {
        desk.folder.write(name, content);
    }
    let users: [(&dyn Fn() -> Value, &str); 7] = [
        (&|| json!({"client-certificate": "pki/a.crt", "client-key": "pki/a.key"}), "admin"),
        (&|| json!({"client-certificate-data": inline(&admin.cert), "client-key-data": inline(&admin.key)}), "admin"),
        (&|| json!({"token": "alice-token"}), "alice"),
        (&|| json!({"tokenFile": "token"}), "alice"),
        (&|| json!({"token": "alice-token", "as": "carol"}), "carol"),
        (&|| desk.plugin(json!({"token": "alice-token"}), false), "alice"),
        (&|| desk.plugin(json!({"clientCertificateData": cert, "clientKeyData": key}), false), "admin"),
    ];
    for (user, name) in users {
        let script = format!("cd /; {WHO}; KUBECONFIG=$KUBEFAULT_DIRECT_KUBECONFIG {WHO}");
        assert_eq!(desk.exec_with(json!({}), user(), &script).succeeded().stdout, name.repeat(2));
        assert_eq!(desk.folder.read("config"), config(json!({}), user()));
        let results = desk.all_in("out");
        for secret in ["alice-token", "PRIVATE KEY", key.lines().nth(1).unwrap(), &inline(&admin.key)[40..80]] {
            assert!(!results.contains(secret), "{secret}");
        }
        assert_eq!(fs::read_dir(desk.folder.join("tmp")).unwrap().count(), 1);
    }
}

#[test]
fn the_command_is_whoever_kubectl_alone_would_be() {
    let desk = Desk::new();
    let other = CLUSTER.user("other", "none");
    let [cert, key] = [&other.cert, &other.key].map(|path| fs::read_to_string(path).unwrap());
    let beside_plugin = |mut user: Value| {
        user["exec"] = desk.plugin(json!({"clientCertificateData": cert, "clientKeyData": key}), false)["exec"].take();
        config(json!({}), user)
    };
    let token = || json!({"token": "alice-token"});
    let files: [(&dyn Fn() -> String, &str); 6] = [
        (&|| beside_plugin(token()), "alice"),
        (
            &|| beside_plugin(json!({"client-certificate": CLUSTER.admin.cert, "client-key": CLUSTER.admin.key})),
            "admin",
        ),
        (&|| config(json!({}), token()).replace(": x", ": 'no'").replace(": u\n", ": 'on'\n"), "alice"),
        (
            &|| config(json!({}), desk.plugin(token(), true)).replace("value: c", "value: 'yes'").replace("true", "on"),
            "alice",
        ),
        (
            &|| {
                config(json!({"certificate-authority": null, "insecure-skip-tls-verify": true}), token())
                    .replace("true", "yes")
            },
            "alice",
        ),
        (&|| config(json!({}), token()).replace("user: u", "user: undefined"), "Please enter Username: "),
    ];
    let script = format!("{WHO}; kubectl --token=bob-token get --raw /version > /dev/null");
    for (file, name) in files {
        desk.folder.write("config", file());
        assert_eq!(run(desk.equip(Command::new("sh")).args(["-c", &script])).succeeded().stdout, name);
        assert_eq!(desk.run("exec --plan slow.yaml", &script).succeeded().stdout, name);
    }
}

#[test]
fn a_plugin_is_told_of_the_real_cluster() {
    let desk = Desk::new();
    assert_eq!(
        desk.exec_with(json!({}), desk.plugin(json!({"token": "alice-token"}), true), WHO).succeeded().stdout,
        "alice"
    );
    let asked = desk.folder.read("asked");
    assert!(asked.lines().count() >= 2);
    for line in asked.lines() {
        let info: Value = serde_json::from_str(line.strip_prefix("a b c ").unwrap()).unwrap();
        assert_eq!(info["spec"]["cluster"]["server"], format!("https://{}", CLUSTER.address));
        assert_eq!(info["spec"]["cluster"]["certificate-authority-data"], inline(&CLUSTER.ca.files.cert));
    }
}

#[test]
fn the_users_certificate_is_lent_only_to_the_command() {
    let desk = Desk::new();
    let stranger = Authority::new("other").issue("admin");
    let server =
        "--server=$(kubectl config view -o jsonpath={..server}) --insecure-skip-tls-verify --kubeconfig=/dev/null";
    let others =
        ["--token=none".to_owned(), format!("--client-certificate={} --client-key={}", stranger.cert, stranger.key)];
    for other in others {
        let refused = desk.run(
            "exec --plan slow.yaml",
            &format!("kubectl get --raw $MAPS && kubectl {server} {other} get --raw $MAPS"),
        );
        assert_eq!(refused.exited(1).stdout.matches("ConfigMapList").count(), 1);
    }
    desk.folder.write("mine.yaml", plan("- {name: mine, match: {link: kube, client: admin}, fault: {delay: 1ms}}"));
    desk.run("exec --plan mine.yaml", WHO).succeeded();
}

#[test]
fn several_files_merge_as_kubectl_merges_them() {
    let desk = Desk::new();
    let first = "current-context: mine\ncontexts: [{name: mine, context: {cluster: c, user: bob, namespace: far}}]\n\
        users: [{name: u, user: {tokenFile: token}}, {name: bob, user: {token: bob-token}}]";
    desk.folder.write(
        "one/config",
        first.encode_utf16().flat_map(u16::to_le_bytes).fold(vec![0xff, 0xfe], |all, byte| [all, vec![byte]].concat()),
    );
    desk.folder.write("one/token", "alice-token");
    desk.folder.write("two", config(json!({}), json!({"token": "loses"})));
    desk.folder.write("empty", "");
    let script = format!("{WHO}; kubectl config view -o 'jsonpath= {{.contexts[*].name}} {{..namespace}}'");
    let exec = |arguments| run(desk.command(arguments, &script).env("KUBECONFIG", "absent:one/config::empty:two"));
    assert_eq!(exec("exec --plan slow.yaml").succeeded().stdout, "bob mine far");
    assert_eq!(exec("exec --plan slow.yaml --context x").succeeded().stdout, "alice x ");
    assert_contains(&exec("exec --plan slow.yaml --context mien").exited(2).stderr, "did you mean `mine`?");
}

#[test]
fn the_server_is_checked_as_the_kubeconfig_says() {
    let desk = Desk::new();
    let token = || json!({"token": "alice-token"});
    desk.exec_with(json!({"certificate-authority": null, "insecure-skip-tls-verify": true}), token(), WHO).succeeded();
    desk.exec_with(json!({"server": CLUSTER.address.to_string(), "tls-server-name": "localhost"}), token(), WHO)
        .succeeded();
    let other = Authority::new("other");
    for (cluster, cause) in [
        (json!({"tls-server-name": "elsewhere"}), "is not valid"),
        (
            json!({"certificate-authority": other.files.cert}),
            "not signed by a CA in the kubeconfig's certificate-authority",
        ),
        (json!({"server": format!("https://{}", Port::reserve().address)}), "Connection refused"),
    ] {
        let stopped = desk.exec_with(cluster, token(), "touch ran").exited(4);
        assert_contains(&stopped.stderr, "the cluster cannot be reached");
        assert_contains(&stopped.stderr, cause);
        assert!(!fs::exists(desk.folder.join("ran")).unwrap());
    }
    desk.folder.write("config", config(json!({"certificate-authority": null}), token()));
    let with_system_ca =
        |ca: &str| run(desk.command("exec --plan slow.yaml", WHO).env("SSL_CERT_FILE", ca).env_remove("SSL_CERT_DIR"));
    with_system_ca(&CLUSTER.ca.files.cert).succeeded();
    assert_contains(&with_system_ca(&other.files.cert).exited(4).stderr, "not signed by a CA in the system's store");
}

/// A real apiserver has no path before its own, so a scripted gateway shows what arrives.
#[test]
fn a_gateway_gets_its_own_host_and_path() {
    let desk = Desk::new();
    let gateway = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = gateway.local_addr().unwrap();
    let seen = std::thread::spawn(move || {
        let head = |mut socket: std::net::TcpStream| {
            let lines: Vec<String> =
                BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}").ok();
            lines.join("\n").to_lowercase()
        };
        gateway.incoming().flatten().map(head).find(|head| !head.is_empty()).unwrap()
    });
    desk.folder.write("config", config(json!({"server": format!("http://{host}/k8s/clusters/c-1/")}), json!({})));
    desk.folder.write("pods.yaml", plan("- {name: pods, match: {link: kube, resource: pods}, fault: {delay: 1ms}}"));
    desk.run("exec --plan pods.yaml", "kubectl get --raw '/api/v1/pods?limit=1'").succeeded();
    let seen = seen.join().unwrap();
    assert_contains(&seen, "get /k8s/clusters/c-1/api/v1/pods?limit=1 ");
    assert_contains(&seen, &format!("host: {host}"));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let desk = Desk::new();
    let expired = CLUSTER.ca.issue_expired("old");
    let plugin = |command| json!({"exec": {"command": command, "installHint": "get it from IT"}});
    for (cluster, user, code, cause) in [
        (json!({"proxy-url": "ftp://me:hush@127.0.0.1:1"}), json!({}), 2, "cluster `c`: `proxy-url` is not an"),
        (json!({"certificate-authority-data": "hush"}), json!({}), 2, "has both `certificate-authority` and"),
        (json!({}), json!({"auth-provider": {"name": "gcp"}}), 2, "kubectl has only `oidc` left"),
        (json!({}), json!({"auth-provider": {"name": "oidc"}}), 2, "user `u`: `auth-provider` has no `idp-issuer-url`"),
        (json!({"server": "https://me:hush@127.0.0.1:1"}), json!({}), 2, "`server` is not"),
        (json!({"server": null}), json!({}), 2, "`server` is missing"),
        (json!({"insecure-skip-tls-verify": true}), json!({}), 2, "cannot go with"),
        (json!({"certificate-authority": "gone.crt"}), json!({}), 2, "gone.crt: No such file"),
        (json!({}), json!({"client-key-data": "hush!"}), 2, "`client-key-data` is not base64"),
        (json!({}), json!({"client-certificate": expired.cert}), 2, "go together"),
        (
            json!({}),
            json!({"client-certificate": expired.cert, "client-key": expired.key}),
            2,
            "client-certificate: expired on",
        ),
        (json!({}), plugin("no-such-plugin"), 4, "get it from IT"),
        (json!({}), plugin("false"), 4, "the credential plugin `false` failed"),
        (json!({}), plugin("true"), 4, "printed no ExecCredential"),
    ] {
        let refused = desk.exec_with(cluster, user, "true").exited(code);
        assert_contains(&refused.stderr, cause);
        assert!(!refused.stderr.contains("hush"), "{}", refused.stderr);
    }
    for (text, cause) in [
        ("users: [token: hush", "is not valid YAML"),
        ("- a", "is not a kubeconfig"),
        ("clusters: [{name: a}, {name: a}]", "two clusters are called `a`"),
        ("kind: Config", "no `current-context`"),
    ] {
        desk.folder.write("config", text);
        assert_contains(&desk.run("exec --plan slow.yaml", "true").exited(2).stderr, cause);
    }
    assert_contains(&Desk::new().run("exec --plan slow-disk", "true").exited(2).stderr, "A rule for etcd needs --lab");
}
