//! What a real etcd cannot be made to send.

use std::net::TcpListener;

use crate::support::messages::{range, watch_from};
use crate::support::proxy::Proxy;
use crate::support::wire::{Frame, Wire, framed};

const GRPC_OK: [(&str, &str); 2] = [(":status", "200"), ("content-type", "application/grpc")];

/// The proxy, its client, and the server's end of that client's connection.
fn connected() -> (Proxy, Wire, Wire) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::in_front_of(&format!("http://{}", listener.local_addr().unwrap()), &["--allow-destructive"]);
    let mut client = Wire::connect(proxy.address);
    client.flush();
    let server = Wire::accept(&listener);
    (proxy, client, server)
}

fn arrives(client: &mut Wire, server: &mut Wire) -> u32 {
    let stream = client.start("KV/Range", &range("k"));
    client.flush();
    assert_eq!(server.answer(stream).data, framed(&range("k")));
    stream
}

#[test]
fn every_reset_code_passes_in_both_directions() {
    let (_proxy, mut client, mut server) = connected();
    for code in (0..=13).chain([0xbeef]) {
        let stream = arrives(&mut client, &mut server);
        server.reset(stream, code);
        server.flush();
        assert_eq!(client.answer(stream).reset, Some(code));

        let stream = arrives(&mut client, &mut server);
        client.reset(stream, code);
        client.flush();
        assert_eq!(server.answer(stream).reset, Some(code));
    }
}

#[test]
fn a_reset_in_mid_answer_comes_after_what_was_sent() {
    let (_proxy, mut client, mut server) = connected();
    let stream = arrives(&mut client, &mut server);
    server.headers(stream, &GRPC_OK, false);
    server.data(stream, b"half", false);
    server.reset(stream, 2);
    server.flush();
    let answer = client.answer(stream);
    assert_eq!((answer.field(":status"), &answer.data[..], answer.reset), ("200", &b"half"[..], Some(2)));
}

#[test]
fn metadata_and_trailers_pass_and_nothing_is_added() {
    let (_proxy, mut client, mut server) = connected();
    let metadata = [("hasleader", "true"), ("x-twice", "1"), ("x-twice", "2")];
    let stream = client.open("KV/Range", &metadata);
    client.data(stream, &framed(&range("k")), false);
    client.headers(stream, &[("x-request-trailer", "t")], true);
    client.flush();
    let request = server.answer(stream);
    let names: Vec<&str> = request.blocks.iter().flatten().map(|(name, _)| name.as_str()).collect();
    let expected = ":authority :method :path :scheme content-type hasleader te x-twice x-twice x-request-trailer";
    assert_eq!(names.join(" "), expected);

    server.headers(stream, &GRPC_OK, false);
    server.headers(stream, &[("grpc-status", "3"), ("grpc-status-details-bin", "AAEC")], true);
    server.flush();
    let answer = client.answer(stream);
    assert_eq!(answer.blocks.iter().map(Vec::len).collect::<Vec<_>>(), [2, 2]);
    assert_eq!(answer.field("grpc-status-details-bin"), "AAEC");
}

#[test]
fn a_goaway_passes_with_its_code_and_debug_data() {
    for code in [1, 2, 11, 0xbeef] {
        let (_proxy, mut client, mut server) = connected();
        let stream = arrives(&mut client, &mut server);
        server.go_away(stream, code, "why");
        server.flush();
        drop(server);
        assert_eq!(client.next(), Frame::GoAway { code, debug: "why".into() });
        assert_eq!(client.next(), Frame::Closed);
    }
}

#[test]
fn a_graceful_goaway_passes_while_a_stream_stays_open() {
    let (_proxy, mut client, mut server) = connected();
    let taken = arrives(&mut client, &mut server);
    let too_late = arrives(&mut client, &mut server);
    server.go_away(taken, 0, "");
    server.flush();
    let mut first_two = [client.next(), client.next()];
    first_two.sort_by_key(|frame| matches!(frame, Frame::Reset { .. }));
    assert_eq!(
        first_two,
        [Frame::GoAway { code: 0, debug: String::new() }, Frame::Reset { stream: too_late, code: 7 }]
    );

    server.headers(taken, &[&GRPC_OK[..], &[("grpc-status", "0")]].concat(), true);
    server.flush();
    assert_eq!(client.answer(taken).field("grpc-status"), "0");
    client.until(|frame| *frame == Frame::Closed);
}

#[tokio::test]
async fn a_watch_response_that_cannot_be_decoded_passes_untouched_and_is_noted() {
    let (proxy, mut client, mut server) = connected();
    proxy.inject("match: {link: etcd}, fault: {watch: drop}");
    let stream = client.open("Watch/Watch", &[]);
    client.data(stream, &framed(&watch_from("k", 0)), true);
    client.flush();
    server.answer(stream);
    let garbage = [&[0, 0, 0, 0, 3, 0xff, 0xff, 0xff][..], &[0, 0, 0, 0, 9, 1]].concat();
    server.headers(stream, &GRPC_OK, false);
    server.data(stream, &garbage, true);
    server.flush();

    assert_eq!(client.answer(stream).data, garbage);
    proxy.has_noted("could not be decoded").await;
}
