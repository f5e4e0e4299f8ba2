//! The little of HTTP/2's framing that is handled below h2 (RFC 9113, sections 4 and 6).

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const HEAD: usize = 9;
/// The proxy never raises SETTINGS_MAX_FRAME_SIZE.
pub const MAX_PAYLOAD_BYTES: usize = 16_384;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const CONTINUATION: u8 = 9;

pub const ACK: u8 = 0x1;
pub const END_STREAM: u8 = 0x1;
pub const END_HEADERS: u8 = 0x4;
pub const PADDED: u8 = 0x8;
pub const PRIORITY: u8 = 0x20;

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub length: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

impl Head {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let [a, b, c, kind, flags, stream @ ..] = *bytes.first_chunk::<HEAD>()?;
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        Some(Self { length, kind, flags, stream: u32::from_be_bytes(stream) & (u32::MAX >> 1) })
    }

    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

pub fn write(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    out.extend_from_slice(&(payload.len() as u32).to_be_bytes()[1..]);
    out.extend_from_slice(&[kind, flags]);
    out.extend_from_slice(&stream.to_be_bytes());
    out.extend_from_slice(payload);
}

/// The upstream's limits, which the client is given in turn.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub max_streams: Option<u32>,
    pub max_header_bytes: Option<u32>,
}

impl Settings {
    pub fn read(payload: &[u8]) -> Self {
        let mut settings = Self::default();
        for &[high, low, value @ ..] in payload.as_chunks::<6>().0 {
            match u16::from_be_bytes([high, low]) {
                0x3 => settings.max_streams = Some(u32::from_be_bytes(value)),
                0x6 => settings.max_header_bytes = Some(u32::from_be_bytes(value)),
                _ => {}
            }
        }
        settings
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GoAway {
    pub code: u32,
    /// gRPC clients act on `too_many_pings` here.
    pub debug: Vec<u8>,
}

impl GoAway {
    pub fn read(payload: &[u8]) -> Option<Self> {
        let (code, debug) = payload.get(4..)?.split_first_chunk()?;
        Some(Self { code: u32::from_be_bytes(*code), debug: debug.into() })
    }

    pub fn payload(&self, last_stream: u32) -> Vec<u8> {
        [&last_stream.to_be_bytes(), &self.code.to_be_bytes(), &self.debug[..]].concat()
    }
}
