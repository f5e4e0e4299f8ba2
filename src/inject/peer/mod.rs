//! The peer link: whose messages a connection between etcd members carries, and which member leads.
//!
//! The readers here only look at bytes, which pass as they came. At anything that they cannot decode, they stop looking.

mod cluster;
mod heartbeats;
mod requests;

pub use cluster::{Cluster, Clusters};
pub use heartbeats::HeartbeatReader;
pub use requests::{Introduction, RequestReader};

pub type MemberId = u64;

/// Of the head of an HTTP request or response.
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 64;

/// Moves bytes from `input` to `pending`, up to the end of a line. Returns whether it got there.
fn take_line(pending: &mut Vec<u8>, input: &mut &[u8]) -> bool {
    let end = memchr::memchr(b'\n', input);
    pending.extend_from_slice(take(input, end.map_or(u64::MAX, |index| index as u64 + 1)));
    end.is_some()
}

/// Up to so many bytes from the start of `input`.
fn take<'a>(input: &mut &'a [u8], most: u64) -> &'a [u8] {
    let (taken, rest) = input.split_at(most.min(input.len() as u64) as usize);
    *input = rest;
    taken
}

fn header<'a>(headers: &[httparse::Header<'a>], name: &str) -> Option<&'a str> {
    str::from_utf8(headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?.value).ok()
}
