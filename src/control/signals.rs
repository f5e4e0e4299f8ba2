//! The signals that kubefault is sent. It stops for some, and `exec` passes all of them on.

use std::io;
use std::time::Duration;

use rustix::process::Signal;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tokio::sync::{broadcast, watch};

pub const INTERRUPTIONS: [Signal; 2] = [Signal::INT, Signal::TERM];
/// What a command may have a use for.
pub const RELAYED: [Signal; 6] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];

#[derive(Clone, Copy)]
pub struct Caught {
    pub signal: Signal,
    /// Such as by Ctrl-C, which reaches every process of the terminal's foreground group.
    pub by_terminal: bool,
}

pub struct Signals {
    /// The first that asks for an end.
    interruption: watch::Receiver<Option<Signal>>,
    all: broadcast::Sender<Caught>,
}

impl Signals {
    /// Catches them from now on, for as long as the process lives.
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let wanted = signals.iter().filter(|signal| **signal != Signal::HUP || !is_under_nohup());
        let mut arrivals = SignalsInfo::<WithRawSiginfo>::new(wanted.map(|signal| signal.as_raw()))?;
        let (first, interruption) = watch::channel(None);
        let all = broadcast::Sender::new(16);
        let relay = all.clone();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            for info in &mut arrivals {
                let Some(signal) = Signal::from_named_raw(info.si_signo) else { continue };
                if ![Signal::USR1, Signal::USR2].contains(&signal) {
                    first.send_modify(|first| *first = first.or(Some(signal)));
                }
                relay.send(Caught { signal, by_terminal: is_from_terminal(&info) }).ok();
            }
        })?;
        Ok(Self { interruption, all })
    }

    pub fn interruption(&self) -> Option<Signal> {
        *self.interruption.borrow()
    }

    pub async fn interrupted(&self) -> Signal {
        let first = self.interruption.clone().wait_for(Option::is_some).await.ok().and_then(|first| *first);
        first.unwrap_or(Signal::TERM)
    }

    /// A command can die of Ctrl-C a moment before kubefault hears of it.
    pub async fn has_settled_on_interruption(&self) -> bool {
        tokio::time::timeout(Duration::from_millis(20), self.interrupted()).await.is_ok()
    }

    pub fn relay(&self) -> broadcast::Receiver<Caught> {
        self.all.subscribe()
    }
}

#[cfg(target_os = "linux")]
fn is_from_terminal(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL
}

/// macOS does not tell, so this goes by what a terminal has keys for.
#[cfg(not(target_os = "linux"))]
fn is_from_terminal(info: &libc::siginfo_t) -> bool {
    [libc::SIGINT, libc::SIGQUIT].contains(&info.si_signo)
}

fn is_under_nohup() -> bool {
    #[allow(unsafe_code, reason = "rustix lacks this system call")]
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only fills that in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
