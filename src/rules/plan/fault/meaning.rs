//! What each error tells its caller, and so whether a correct server could give it.
//!
//! The matches here list every variant, so that a new preset or code cannot be added without a decision.

use super::Violation;
use super::failure::Failure;
use crate::rules::model::{Call, GrpcCode, Http2Code, Link, Preset, Verb, Word};

/// What an error tells its caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    /// A write may or may not have been applied.
    OutcomeUnknown,
    Refused,
    WriteRefused,
    NoSpace,
    LeaderChanged,
    Compacted,
    /// As `Compacted`, but of an object it says that the object is gone.
    Gone,
    CacheBehind,
    CacheNotReady,
    Conflict,
    /// That something exists, is missing, or is in a certain state. The text is the guarantee.
    StoredState(&'static str),
    /// The server has no such error.
    NeverSent,
}

const NOT_FOUND: Meaning = Meaning::StoredState("what exists is not reported missing");
const ALREADY_EXISTS: Meaning = Meaning::StoredState("what is missing is not reported to exist");
const FAILED_PRECONDITION: Meaning = Meaning::StoredState("a precondition that holds does not fail");
pub const REFUSED_WRITE: Violation = Violation::FalseAnswer("a write that was refused is not applied");
const ONLY_WRITES: &str = "only a write gets this error";

/// The texts with FailedPrecondition that are about the member, and not about what it stores.
const MEMBER_REFUSALS: [&str; 3] =
    ["etcdserver: not leader", "etcdserver: not capable", "etcdserver: rpc not supported for learner"];

/// The worst that this error can mean as the answer to a call.
pub fn violation_of(failure: &Failure, link: Link, call: &Call, is_applied: bool) -> Option<Violation> {
    meanings(failure, link).into_iter().filter_map(|meaning| meaning.violation(call, is_applied)).max()
}

impl Meaning {
    pub fn violation(self, call: &Call, is_applied: bool) -> Option<Violation> {
        // A write that crosses the quota is stored, and still gets the error.
        if is_applied && !matches!(self, Self::OutcomeUnknown | Self::NoSpace) {
            return Some(REFUSED_WRITE);
        }
        let only_if = |is_possible: bool, guarantee| (!is_possible).then_some(Violation::WrongError(guarantee));
        let method = call.method.as_deref();
        let is_list_or_watch = matches!(call.verb, Some(Verb::List | Verb::Watch));
        match self {
            Self::OutcomeUnknown | Self::Refused => None,
            Self::WriteRefused => only_if(call.effects.writes, ONLY_WRITES),
            Self::NoSpace => only_if(
                call.effects.writes
                    && call.verb != Some(Verb::Delete)
                    && matches!(method, Some("Put" | "Txn" | "LeaseGrant")),
                "only a write that adds data gets this error",
            ),
            Self::LeaderChanged => only_if(
                !call.effects.writes && !call.accepts_old_data() && method != Some("Watch"),
                "only a consistent read gets this error",
            ),
            Self::Gone if !is_list_or_watch => NOT_FOUND.violation(call, is_applied),
            Self::Compacted | Self::Gone => only_if(
                call.from_snapshot || call.is_watch() || method == Some("Compact"),
                "only a call that names a revision gets this error",
            ),
            Self::CacheBehind => only_if(!call.effects.writes, "only a read or a watch gets this error"),
            Self::CacheNotReady => only_if(is_list_or_watch, "only a list or a watch gets this error"),
            Self::Conflict => match call.verb {
                Some(Verb::Update | Verb::Patch) => None,
                // Clients take a 409 on a create for "it exists", and on a delete for "it has been replaced".
                Some(Verb::Create) => ALREADY_EXISTS.violation(call, is_applied),
                Some(Verb::Delete | Verb::DeleteCollection) => FAILED_PRECONDITION.violation(call, is_applied),
                Some(Verb::Get | Verb::List | Verb::Watch) | None => Some(Violation::WrongError(ONLY_WRITES)),
            },
            Self::StoredState(guarantee) => Some(Violation::FalseAnswer(guarantee)),
            Self::NeverSent => Some(Violation::WrongError("no call gets this code")),
        }
    }
}

/// A rule can mix a preset, a code, a reason and a text, and clients differ in which of them they go by.
fn meanings(failure: &Failure, link: Link) -> Vec<Meaning> {
    let (preset, by_words) = match link {
        Link::Etcd => {
            // etcd's client knows an error by its text, wherever that came from.
            let text = failure.etcd_text();
            let has_text = |preset: &Preset| preset.on_etcd().is_some_and(|(_, known)| known == text);
            if MEMBER_REFUSALS.contains(&text) && failure.code == GrpcCode::FailedPrecondition.number() {
                return vec![Meaning::Refused];
            }
            (Preset::ALL.iter().copied().find(has_text), meaning_of_etcd_text(text))
        }
        // The apiserver's caller gets a denial's code and reason, and a 500 for whatever else a webhook says.
        Link::Webhook => {
            let of_reason = failure.reason.as_deref().and_then(meaning_of_reason);
            let passed_on = of_reason.into_iter().chain([meaning_of_status(failure.code)]);
            let is_about_state = |meaning: &Meaning| matches!(meaning, Meaning::StoredState(_) | Meaning::Conflict);
            return passed_on.filter(|meaning| failure.is_denial() && is_about_state(meaning)).collect();
        }
        Link::Kube | Link::Aggregated | Link::Peer | Link::Tcp => {
            (failure.preset, failure.reason.as_deref().and_then(meaning_of_reason))
        }
    };
    let has_own_code = preset.and_then(|preset| preset.code(link)) != Some(failure.code);
    let by_code = GrpcCode::from_number(failure.code).map_or(meaning_of_status(failure.code), meaning_of_grpc_code);
    let by_preset = preset.map(|preset| meaning_of_preset(preset, link));
    [by_preset, by_words, has_own_code.then_some(by_code)].into_iter().flatten().collect()
}

