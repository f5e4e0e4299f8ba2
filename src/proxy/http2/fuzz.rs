//! Fuzzes the layer below h2: frames, and the repair of headers.

use http::uri::Authority;
use tokio::io::ReadBuf;

use super::frames::PREFACE;
use super::inbound::Inbound;
use super::repair::Repair;

/// What h2 is given must not depend on how the bytes were cut. The first two bytes say how they are.
pub fn fuzz_frames(input: &[u8]) {
    let Some((&[cut, room], frames)) = input.split_first_chunk() else { return };
    let through = |cut: usize, room: usize| {
        let mut inbound = Inbound::from_client(Repair::new(Authority::from_static("etcd:2379")));
        let mut waiting = PREFACE.to_vec();
        let mut passed = Vec::new();
        let mut storage = vec![0; room];
        for chunk in frames.chunks(cut) {
            waiting.extend(chunk);
            loop {
                let mut out = ReadBuf::new(&mut storage);
                waiting.drain(..inbound.filter(&waiting, &mut out, || true).ok()?);
                passed.extend_from_slice(out.filled());
                if out.filled().is_empty() {
                    break;
                }
            }
        }
        Some((passed, inbound.last_stream))
    };
    assert_eq!(through(usize::from(cut) + 1, usize::from(room) + 1), through(usize::MAX, 1 << 16));
}
