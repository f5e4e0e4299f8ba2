//! Entry points for fuzzing, one for each family of parsers. `fuzz/run` drives them, and a test replays `fuzz/corpus`.

#[cfg(test)]
mod feasibility;
mod files;
mod links;

type Target = fn(&[u8]);

const TARGETS: [(&str, Target); 9] = [
    ("frames", crate::proxy::fuzz_frames),
    ("protobuf", protobuf),
    ("etcd", links::etcd),
    ("kube", links::kube),
    ("webhook", links::webhook),
    ("peer", peer),
    ("documents", files::documents),
    ("kubeconfig", files::kubeconfig),
    ("journal", files::journal),
];

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    static CHOSEN: std::sync::LazyLock<Target> = std::sync::LazyLock::new(|| {
        let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
        TARGETS.iter().find(|(known, _)| *known == name).expect("FUZZ_TARGET names no target").1
    });
    CHOSEN(input);
});

/// An edit keeps every other field as it was.
fn protobuf(message: &[u8]) {
    use crate::inject::protobuf::{edit, fields, find, start_of, with_integer, without};
    start_of(message, 2).and_then(|start| find(start, &[1, 3]));
    let Ok(all) = fields(message).collect::<Result<Vec<_>, _>>() else { return assert!(without(message, 1).is_err()) };
    assert_eq!(all.iter().flat_map(|field| field.raw).copied().collect::<Vec<_>>(), message);
    if let Ok(edited) = edit(message, &[1], &mut |inner| with_integer(inner, 3, 7)) {
        assert_eq!(without(&edited, 1), without(message, 1));
        assert_eq!(find(&edited, &[1, 3]).map(|field| field.integer), find(message, &[1]).map(|_| 7));
    }
}

/// How the bytes are cut into reads changes nothing. The first byte is the size of a read.
fn peer(input: &[u8]) {
    use crate::inject::peer::{Clusters, HeartbeatReader, RequestReader};
    let Some((size, bytes)) = input.split_first() else { return };
    let read_in_pieces = |size: usize| {
        let (mut requests, mut heartbeats) = (RequestReader::default(), HeartbeatReader::default());
        let introductions: Vec<_> = bytes.chunks(size).filter_map(|piece| requests.read(piece)).collect();
        (introductions, bytes.chunks(size).filter_map(|piece| heartbeats.read(piece)).last())
    };
    assert_eq!(read_in_pieces(usize::from(*size) + 1), read_in_pieces(usize::MAX));
    let cluster = Clusters::default().get(1);
    cluster.learn_members(bytes);
    cluster.members(Some(1), Some(2));
}

#[test]
fn every_input_of_the_corpus_passes() {
    for (name, target) in TARGETS {
        let inputs = std::fs::read_dir(format!("{}/fuzz/corpus/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(inputs.map(|input| target(&std::fs::read(input.unwrap().path()).unwrap())).count() > 0, "{name}");
    }
}