fn meaning_of_preset(preset: Preset, link: Link) -> Meaning {
    match preset {
        Preset::RequestTimedOut | Preset::ServerStopped | Preset::Internal => Meaning::OutcomeUnknown,
        Preset::TooManyRequests if link.is_grpc() => Meaning::WriteRefused,
        Preset::TooManyRequests | Preset::NoLeader | Preset::Unavailable => Meaning::Refused,
        // An authenticator or authorizer that is down or behind turns a rightful caller away.
        Preset::Unauthorized | Preset::Forbidden => Meaning::Refused,
        Preset::RequestTooLarge | Preset::Denied => Meaning::WriteRefused,
        Preset::NoSpace => Meaning::NoSpace,
        Preset::LeaderChanged => Meaning::LeaderChanged,
        Preset::Compacted | Preset::Expired => Meaning::Compacted,
        Preset::TooLargeResourceVersion => Meaning::CacheBehind,
        Preset::StorageInitializing => Meaning::CacheNotReady,
        Preset::Conflict => Meaning::Conflict,
        Preset::NotFound | Preset::LeaseNotFound => NOT_FOUND,
        Preset::AlreadyExists => ALREADY_EXISTS,
    }
}

fn meaning_of_grpc_code(code: GrpcCode) -> Meaning {
    match code {
        GrpcCode::Canceled
        | GrpcCode::Unknown
        | GrpcCode::DeadlineExceeded
        | GrpcCode::Internal
        | GrpcCode::Unavailable => Meaning::OutcomeUnknown,
        GrpcCode::InvalidArgument
        | GrpcCode::PermissionDenied
        | GrpcCode::ResourceExhausted
        | GrpcCode::Unimplemented
        | GrpcCode::Unauthenticated => Meaning::Refused,
        GrpcCode::OutOfRange => Meaning::Compacted,
        GrpcCode::Aborted => Meaning::NeverSent,
        GrpcCode::NotFound => NOT_FOUND,
        GrpcCode::AlreadyExists => ALREADY_EXISTS,
        GrpcCode::FailedPrecondition => FAILED_PRECONDITION,
        GrpcCode::DataLoss => Meaning::StoredState("sound data is not reported corrupt"),
    }
}

/// Of leases, members, users, roles and keys.
fn meaning_of_etcd_text(text: &str) -> Option<Meaning> {
    let said = text.strip_prefix("etcdserver: ")?;
    let endings = [("not found", NOT_FOUND), ("already exist", ALREADY_EXISTS), ("already exists", ALREADY_EXISTS)];
    endings.into_iter().find(|(ending, _)| said.ends_with(ending)).map(|(_, meaning)| meaning)
}

fn meaning_of_status(status: u16) -> Meaning {
    match status {
        // After a 405, the namespace controller deletes a namespace and leaves that resource's objects behind.
        404 | 405 => NOT_FOUND,
        409 => Meaning::Conflict,
        410 => Meaning::Compacted,
        412 => FAILED_PRECONDITION,
        400 | 401 | 403 | 406 | 408 | 422 | 429 => Meaning::Refused,
        // An admission webhook can refuse a write with any status.
        ..=402 | 407 | 411 | 413..=421 | 423..=428 | 430..=499 => Meaning::WriteRefused,
        500.. => Meaning::OutcomeUnknown,
    }
}

/// client-go goes by a reason that it knows, and otherwise by the status.
fn meaning_of_reason(reason: &str) -> Option<Meaning> {
    let known = [
        ("NotFound", NOT_FOUND),
        ("MethodNotAllowed", NOT_FOUND),
        ("AlreadyExists", ALREADY_EXISTS),
        ("Conflict", Meaning::Conflict),
        ("Gone", Meaning::Gone),
        ("Expired", Meaning::Compacted),
        ("BadRequest", Meaning::Refused),
        ("Unauthorized", Meaning::Refused),
        ("Forbidden", Meaning::Refused),
        ("NotAcceptable", Meaning::Refused),
        ("Invalid", Meaning::Refused),
        ("TooManyRequests", Meaning::Refused),
        ("RequestEntityTooLarge", Meaning::WriteRefused),
        ("UnsupportedMediaType", Meaning::WriteRefused),
        ("StorageReadError", Meaning::StoredState("sound data is not reported corrupt")),
    ];
    known.into_iter().find(|(name, _)| *name == reason).map(|(_, meaning)| meaning)
}

pub fn meaning_of_reset(code: Http2Code) -> Meaning {
    match code {
        // Both promise that the request was not processed, so clients send it again.
        Http2Code::RefusedStream | Http2Code::Http11Required => Meaning::Refused,
        Http2Code::NoError
        | Http2Code::ProtocolError
        | Http2Code::InternalError
        | Http2Code::FlowControlError
        | Http2Code::SettingsTimeout
        | Http2Code::StreamClosed
        | Http2Code::FrameSizeError
        | Http2Code::Cancel
        | Http2Code::CompressionError
        | Http2Code::ConnectError
        | Http2Code::EnhanceYourCalm
        | Http2Code::InadequateSecurity => Meaning::OutcomeUnknown,
    }
}
