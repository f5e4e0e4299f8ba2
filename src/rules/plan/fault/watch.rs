//! `watch`

use std::time::Duration;

use serde_json::{Value, json};

use super::failure::{self, Failure};
use super::meaning::violation_of;
use super::{FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::schema::{object, only, reference, words};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::units::show_duration;
use crate::rules::model::{Call, EventType, Link, Preset, words};
use crate::rules::plan::Rule;

#[derive(Clone, Debug, PartialEq)]
pub enum WatchFault {
    Hold,
    Lag(Duration),
    Close,
    /// Closes only once client-go would resume. It lists again after a watch that was empty and lasted under a second.
    Timeout,
    Expire,
    Error(Failure),
    /// Acts on single events, and not on the watch as a whole.
    Event {
        edit: EventEdit,
        heal: Option<EventHeal>,
    },
}

words! {
    pub enum EventEdit { Drop = "drop", Duplicate = "duplicate", StripPrevKv = "stripPrevKv" }
}

impl EventEdit {
    /// Whether an edited watch is expired when the fault stops. By default, only if it lost an event.
    pub fn expires_watch(self, heal: Option<EventHeal>) -> bool {
        heal.map_or(self == Self::Drop, |heal| heal == EventHeal::Expire)
    }
}

words! {
    pub enum EventHeal { Expire = "expire", None = "none" }
}

impl FaultSyntax for WatchFault {
    const KEY: &str = "watch";

    fn exists_on(link: Link) -> bool {
        link.has_store()
    }

    fn without_settings() -> Result<Self, &'static str> {
        Err("hold")
    }

    fn read(settings: &Field, link: Link) -> Parsed<Self> {
        let event = |edit: &Field, heal| {
            let parsed = edit.word()?;
            edit.require(
                parsed != EventEdit::StripPrevKv || link.has_keys(),
                "`stripPrevKv` exists only on the etcd link",
            )?;
            Ok(Self::Event { edit: parsed, heal })
        };
        if !settings.is_map() {
            return match settings
                .choice(&["hold", "close", "timeout", "expire", "drop", "duplicate", "stripPrevKv", "lag", "error"])?
                .0
            {
                "hold" => Ok(Self::Hold),
                "close" => Ok(Self::Close),
                "timeout" if link.is_kubernetes_api() => Ok(Self::Timeout),
                "timeout" => Err(settings.problem("`timeout` exists only on the kube link; use `close`")),
                "expire" => Ok(Self::Expire),
                "lag" => Err(settings.problem("`lag` needs a setting, such as `{lag: 5s}`")),
                "error" => Err(settings.problem("`error` needs a setting, such as `{error: too-many-requests}`")),
                _ => event(settings, None),
            };
        }
        let fields = settings.fields(&["lag", "error", "mode", "heal"])?;
        let form = fields.exactly_one(&["lag", "error", "mode"])?;
        let setting = fields.required(form)?;
        if form == "mode" {
            return event(setting, fields.optional("heal", Field::word)?);
        }
        fields.forbid(&["heal"], "goes with `mode`")?;
        Ok(match form {
            "lag" => Self::Lag(setting.positive_duration()?),
            _ => Self::Error(failure::read(setting, link, failure::KEYS)?),
        })
    }

    fn schema() -> Value {
        json!([
            {"enum": ["hold", "close", "timeout", "expire"]},
            words::<EventEdit>(),
            only("lag", reference("duration")),
            only("error", json!({"anyOf": [words::<Preset>(), object(failure::schema_properties(), &[])]})),
            object(json!({"mode": words::<EventEdit>(), "heal": words::<EventHeal>()}), &["mode"]),
        ])
    }
}

impl FaultKind for WatchFault {
    fn unit(&self, _: Link) -> Unit {
        if matches!(self, Self::Event { .. }) { Unit::Event } else { Unit::Watch }
    }

    fn describe(&self, _: Link) -> String {
        match self {
            Self::Hold => "holds events back while the window is open".into(),
            Self::Lag(lag) => format!("delivers events {} late", show_duration(*lag)),
            Self::Close => "closes the watch".into(),
            Self::Timeout => "closes the watch after its next event, or after 1.2s, so that it is resumed".into(),
            Self::Expire => "expires the watch, so that its owner has to list again".into(),
            Self::Error(failure) => format!("ends the watch with {failure}"),
            Self::Event { edit, heal } => event_effect(*edit, *heal),
        }
    }

    fn violation(&self, link: Link, call: &Call) -> Option<Violation> {
        match self {
            Self::Hold | Self::Lag(_) | Self::Close | Self::Timeout | Self::Expire => None,
            Self::Error(failure) => violation_of(failure, link, call, false),
            Self::Event { edit, .. } => match edit {
                EventEdit::Drop => Some(Violation::FalseAnswer("a watch delivers every event")),
                EventEdit::Duplicate => Some(Violation::FalseAnswer("a watch delivers no event twice")),
                // etcd leaves the previous value out once that is compacted.
                EventEdit::StripPrevKv => None,
            },
        }
    }

    fn lasting_change(&self, _: &Rule) -> Option<&'static str> {
        match self {
            Self::Hold | Self::Lag(_) | Self::Close | Self::Timeout | Self::Expire | Self::Error(_) => None,
            Self::Event { heal: Some(EventHeal::None), .. } => Some("`heal: none` leaves a watcher's cache wrong"),
            Self::Event { edit, .. } => Some(match edit {
                EventEdit::Drop => "a cache that lost an event stays wrong if the proxy cannot expire its watch",
                EventEdit::Duplicate => "a watcher acts on a change that did not happen",
                EventEdit::StripPrevKv => "an old apiserver keeps a deleted object in its cache for good",
            }),
        }
    }

    fn is_for(&self, rule: &Rule, call: &Call) -> bool {
        call.event.is_some() || !rule.matcher.asks_about_events()
    }

    fn obstacle(&self, _: Link, call: &Call) -> Option<&'static str> {
        (self.strips_previous_value() && call.event == Some(EventType::Added))
            .then_some("the event has no previous value")
    }

    fn acts_on(&self) -> &'static str {
        if self.strips_previous_value() { "MODIFIED and DELETED events" } else { "watches" }
    }
}

impl WatchFault {
    fn strips_previous_value(&self) -> bool {
        matches!(self, Self::Event { edit: EventEdit::StripPrevKv, .. })
    }
}

fn event_effect(edit: EventEdit, heal: Option<EventHeal>) -> String {
    let effect = match edit {
        EventEdit::Drop => "drops the event",
        EventEdit::Duplicate => "delivers the event twice",
        EventEdit::StripPrevKv => "removes the event's previous value",
    };
    if edit.expires_watch(heal) {
        format!("{effect}, and expires the watch when the window ends")
    } else {
        effect.into()
    }
}
