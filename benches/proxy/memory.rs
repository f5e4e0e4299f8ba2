//! Peak memory under a real apiserver, and under one huge answer.

use std::time::Duration;

use crate::client::{Connection, read_some};
use crate::statistics::MIB;
use crate::support::DEFAULT_ETCD;
use crate::support::cluster::{Cluster, config_map};
use crate::support::etcd::Etcd;
use crate::support::messages::repeated_read;
use crate::support::process::Port;
use crate::support::proxy::Proxy;
use crate::support::rig::Rig;
use crate::support::wire::framed;

pub async fn run() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let port = Port::reserve();
    let proxy = Proxy::start(&[&format!("--etcd={}={}", port.address, etcd.url)]);
    let cluster = Cluster::on(etcd, &format!("http://{}", port.address), &[]);
    let mut client = cluster.direct();
    for number in 0..1000 {
        client
            .send("POST /api/v1/namespaces/default/configmaps", config_map(&format!("c{number}"), &"x".repeat(1024)))
            .is(201);
    }
    let connections = proxy.metric(r#"open_connections{listener="etcd-1"}"#);
    println!(
        "\nmemory: {:.1} MiB with an apiserver's {connections} connections, after 1,000 writes",
        proxy.process.peak_memory() as f64 / MIB
    );
    drop((cluster, proxy));

    let rig = Rig::start(DEFAULT_ETCD);
    for number in 0..8 {
        rig.direct.put(&format!("large/{number}"), &"x".repeat(1 << 20)).await;
    }
    let slow = Connection::with_window(rig.proxy.address, &None, 1 << 16).await.unwrap();
    let request = framed(&repeated_read("large/", 128)).into();
    let (mut body, _) = slow.start("POST /etcdserverpb.KV/Txn", "application/grpc", request, true).await.unwrap();
    let mut length = 0;
    while let Some(more) = read_some(&mut body).await.unwrap() {
        if (length + more) >> 20 > length >> 20 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        length += more;
    }
    assert!(length > 1 << 30);
    println!(
        "memory: {:.1} MiB while 1 GiB goes to a reader that takes under 100 MiB a second",
        rig.proxy.process.peak_memory() as f64 / MIB
    );
}
