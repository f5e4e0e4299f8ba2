//! The watch faults on a watch over WebSocket.

use super::room;
use crate::support::api::{Api, Http, PROTOBUF};
use crate::support::cluster::Room;

const WATCHES: &str = "match: {link: kube, resource: configmaps}";

/// Runs a test in each encoding, on an open watch that was shown to deliver while there is no fault.
async fn in_each_encoding(test: impl AsyncFn(&Room, &mut Api)) {
    for accept in ["application/json", PROTOBUF] {
        let room = room();
        let mut watch = room.client(Http::One).with("accept", accept);
        watch.open_websocket(&format!("{}?watch=1&resourceVersion=0", room.maps)).is(101);
        room.set("control", "control");
        watch.expect(&["control"]);
        test(&room, &mut watch).await;
    }
}

#[tokio::test]
async fn hold_keeps_events_of_any_size_back_and_flushes_them_in_order() {
    in_each_encoding(async |room, watch| {
        room.proxy.inject(&format!("{WATCHES}, fault: {{watch: hold}}"));
        let large = "x".repeat(70_000);
        room.set("a", &large);
        room.set("a", "second");
        room.proxy.has_fired(1).await;
        room.proxy.lift();
        watch.expect(&[&large, "second"]);
    })
    .await;
}

#[tokio::test]
async fn a_dropped_event_is_missing_and_the_watch_expires_afterwards() {
    in_each_encoding(async |room, watch| {
        room.proxy.inject("match: {link: kube, name: lost}, fault: {watch: drop}");
        room.set("lost", "lost");
        room.set("a", "behind it");
        watch.expect(&["behind it"]);
        room.proxy.lift();
        watch.expect(&["too old"]);
        assert_eq!(watch.event(), None);
    })
    .await;
}

#[tokio::test]
async fn an_ending_is_any_error_event_and_then_a_close_frame() {
    for (fault, last) in [("close", &[][..]), ("expire", &["too old"]), ("{error: internal}", &["Internal error"])] {
        in_each_encoding(async |room, watch| {
            room.proxy.inject(&format!("{WATCHES}, fault: {{watch: {fault}}}"));
            watch.expect(last);
            assert_eq!(watch.event(), None);
        })
        .await;
    }
}
