//! Reads a connection's requests until one names the member that has dialed.

use super::{MAX_HEAD_BYTES, MAX_HEADERS, MemberId, header, take, take_line};

/// What a member says of itself in a request of Raft's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Introduction {
    pub cluster: u64,
    pub dialer: MemberId,
    /// Only a stream names the member that it dials. That member's messages then come in the response.
    pub stream_from: Option<MemberId>,
    /// Each member has two streams from each other, and the second has only log entries.
    pub has_heartbeats: bool,
}

/// A probe, which names nobody, can come first on a connection that later carries messages.
#[derive(Default)]
pub struct RequestReader {
    head: Vec<u8>,
    body_left: u64,
    has_read_a_head: bool,
    is_done: bool,
}

impl RequestReader {
    /// Whether it has seen a whole head, or has given up.
    pub fn has_begun(&self) -> bool {
        self.has_read_a_head || self.is_done
    }

    pub fn read(&mut self, mut input: &[u8]) -> Option<Introduction> {
        while !input.is_empty() && !self.is_done {
            self.body_left -= take(&mut input, self.body_left).len() as u64;
            take_line(&mut self.head, &mut input);
            if let Some(introduction) = self.parse_head() {
                self.is_done = true;
                return Some(introduction);
            }
        }
        None
    }

    fn parse_head(&mut self) -> Option<Introduction> {
        let head = std::mem::take(&mut self.head);
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&head).ok().filter(|_| head.len() <= MAX_HEAD_BYTES) {
            None => self.is_done = true,
            Some(httparse::Status::Partial) => self.head = head,
            Some(httparse::Status::Complete(_)) => {
                self.has_read_a_head = true;
                let length = header(request.headers, "content-length").map_or(Some(0), |text| text.parse().ok());
                self.is_done = length.is_none() || header(request.headers, "transfer-encoding").is_some();
                self.body_left = length.unwrap_or(0);
                return introduction_in(&request);
            }
        }
        None
    }
}

fn introduction_in(request: &httparse::Request) -> Option<Introduction> {
    let id = |name| u64::from_str_radix(header(request.headers, name)?, 16).ok();
    let stream = request.path?.strip_prefix("/raft/stream/");
    Some(Introduction {
        cluster: id("x-etcd-cluster-id")?,
        dialer: id("x-server-from")?,
        stream_from: stream.and(id("x-raft-to")),
        has_heartbeats: stream.is_some_and(|kind| kind.starts_with("message/")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SENDER: &str = "X-Etcd-Cluster-Id: c\r\nX-Server-From: ff\r\n";

    fn read_in_chunks(text: &str, size: usize) -> Vec<Introduction> {
        let mut reader = RequestReader::default();
        text.as_bytes().chunks(size).filter_map(|chunk| reader.read(chunk)).collect()
    }

    #[test]
    fn the_first_request_that_names_its_sender_counts_however_it_is_cut() {
        let decoy = format!("POST /raft HTTP/1.1\r\n{}\r\n", SENDER.replace("ff", "1"));
        let lease = format!("POST /leases HTTP/1.1\r\nContent-Length: {}\r\n\r\n{decoy}", decoy.len());
        let pipeline = format!("GET /raft/probing HTTP/1.1\r\n\r\n{lease}POST /raft HTTP/1.1\r\n{SENDER}\r\n{decoy}");
        let stream = format!("GET /raft/stream/message/ff HTTP/1.1\r\n{SENDER}X-Raft-To: a\r\n\r\n");
        let posted = Introduction { cluster: 12, dialer: 255, stream_from: None, has_heartbeats: false };
        for size in [1, 2, 7, 4096] {
            assert_eq!(read_in_chunks(&pipeline, size), [posted]);
            let streamed = Introduction { stream_from: Some(10), has_heartbeats: true, ..posted };
            assert_eq!(read_in_chunks(&stream, size), [streamed]);
        }
    }

    #[test]
    fn it_gives_up_on_what_is_no_http() {
        for start in ["\x16\x03\x01", "PRI * HTTP/2.0\r\n", &"a".repeat(MAX_HEAD_BYTES + 1)] {
            let mut reader = RequestReader::default();
            assert_eq!(reader.read(start.as_bytes()), None);
            assert!(reader.has_begun(), "{start:.20}");
            assert_eq!(reader.read(format!("POST /raft HTTP/1.1\r\n{SENDER}\r\n").as_bytes()), None);
        }
    }
}
