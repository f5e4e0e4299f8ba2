//! `partition`

use serde_json::{Value, json};

use super::{FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::schema::{object, words};
use crate::rules::document::{Field, Fields, Parsed};
use crate::rules::model::{Call, Link, words};
use crate::rules::plan::Rule;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Partition {
    pub mode: PartitionMode,
    pub direction: Direction,
    pub connections: Connections,
    pub heal: PartitionHeal,
}

words! {
    #[derive(Default)]
    pub enum PartitionMode { #[default] Blackhole = "blackhole", Reset = "reset", Refuse = "refuse" }
}

words! {
    #[derive(Default)]
    pub enum Direction { #[default] Both = "both", Request = "request", Response = "response" }
}

impl Direction {
    pub(super) fn messages_in_words(self) -> &'static str {
        match self {
            Self::Both => "the messages both ways",
            Self::Request => "the messages that `from` sends to `to`",
            Self::Response => "the messages that `to` sends to `from`",
        }
    }
}

words! {
    #[derive(Default)]
    pub enum Connections { #[default] All = "all", Existing = "existing", New = "new" }
}

words! {
    #[derive(Default)]
    pub enum PartitionHeal { #[default] Resume = "resume", Reset = "reset" }
}

impl FaultSyntax for Partition {
    const KEY: &str = "partition";

    fn exists_on(link: Link) -> bool {
        match link {
            Link::Etcd | Link::Kube | Link::Peer | Link::Webhook | Link::Aggregated | Link::Tcp => true,
        }
    }

    fn without_settings() -> Result<Self, &'static str> {
        Ok(Self::default())
    }

    fn read(settings: &Field, _: Link) -> Parsed<Self> {
        if !settings.is_map() {
            return Ok(Self { mode: settings.word()?, ..Self::default() });
        }
        let fields = settings.fields(&["mode", "direction", "connections", "heal"])?;
        let partition = Self {
            mode: fields.or_default("mode", Field::word)?,
            direction: fields.or_default("direction", Field::word)?,
            connections: fields.or_default("connections", Field::word)?,
            heal: fields.or_default("heal", Field::word)?,
        };
        check_partition(&partition, &fields).map(|()| partition)
    }

    fn schema() -> Value {
        let settings = json!({
            "mode": words::<PartitionMode>(),
            "direction": words::<Direction>(),
            "connections": words::<Connections>(),
            "heal": words::<PartitionHeal>(),
        });
        json!([words::<PartitionMode>(), object(settings, &[])])
    }
}

impl FaultKind for Partition {
    fn unit(&self, _: Link) -> Unit {
        if self.mode == PartitionMode::Refuse { Unit::Listener } else { Unit::Connection }
    }

    fn direction(&self) -> Direction {
        self.direction
    }

    fn describe(&self, link: Link) -> String {
        let which = self.connections;
        let effect = match (self.mode, self.direction) {
            (PartitionMode::Refuse, _) if which == Connections::New => "closes the listening socket".into(),
            (PartitionMode::Refuse, _) => "closes the listening socket and resets its connections".into(),
            (PartitionMode::Reset, _) => format!("resets {which} connections"),
            (_, direction) if link.is_between_members() => {
                format!("stops {} on {which} connections", direction.messages_in_words())
            }
            (_, Direction::Both) => format!("stops every byte of {which} connections"),
            (_, direction) => format!("stops the {direction} bytes of {which} connections"),
        };
        if self.heal == PartitionHeal::Reset { effect + ", and resets them when it ends" } else { effect }
    }

    fn violation(&self, _: Link, _: &Call) -> Option<Violation> {
        None
    }

    fn lasting_change(&self, _: &Rule) -> Option<&'static str> {
        None
    }
}

fn check_partition(partition: &Partition, fields: &Fields) -> Parsed<()> {
    if partition.mode != PartitionMode::Blackhole && partition.direction != Direction::Both {
        fields.forbid(&["direction"], "applies only to `mode: blackhole`")?;
    }
    if partition.mode != PartitionMode::Blackhole && partition.heal != PartitionHeal::Resume {
        fields.forbid(&["heal"], "applies only to `mode: blackhole`")?;
    }
    if partition.mode == PartitionMode::Refuse && partition.connections == Connections::Existing {
        fields.forbid(&["connections"], "cannot be `existing` with `mode: refuse`; use `mode: reset`")?;
    }
    Ok(())
}
