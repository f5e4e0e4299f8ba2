//! What signals mean to a running proxy.

use std::io::IsTerminal;

use rustix::process::Signal;
use tokio::sync::broadcast::Receiver;

use crate::Error;
use crate::control::signals::{Caught, Signals};
use crate::proxy::Control;

pub struct DaemonSignals {
    caught: Receiver<Caught>,
    /// A proxy goes with its terminal. A service is sent SIGHUP to make it reload, which it does anyway.
    ends_on_hangup: bool,
}

impl DaemonSignals {
    pub fn catch() -> Result<Self, Error> {
        let signals =
            Signals::catch(&[Signal::INT, Signal::TERM, Signal::HUP, Signal::USR1]).map_err(Error::could_not_run)?;
        Ok(Self {
            caught: signals.relay(),
            ends_on_hangup: std::io::stderr().is_terminal() || std::io::stdin().is_terminal(),
        })
    }

    /// Lifts every fault at each SIGUSR1, and returns the signal that asks for an end.
    pub async fn until_stop(&mut self, control: Option<&Control>) -> Signal {
        loop {
            match (self.caught.recv().await.map(|caught| caught.signal), control) {
                (Ok(Signal::USR1), Some(control)) => control.abort("the proxy got SIGUSR1").await,
                (Ok(signal @ (Signal::INT | Signal::TERM)), _) => return signal,
                (Ok(Signal::HUP), _) if self.ends_on_hangup => return Signal::HUP,
                _ => {}
            }
        }
    }
}

pub fn signal_name(signal: Signal) -> &'static str {
    match signal {
        Signal::INT => "SIGINT",
        Signal::HUP => "SIGHUP",
        _ => "SIGTERM",
    }
}
