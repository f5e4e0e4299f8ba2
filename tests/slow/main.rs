//! The second suite, `cargo test --test slow`: other versions of etcd and Kubernetes, and tests that need
//! more programs, such as a browser.

#![allow(clippy::duplicate_mod, reason = "the etcd tests run once for each version")]

mod browser;
mod envtest;
mod examples;
mod explore;
mod incidents;
mod interception;
mod kubeadm;
mod labs;
mod legacy_pki;
mod limits;
mod live_page;
mod monitoring;
mod network;
mod pods;
mod ready_made;
mod report_page;
mod sidecar;
#[allow(dead_code, reason = "the first suite uses the rest")]
#[path = "../support/mod.rs"]
mod support;
mod tutorial;

#[path = "."]
mod etcd_3_2 {
    const ETCD_VERSION: &str = "3.2.21";
    #[path = "../etcd/mod.rs"]
    mod etcd;
}

#[path = "."]
mod etcd_3_5 {
    const ETCD_VERSION: &str = "3.5.16";
    #[path = "../etcd/mod.rs"]
    mod etcd;
    #[path = "../kube/mod.rs"]
    mod kube;
}

#[tokio::test]
async fn conflict_is_skipped_on_etcd_3_1_which_would_lose_the_value() {
    let rig = support::rig::Rig::start("3.1.16");
    let revision = rig.client.put("k", "old").await;
    rig.proxy.inject("match: {link: etcd, key: k}, when: {count: 1}, fault: conflict");
    assert!(rig.client.write_if("k", revision, Some("new")).await.unwrap().succeeded);
    rig.proxy.has_skipped("etcd 3.1.16 cannot rewrite a key").await;
    assert_eq!(rig.direct.get("k").await.unwrap().kvs[0].version, 2);
}
