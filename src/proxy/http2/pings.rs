//! Keepalive pings are answered by the far side, not by the proxy, so that a silent peer looks silent.

use super::frames::{ACK, PING, SETTINGS};
use super::inbound::{MAX_PINGS, Noticed, PingData};
use super::leg::Leg;

pub fn forward(pings: &[PingData], to: &Leg) {
    for ping in pings {
        if to.inbound().awaited_pongs.len() < MAX_PINGS {
            to.inbound().awaited_pongs.push(*ping);
            to.inject(PING, 0, ping);
        }
    }
}

pub fn answer(pongs: &[PingData], to: &Leg) {
    pongs.iter().for_each(|pong| to.inject(PING, ACK, pong));
}

/// etcd punishes pings on a connection without calls, and a call that the proxy holds is none to etcd. Then
/// the upstream is asked with an empty SETTINGS frame instead, which it must acknowledge and does not count.
#[derive(Default)]
pub struct Probe {
    waiting: Vec<PingData>,
}

impl Probe {
    pub fn ask(&mut self, pings: &[PingData], upstream: &Leg) {
        // Go acknowledges several SETTINGS at once, so only one is ever under way.
        if self.waiting.is_empty() && !pings.is_empty() && upstream.inbound().first_settings_acked {
            upstream.inject(SETTINGS, 0, &[]);
        }
        self.waiting.extend(pings.iter().take(MAX_PINGS - self.waiting.len()));
    }

    pub fn conclude(&mut self, from_upstream: &Noticed, client: &Leg) {
        if from_upstream.settings_acked {
            answer(&std::mem::take(&mut self.waiting), client);
        }
    }
}
