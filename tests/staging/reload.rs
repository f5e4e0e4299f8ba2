//! Plan files and certificates that change under a running proxy.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::symlink;

use serde_json::json;

use super::FULL;
use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::messages::put;
use crate::support::pki::{Authority, Identity};
use crate::support::process::Folder;
use crate::support::proxy::Proxy;
use crate::support::wire::Wire;
use crate::support::{DEFAULT_ETCD, assert_contains, eventually, plan, wait_until};

/// As a kubelet does it: the files lie in a hidden folder, and one link is swapped.
fn project(volume: &Folder, version: u32, files: &[(&str, &str)]) {
    fs::create_dir(volume.join(&format!("..{version}"))).unwrap();
    for (name, content) in files {
        volume.write(&format!("..{version}/{name}"), content);
    }
    symlink(format!("..{version}"), volume.join("..data_tmp")).unwrap();
    fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
    files.iter().for_each(|(name, _)| drop(symlink(format!("..data/{name}"), volume.join(name))));
}

#[tokio::test]
async fn a_config_map_volume_is_followed_and_a_broken_edit_keeps_the_old_plan() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let volume = Folder::new();
    project(&volume, 1, &[]);
    let proxy = Proxy::in_front_of(&etcd.url, &["--plan", &volume.join("")]);
    let client = Client::new(proxy.address);
    let mut watch = client.watch("k").await;
    let says = async |text: &str| {
        client.try_put("other", "v").await.map_or_else(|status| status.message().contains(text), |_| text == "ok")
    };

    project(&volume, 2, &[("disk.yaml", &plan(FULL))]);
    eventually("the new file is in force", async || says("space exceeded").await).await;
    project(&volume, 3, &[("disk.yaml", &plan(&FULL.replace("no-space", "no-leader")))]);
    eventually("the edit is in force", async || says("no leader").await).await;

    project(&volume, 4, &[("disk.yaml", &plan(&FULL.replace("no-space", "no-spcae")))]);
    eventually("the log says so", async || proxy.process.log().contains("what was in force stays")).await;
    assert_contains(&proxy.process.log(), "disk.yaml:4:");
    assert!(says("no leader").await);
    assert_eq!(["reload_failures_total", "broken_files"].map(|name| proxy.metric(name)), [1.0, 1.0]);

    project(&volume, 5, &[]);
    eventually("the plan has gone with its file", async || says("ok").await && proxy.metric("broken_files") == 0.0)
        .await;
    client.put("k", "same watch").await;
    watch.expect(&["same watch"]).await;
}

#[tokio::test]
async fn a_lifted_plan_comes_back_only_when_its_file_means_something_else() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    folder.write("disk.yaml", plan(FULL));
    let proxy = Proxy::in_front_of(&etcd.url, &["--plan", &folder.join("")]);
    let client = Client::new(proxy.address);
    proxy.lift();
    folder.write("disk.yaml", format!("# a comment\n{}", plan(FULL)));
    proxy.record(json!({"type": "notice", "message": "reloaded"})).await;
    fs::remove_file(folder.join("disk.yaml")).unwrap();
    proxy.record(json!({"type": "notice", "message": "has gone"})).await;
    folder.write("disk.yaml", plan(FULL));
    eventually("it is back", async || proxy.metric("reloads_total") == 3.0).await;
    client.put("k", "v").await;

    folder.write("disk.yaml", plan(&FULL.replace("no-space", "no-leader")));
    eventually("the edit is in force", async || client.try_put("k", "v").await.is_err()).await;
}

#[test]
fn new_certificates_serve_new_connections_and_old_ones_go_on() {
    let [store, old, new] = ["etcd", "old", "new"].map(Authority::new);
    let folder = Folder::new();
    let etcd = Etcd::secure(DEFAULT_ETCD, &store, &[]);
    let install = |name: &str, files: &Identity| {
        [("crt", &files.cert), ("key", &files.key)]
            .map(|(ending, from)| folder.write(&format!("{name}.{ending}"), fs::read(from).unwrap()))
    };
    let [cert, key] = install("tls", &old.issue("proxy"));
    let [own, own_key] = install("own", &store.issue("a"));
    let [ca, _] = install("ca", &old.files);
    let [old_caller, new_caller] = [&old, &new].map(|ca| ca.issue("caller"));
    let [allowed, _] = install("allowed", &old_caller);
    let flags = [
        "--allow-client-cert",
        &allowed,
        "--tls-cert",
        &cert,
        "--tls-key",
        &key,
        "--client-ca",
        &ca,
        "--upstream-cert",
        &own,
        "--upstream-key",
        &own_key,
    ];
    let proxy = Proxy::in_front_of(&etcd.url, &[&flags[..], &["--upstream-ca", &store.files.cert]].concat());
    let connect = |ca: &Authority, caller| Wire::connect_tls(proxy.address, ca.client_config(Some(caller), "h2"));
    let works = |wire: &mut Wire| assert_eq!(wire.call("KV/Put", &put("k", "v")).field("grpc-status"), "0");
    let mut before = connect(&old, &old_caller);
    works(&mut before);

    fs::copy(new.issue("half").cert, &cert).unwrap();
    wait_until("the half of a pair is refused", || {
        proxy.process.log().contains("is not the key of the first certificate")
    });
    works(&mut connect(&old, &old_caller));

    install("ca", &new.files);
    install("allowed", &new_caller);
    install("tls", &new.issue("proxy"));
    wait_until("the pair is taken", || proxy.metric("broken_files") == 0.0);
    works(&mut connect(&new, &new_caller));
    works(&mut before);
}

#[test]
fn a_new_token_takes_the_place_of_the_old() {
    let folder = Folder::new();
    let proxy = Proxy::in_front_of("http://127.0.0.1:1", &["--admin-token-file", &folder.write("token", "old")]);
    let status =
        |token: &str| proxy.admin_with("GET", "/v1/plans", &[("Authorization", &format!("Bearer {token}"))], "").0;
    let mut events = crate::support::connect(proxy.listener("admin"));
    events.write_all(b"GET /v1/events HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer old\r\n\r\n").unwrap();
    events.read_exact(&mut [0; 12]).unwrap();
    folder.write("token", "");
    wait_until("an empty one is refused", || proxy.process.log().contains("must hold one token"));
    assert_eq!(["old", ""].map(status), [200, 401]);
    folder.write("token", "new");
    wait_until("the new one is taken", || status("new") == 200);
    assert_eq!(status("old"), 401);
    events.read_to_end(&mut Vec::new()).unwrap();
}
