//! The clients. No write is ever sent twice, and watchers resume and list again as an apiserver does.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::task::JoinSet;

use super::history::{History, Read};
use crate::support::client::Client;
use crate::support::eventually;

const PREFIX: &str = "/registry/configmaps/";
const WRITERS: usize = 4;
const WATCHERS: usize = 3;
/// Some callers give up on a held call, and some are still there when it goes on.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Shared {
    history: History,
    newest_acknowledged: i64,
    /// Up to where each watcher knows.
    positions: [i64; WATCHERS],
}

#[derive(Clone)]
struct Actor {
    client: Client,
    pause: Duration,
    shared: Arc<Mutex<Shared>>,
}

pub struct Traffic {
    shared: Arc<Mutex<Shared>>,
    writers: JoinSet<()>,
    others: JoinSet<()>,
}

impl Traffic {
    /// Each client rests for `pause` between its calls.
    pub fn start(address: SocketAddr, pause: Duration) -> Self {
        let shared = Arc::<Mutex<Shared>>::default();
        let mut writers = JoinSet::new();
        let mut others = JoinSet::new();
        let actor = || Actor { client: Client::new(address), pause, shared: shared.clone() };
        (0..WRITERS).for_each(|number| drop(writers.spawn(actor().write(number))));
        (0..WATCHERS).for_each(|number| drop(others.spawn(actor().watch(number))));
        others.spawn(actor().read());
        Self { shared, writers, others }
    }

    pub async fn has_made(&self, writes: usize) {
        let made = || {
            Some(self.shared.lock().unwrap())
                .map_or(0, |shared| shared.history.acknowledged.len() + shared.history.unanswered)
        };
        let goal = made() + writes;
        eventually("more writes have ended", async || made() >= goal).await;
    }

    /// Returns once a write has been acknowledged and every watcher has got that far.
    pub async fn has_recovered(&self) {
        let state = || Some(self.shared.lock().unwrap()).map(|it| (it.newest_acknowledged, it.positions)).unwrap();
        let (before, _) = state();
        eventually("all are served again", async || {
            state().0 > before && state().1.iter().all(|position| *position > before)
        })
        .await;
    }

    /// Call it once the faults are lifted.
    pub async fn finish(mut self, direct: &Client) -> History {
        self.has_recovered().await;
        self.writers.shutdown().await;
        while let Some(ended) = self.others.try_join_next() {
            ended.unwrap();
        }
        self.others.shutdown().await;
        let mut history = std::mem::take(&mut self.shared.lock().unwrap().history);
        let last = direct.get(PREFIX).await.unwrap().header.revision;
        let mut truth = direct.watch_from(PREFIX, 1).await;
        while history.truth.last().is_none_or(|stored| stored.mod_revision < last) {
            history.truth.push(truth.event().await.kv);
        }
        history
    }
}

impl Actor {
    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap()
    }

    async fn write(self, writer: usize) {
        for number in 0.. {
            let key = format!("{PREFIX}default/c{}", number % 5);
            let value = format!("{writer}-{number}");
            match (tokio::time::timeout(PATIENCE, self.client.try_put(&key, &value)).await, &mut *self.lock()) {
                (Ok(Ok(revision)), shared) => {
                    shared.history.acknowledged.push((value, revision));
                    shared.newest_acknowledged = shared.newest_acknowledged.max(revision);
                }
                (_, shared) => shared.history.unanswered += 1,
            }
            tokio::time::sleep(self.pause).await;
        }
    }

    async fn list(&self) -> i64 {
        loop {
            tokio::time::sleep(self.pause).await;
            let floor = self.lock().newest_acknowledged;
            if let Ok(found) = self.client.get(PREFIX).await {
                self.lock().history.reads.push(Read { floor, revision: found.header.revision, found: found.kvs });
                return found.header.revision;
            }
        }
    }

    async fn read(self) {
        loop {
            self.list().await;
        }
    }

    async fn watch(self, watcher: usize) {
        loop {
            let listed_at = self.list().await;
            let index = {
                let shared = &mut *self.lock();
                shared.positions[watcher] = listed_at;
                shared.history.watches.push((listed_at, Vec::new()));
                shared.history.watches.len() - 1
            };
            while self.follow(watcher, index).await.is_err() {
                tokio::time::sleep(self.pause).await;
            }
        }
    }

    /// Until the watch is compacted, or its stream fails.
    async fn follow(&self, watcher: usize, index: usize) -> Result<(), tonic::Status> {
        let position = self.lock().positions[watcher];
        let mut stream = self.client.try_watch_from(PREFIX, position + 1).await?;
        loop {
            let response = stream.next().await?;
            if response.compact_revision > 0 {
                return Ok(());
            }
            let shared = &mut *self.lock();
            shared.positions[watcher] =
                response.events.last().map_or(shared.positions[watcher], |last| last.kv.mod_revision);
            shared.history.watches[index].1.extend(response.events.into_iter().map(|event| event.kv));
        }
    }
}
