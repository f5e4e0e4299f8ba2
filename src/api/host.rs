//! Keeps a proxy or a lab on a thread of its own, so that the API can block whatever runtime its caller has.

use std::sync::{Arc, mpsc};

use tokio::runtime::Handle;

use crate::Error;
use crate::proxy::{Control, Thread};
use crate::report::journal::{Journal, UNNAMED_PROXY};

pub struct Host {
    pub control: Control,
    runtime: Handle,
    thread: Option<Thread>,
}

impl Host {
    /// `start` gives the controls, something for the caller, and what has to live as long as the host.
    pub fn start<T: Send + 'static, Kept>(
        start: impl AsyncFnOnce(Arc<Journal>) -> Result<(Control, T, Kept), Error> + Send + 'static,
    ) -> Result<(Self, T), Error> {
        let (tell, started) = mpsc::channel();
        let thread = Thread::spawn("kubefault", move || async move {
            match start(Arc::new(Journal::new(UNNAMED_PROXY))).await {
                Ok((control, value, _kept)) => {
                    tell.send(Ok((control, value, Handle::current()))).ok();
                    std::future::pending().await
                }
                Err(error) => drop(tell.send(Err(error))),
            }
        });
        let thread = thread.map_err(Error::could_not_run)?;
        let (control, value, runtime) = started.recv().map_err(Error::could_not_run)??;
        Ok((Self { control, runtime, thread: Some(thread) }, value))
    }

    pub fn wait_for<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        action: impl FnOnce(Control) -> F,
    ) -> Result<T, Error> {
        let (tell, done) = mpsc::channel();
        let action = action(self.control.clone());
        self.runtime.spawn(async move { tell.send(action.await).ok() });
        done.recv().map_err(Error::could_not_run)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        drop(self.thread.take());
        self.control.injector.journal().flush();
    }
}
