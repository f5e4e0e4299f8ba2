//! `RangeStream`, which etcd has from 3.7 on, with etcdctl as its client.

use serde_json::{Value, json};

use crate::etcd_3_7::ETCD_VERSION;
use crate::support::etcd::etcdctl;
use crate::support::rig::Rig;

#[tokio::test]
async fn a_stale_stream_is_the_very_answer_of_that_moment() {
    let rig = Rig::start(ETCD_VERSION);
    let url = format!("http://{}", rig.proxy.address);
    let stream = || -> Value {
        let arguments = ["get", "--prefix", "/a/", "--stream", "--write-out=json"];
        serde_json::from_str(&etcdctl(ETCD_VERSION, &url, &arguments).succeeded().stdout).unwrap()
    };
    // Enough for several messages.
    for index in 0..60 {
        rig.direct.put(&format!("/a/{index}"), &"x".repeat(100_000)).await;
    }
    let then = stream();
    assert_eq!(then["kvs"].as_array().unwrap().len(), 60);
    rig.proxy.inject("match: {link: etcd, method: Range}, fault: {stale: frozen}");
    rig.direct.delete("/a/").await;
    assert!(stream() == then);
    rig.proxy.record(json!({"type": "fault", "outcome": "fired", "method": "RangeStream"})).await;
    rig.proxy.lift();
    assert_eq!(stream()["kvs"], Value::Null);
}
