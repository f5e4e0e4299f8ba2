//! Names from gRPC, HTTP/2 and etcd's API.

use Access::{Read, Write};

use super::{Word, words};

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

/// Whether a method can change anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Every method on etcd's client port.
#[rustfmt::skip]
pub const ETCD_METHODS: &[(&str, Access)] = &[
    ("Range", Read), ("RangeStream", Read), ("Put", Write), ("DeleteRange", Write), ("Txn", Write), ("Watch", Read),
    ("Compact", Write), ("LeaseGrant", Write), ("LeaseRevoke", Write), ("LeaseKeepAlive", Read),
    ("LeaseTimeToLive", Read), ("LeaseLeases", Read), ("MemberAdd", Write), ("MemberRemove", Write),
    ("MemberUpdate", Write), ("MemberList", Read), ("MemberPromote", Write), ("Alarm", Write), ("Status", Read),
    ("Defragment", Write), ("Hash", Read), ("HashKV", Read), ("Snapshot", Read), ("MoveLeader", Write),
    ("Downgrade", Write), ("AuthEnable", Write), ("AuthDisable", Write), ("AuthStatus", Read),
    ("Authenticate", Read), ("UserAdd", Write), ("UserGet", Read), ("UserList", Read), ("UserDelete", Write),
    ("UserChangePassword", Write), ("UserGrantRole", Write), ("UserRevokeRole", Write), ("RoleAdd", Write),
    ("RoleGet", Read), ("RoleList", Read), ("RoleDelete", Write), ("RoleGrantPermission", Write),
    ("RoleRevokePermission", Write), ("Check", Read), ("Lock", Write), ("Unlock", Write), ("Campaign", Write),
    ("Proclaim", Write), ("Leader", Read), ("Observe", Read), ("Resign", Write),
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
