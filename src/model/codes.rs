//! Names from gRPC, HTTP/2 and etcd's API.

use super::{Verb, Word, words};

words! {
    /// gRPC's failure codes, in the order of their numbers.
    pub enum GrpcCode {
        Canceled = "Canceled",
        Unknown = "Unknown",
        InvalidArgument = "InvalidArgument",
        DeadlineExceeded = "DeadlineExceeded",
        NotFound = "NotFound",
        AlreadyExists = "AlreadyExists",
        PermissionDenied = "PermissionDenied",
        ResourceExhausted = "ResourceExhausted",
        FailedPrecondition = "FailedPrecondition",
        Aborted = "Aborted",
        OutOfRange = "OutOfRange",
        Unimplemented = "Unimplemented",
        Internal = "Internal",
        Unavailable = "Unavailable",
        DataLoss = "DataLoss",
        Unauthenticated = "Unauthenticated",
    }
}

impl GrpcCode {
    pub const fn number(self) -> u16 {
        self as u16 + 1
    }

    pub fn from_number(number: u16) -> Option<Self> {
        Self::ALL.get(usize::from(number.checked_sub(1)?)).copied()
    }
}

words! {
    /// The codes of RST_STREAM and GOAWAY, in the order of their numbers.
    pub enum Http2Code {
        NoError = "NO_ERROR",
        ProtocolError = "PROTOCOL_ERROR",
        InternalError = "INTERNAL_ERROR",
        FlowControlError = "FLOW_CONTROL_ERROR",
        SettingsTimeout = "SETTINGS_TIMEOUT",
        StreamClosed = "STREAM_CLOSED",
        FrameSizeError = "FRAME_SIZE_ERROR",
        RefusedStream = "REFUSED_STREAM",
        Cancel = "CANCEL",
        CompressionError = "COMPRESSION_ERROR",
        ConnectError = "CONNECT_ERROR",
        EnhanceYourCalm = "ENHANCE_YOUR_CALM",
        InadequateSecurity = "INADEQUATE_SECURITY",
        Http11Required = "HTTP_1_1_REQUIRED",
    }
}

impl Http2Code {
    pub const fn number(self) -> u32 {
        self as u32
    }
}

/// Every method on etcd's client port, with the verbs that its calls can have.
#[rustfmt::skip]
pub const ETCD_METHODS: &[(&str, &[Verb])] = &[
    ("Range", Verb::READS), ("RangeStream", Verb::READS), ("Put", &[Verb::Update]), ("DeleteRange", &[Verb::Delete]),
    ("Txn", &[Verb::Get, Verb::List, Verb::Create, Verb::Update, Verb::Delete]), ("Watch", &[Verb::Watch]),
    ("Compact", &[]), ("LeaseGrant", &[]), ("LeaseRevoke", &[]), ("LeaseKeepAlive", &[]), ("LeaseTimeToLive", &[]),
    ("LeaseLeases", &[]), ("MemberAdd", &[]), ("MemberRemove", &[]), ("MemberUpdate", &[]), ("MemberList", &[]),
    ("MemberPromote", &[]), ("Alarm", &[]), ("Status", &[]), ("Defragment", &[]), ("Hash", &[]), ("HashKV", &[]),
    ("Snapshot", &[]), ("MoveLeader", &[]), ("Downgrade", &[]), ("AuthEnable", &[]), ("AuthDisable", &[]),
    ("AuthStatus", &[]), ("Authenticate", &[]), ("UserAdd", &[]), ("UserGet", &[]), ("UserList", &[]),
    ("UserDelete", &[]), ("UserChangePassword", &[]), ("UserGrantRole", &[]), ("UserRevokeRole", &[]),
    ("RoleAdd", &[]), ("RoleGet", &[]), ("RoleList", &[]), ("RoleDelete", &[]), ("RoleGrantPermission", &[]),
    ("RoleRevokePermission", &[]), ("Check", &[]), ("Lock", &[]), ("Unlock", &[]), ("Campaign", &[]),
    ("Proclaim", &[]), ("Leader", &[]), ("Observe", &[]), ("Resign", &[]),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_have_their_wire_numbers() {
        assert_eq!(GrpcCode::Unavailable.number(), 14);
        assert_eq!(GrpcCode::from_number(8), Some(GrpcCode::ResourceExhausted));
        assert_eq!((GrpcCode::from_number(0), GrpcCode::from_number(17)), (None, None));
        assert_eq!(h2::Reason::from(Http2Code::EnhanceYourCalm.number()), h2::Reason::ENHANCE_YOUR_CALM);
        assert_eq!(h2::Reason::from(Http2Code::Http11Required.number()), h2::Reason::HTTP_1_1_REQUIRED);
    }
}
