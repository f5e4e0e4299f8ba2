//! The live page in a real browser.

use rustix::process::Signal;
use serde_json::json;

use crate::browser::Browser;
use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::process::Folder;
use crate::support::proxy::Proxy;
use crate::support::{DEFAULT_ETCD, eventually, plan};

#[tokio::test(flavor = "multi_thread")]
async fn it_asks_for_the_token_shows_faults_as_they_fire_and_stops_them() {
    let (etcd, folder) = (Etcd::start(DEFAULT_ETCD, &[]), Folder::new());
    let rules = plan("- {name: stuck, match: {link: etcd, verb: write}, fault: hang}");
    let flags = ["--admin-token-file", &folder.write("token", "sesame"), "--plan", &folder.write("disk.yaml", rules)];
    let mut proxy = Proxy::in_front_of(&etcd.url, &flags);
    let (client, page) = (Client::new(proxy.address), Browser::open(&format!("http://{}/", proxy.listener("admin"))));
    page.shows("#login", "needs its token");
    page.click("#stop");
    page.shows("#alerts", "The faults were NOT stopped");
    assert_eq!(page.text("#rules"), "");

    page.type_in("[name=token]", "sesame\n");
    page.shows("[data-following] #state", "1 plan in force");
    let hung = client.put_in_background("/registry/pods/a/<img src=x>", "v");
    page.shows("#rules", "disk/stuck\topen\t1\t1\t0");
    client.get("/registry/minions/worker-1").await.unwrap();
    page.shows(".calls td", "get nodes worker-1");
    assert!(!hung.is_finished());

    page.click("#stop");
    hung.await.unwrap().unwrap();
    page.shows("#state", "no faults");
    page.shows(".calls td", "update pods a/<img src=x>");
    assert_eq!((page.evaluate("document.images.length"), page.text("#alerts")), (json!(0), String::new()));
    assert_eq!(page.errors().iter().filter(|error| !error.contains("401")).collect::<Vec<_>>(), [""; 0]);

    proxy.process.end_with(Signal::KILL);
    eventually("it says that it is out of date", async || page.text("#state") == "not connected").await;
}
