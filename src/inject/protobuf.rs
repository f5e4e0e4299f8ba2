//! Walks and edits protobuf messages field by field, so that fields which we do not know survive.

use prost::encoding::{decode_varint, encode_varint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub number: u64,
    /// 0 unless it is a varint.
    pub integer: i64,
    /// Empty unless it is length-delimited.
    pub bytes: &'a [u8],
    /// The whole field as it was written.
    pub raw: &'a [u8],
}

/// The fields of a message. Nothing follows an error.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<Field<'_>, Malformed>> {
    std::iter::from_fn(move || {
        let field = (!message.is_empty()).then(|| first_field(message))?;
        message = field.map_or(&[], |field| &message[field.raw.len()..]);
        Some(field)
    })
}

fn first_field(message: &[u8]) -> Result<Field<'_>, Malformed> {
    let mut rest = message;
    let mut varint = || decode_varint(&mut rest).map_err(|_| Malformed);
    let key = varint()?;
    let (integer, length) = match key & 7 {
        0 => (varint()? as i64, 0),
        1 => (0, 8),
        2 => (0, usize::try_from(varint()?).map_err(|_| Malformed)?),
        5 => (0, 4),
        _ => return Err(Malformed),
    };
    let (content, after) = rest.split_at_checked(length).ok_or(Malformed)?;
    let bytes = if key & 7 == 2 { content } else { &[] };
    Ok(Field { number: key >> 3, integer, bytes, raw: &message[..message.len() - after.len()] })
}

/// The first field at this path of nested messages. It reads no further, so a message's first bytes will do.
pub fn find<'a>(message: &'a [u8], path: &[u64]) -> Option<Field<'a>> {
    let (number, deeper) = path.split_first()?;
    let field = fields(message).map_while(Result::ok).find(|field| field.number == *number)?;
    if deeper.is_empty() { Some(field) } else { find(field.bytes, deeper) }
}

/// As much of a nested message as is there, for a message that may be cut short.
pub fn start_of(message: &[u8], number: u64) -> Option<&[u8]> {
    let mut rest = message;
    for field in fields(message).map_while(Result::ok) {
        if field.number == number {
            return Some(field.bytes);
        }
        rest = &rest[field.raw.len()..];
    }
    (decode_varint(&mut rest).ok()? == number << 3 | 2 && decode_varint(&mut rest).is_ok()).then_some(rest)
}

pub fn put_integer(out: &mut Vec<u8>, number: u64, value: i64) {
    encode_varint(number << 3, out);
    encode_varint(value as u64, out);
}

pub fn put_bytes(out: &mut Vec<u8>, number: u64, value: &[u8]) {
    encode_varint(number << 3 | 2, out);
    encode_varint(value.len() as u64, out);
    out.extend_from_slice(value);
}

pub fn without(message: &[u8], number: u64) -> Result<Vec<u8>, Malformed> {
    let mut out = Vec::with_capacity(message.len());
    for field in fields(message) {
        let field = field?;
        out.extend_from_slice(if field.number == number { &[] } else { field.raw });
    }
    Ok(out)
}

/// Rewrites every nested message at this path. The empty path is the message itself.
pub fn edit(
    message: &[u8],
    path: &[u64],
    change: &mut impl FnMut(&[u8]) -> Result<Vec<u8>, Malformed>,
) -> Result<Vec<u8>, Malformed> {
    let Some((number, deeper)) = path.split_first() else { return change(message) };
    let mut out = Vec::with_capacity(message.len());
    for field in fields(message) {
        match field? {
            field if field.number == *number => put_bytes(&mut out, *number, &edit(field.bytes, deeper, change)?),
            field => out.extend_from_slice(field.raw),
        }
    }
    Ok(out)
}

/// Sets a varint field, in the place where an encoder would have put it.
pub fn with_integer(message: &[u8], number: u64, value: i64) -> Result<Vec<u8>, Malformed> {
    let mut out = without(message, number)?;
    let before = fields(&out).map_while(Result::ok).take_while(|field| field.number < number);
    let after = out.split_off(before.map(|field| field.raw.len()).sum());
    put_integer(&mut out, number, value);
    out.extend(after);
    Ok(out)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_edit_keeps_unknown_fields_of_every_wire_type() {
        let unknown = [&[0xf9, 0x07][..], &[1; 8], &[0xfd, 0x07], &[2; 4], &[0xfa, 0x07, 1, 9]].concat();
        let message =
            |revision| [&[0x0a, unknown.len() as u8 + 4, 0x08, 1, 0x18, revision][..], &unknown, &unknown].concat();
        assert_eq!(edit(&message(5), &[1], &mut |header| with_integer(header, 3, 7)), Ok(message(7)));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_bytes_are_walked_whole_or_refused(message in proptest::collection::vec(0..40u8, 0..12)) {
            if let Ok(all) = fields(&message).collect::<Result<Vec<_>, _>>() {
                prop_assert_eq!(all.iter().flat_map(|field| field.raw).copied().collect::<Vec<_>>(), &message[..]);
                prop_assert_eq!(find(&with_integer(&message, 3, -1).unwrap(), &[3]).map(|field| field.integer), Some(-1));
            } else {
                prop_assert_eq!(with_integer(&message, 3, 1), Err(Malformed));
            }
        }
    }
}
