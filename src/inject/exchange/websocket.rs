//! The frames of RFC 6455, as a server sends them.

const FINAL: u8 = 0x80;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;
const MASKED: u8 = 0x80;
/// With the status for a normal closure.
pub const CLOSE_FRAME: [u8; 4] = [FINAL | CLOSE, 2, 0x03, 0xe8];

pub enum Message<'a> {
    Text(&'a [u8]),
    Binary(&'a [u8]),
    Close,
    PingOrPong,
    /// A fragment, or a frame that is masked or compressed. The apiserver sends none.
    Other,
}

/// The lengths of a frame's header and of its payload, once these first bytes show them.
pub fn lengths(mut start: impl Iterator<Item = u8>) -> Option<(usize, usize)> {
    let second = start.nth(1)?;
    let mask = if second & MASKED == 0 { 0 } else { 4 };
    let width = match second & !MASKED {
        126 => 2,
        127 => 8,
        length => return Some((2 + mask, length.into())),
    };
    let length = (0..width).try_fold(0u64, |length, _| Some(length << 8 | u64::from(start.next()?)))?;
    Some((2 + width + mask, usize::try_from(length).unwrap_or(usize::MAX)))
}

pub fn read(frame: &[u8]) -> Message<'_> {
    let payload = lengths(frame.iter().copied()).and_then(|(header, _)| frame.get(header..));
    let Some(payload) = payload.filter(|_| frame[1] & MASKED == 0) else { return Message::Other };
    match frame[0] ^ FINAL {
        TEXT => Message::Text(payload),
        BINARY => Message::Binary(payload),
        CLOSE => Message::Close,
        PING | PONG => Message::PingOrPong,
        _ => Message::Other,
    }
}

pub fn frame(payload: &[u8], is_text: bool) -> Vec<u8> {
    let length = match u16::try_from(payload.len()) {
        Ok(short @ ..126) => vec![short as u8],
        Ok(medium) => [&[126][..], &medium.to_be_bytes()].concat(),
        Err(_) => [&[127][..], &(payload.len() as u64).to_be_bytes()].concat(),
    };
    [&[FINAL | if is_text { TEXT } else { BINARY }][..], &length, payload].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_length_is_read_back() {
        for (size, header) in [(0, 2), (125, 2), (126, 4), (65_535, 4), (65_536, 10)] {
            let framed = frame(&vec![1; size], false);
            assert_eq!(lengths(framed.iter().copied()), Some((header, size)));
            assert_eq!(lengths(framed[..header - 1].iter().copied()), None);
            assert!(matches!(read(&framed), Message::Binary(payload) if payload.len() == size));
        }
    }
}
