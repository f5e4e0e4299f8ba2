//! Descriptors that are kept back, so that a listener can still take a connection when the process has none left.

use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

pub struct SpareFds {
    kept: Vec<File>,
    wanted: usize,
}

impl SpareFds {
    pub fn new(wanted: usize) -> Self {
        let mut spare = Self { kept: Vec::new(), wanted };
        spare.refill();
        spare
    }

    fn refill(&mut self) {
        let missing = self.wanted - self.kept.len();
        self.kept.extend(std::iter::repeat_with(|| File::open("/")).take(missing).map_while(Result::ok));
    }

    /// Also says whether that took a spare one.
    pub async fn accept<T>(
        &mut self,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<(T, bool)> {
        poll_fn(|cx| {
            self.refill();
            match poll(cx) {
                Poll::Ready(Err(error)) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    self.kept.pop();
                    let again = poll(cx).map_ok(|accepted| (accepted, true));
                    self.refill();
                    again
                }
                polled => polled.map_ok(|accepted| (accepted, false)),
            }
        })
        .await
    }
}
