//! `truncate`, as real clients meet it.

use std::io::Read;
use std::process::Command;

use super::room;
use crate::support::api::Http;
use crate::support::assert_contains;
use crate::support::cluster::{KUBERNETES, kubeconfig};
use crate::support::process::{Folder, program, run};
use crate::support::proxy::Counters;

const INTERNAL_ERROR: u32 = 2;

#[test]
fn a_list_breaks_off_after_its_first_bytes_on_both_http_versions() {
    let room = room();
    room.set("a", &"x".repeat(40_000));
    let path = room.path("a");
    let whole = room.client(Http::Two).get(&path).is(200).body;
    for (amount, expected) in [("1kB", 1000), ("50%", whole.len() / 2), ("99.999%", whole.len() - 1)] {
        room.proxy.inject(&format!("match: {{link: kube, resource: configmaps}}, fault: {{truncate: {amount}}}"));
        let mut api = room.client(Http::Two);
        let stream = api.wire().request("GET", &path, &[], true);
        let answer = api.wire().answer(stream);
        assert_eq!((answer.field(":status"), answer.reset), ("200", Some(INTERNAL_ERROR)));
        assert!(answer.data == whole[..expected], "{amount}: {} bytes", answer.data.len());
        api.get("/version").is(200);

        let mut api = room.client(Http::One);
        api.start(&format!("GET {path}"), "");
        assert_eq!(api.head().unwrap().header("transfer-encoding"), "chunked");
        let mut chunks = Vec::new();
        api.raw().read_to_end(&mut chunks).ok();
        assert!(chunks.len() >= expected && !chunks.ends_with(b"\r\n0\r\n\r\n"), "{amount}: {} bytes", chunks.len());
    }
}

#[tokio::test]
async fn an_answer_that_fits_passes_whole_and_does_not_use_up_the_count() {
    let room = room();
    let size = room.set("small", "x").body.len();
    room.set("large", &"x".repeat(10_000));
    room.proxy.inject(&format!("match: {{link: kube, verb: get}}, when: {{count: 1}}, fault: {{truncate: {size}B}}"));
    let mut api = room.client(Http::Two);
    assert_eq!(api.get(&room.path("small")).is(200).body.len(), size);
    room.proxy.has_skipped("too short").await;
    api.start(&format!("GET {}", room.path("large")), "");
    assert_eq!(api.try_finish(), None);
    room.client(Http::Two).get(&room.path("large")).is(200);
    assert_eq!(room.proxy.counters(), Counters { matched: 3, fired: 1, skipped: 1 });
}

#[tokio::test]
async fn an_answer_whose_stated_length_fits_is_skipped_as_too_short_on_http_1() {
    let room = room();
    room.set("small", "x");
    room.proxy.inject("match: {link: kube, verb: get}, fault: {truncate: 2KiB}");
    room.client(Http::One).get(&room.path("small")).is(200);
    room.proxy.has_skipped("too short").await;
}

#[test]
fn kubectl_reports_a_broken_stream_and_shows_no_shorter_list() {
    let room = room();
    (0..5).for_each(|number| drop(room.set(&format!("c{number}"), "v")));
    let folder = Folder::new();
    let config = folder.write("kubeconfig", kubeconfig(room.proxy.address, &room.cluster.ca, &room.cluster.admin));
    let list = |variables: &[(&str, &str)]| {
        let mut kubectl = Command::new(program(&format!("kubectl@{KUBERNETES}")));
        kubectl.env("HOME", folder.path()).envs(variables.iter().copied());
        run(kubectl.args(["--kubeconfig", &config, "get", "configmaps", "--namespace", &room.namespace]))
    };
    assert_contains(&list(&[]).succeeded().stdout, "c4");
    room.proxy.inject("match: {link: kube, verb: list}, fault: {truncate: 90%}");
    for (variables, error) in
        [(&[][..], "INTERNAL_ERROR; received from peer"), (&[("DISABLE_HTTP2", "1")], "unexpected EOF")]
    {
        let failed = list(variables).exited(1);
        assert_contains(&failed.stderr, error);
        assert_eq!(failed.stdout, "");
    }
}

#[test]
fn a_size_cuts_a_watch_and_a_share_leaves_it_alone() {
    let room = room();
    room.set("a", &"x".repeat(10_000));
    let watch = format!("GET {}?watch=1&timeoutSeconds=1&resourceVersion=0", room.maps);
    for (amount, is_whole) in [("50%", true), ("5kB", false)] {
        room.proxy.inject(&format!("match: {{link: kube}}, fault: {{truncate: {amount}}}"));
        let mut api = room.client(Http::Two);
        api.start(&watch, "");
        assert_eq!(api.try_finish().is_some(), is_whole, "{amount}");
    }
}
