//! A journal file that gives way to a new one at a size, so that it cannot fill the disk that etcd writes to.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, Default)]
pub struct Rotation {
    pub size: Option<u64>,
    /// How many earlier files stay, as `FILE.1` (the newest) to `FILE.N`.
    pub keep: Option<u16>,
}

impl Rotation {
    pub const MAX_KEEP: u16 = 1000;
}

struct Rotating {
    path: PathBuf,
    /// `None` after a rotation, until the new one could be made.
    file: Option<File>,
    written: u64,
    is_mid_line: bool,
    size: u64,
    keep: u16,
}

/// A new file is its owner's alone, since it names objects such as Secrets.
fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

/// Only a plain file is rotated: a pipe or a link, such as /dev/stdout, is not ours to rename.
pub fn open(path: &Path, rotation: Rotation) -> io::Result<Box<dyn Write + Send>> {
    let file = append_to(path)?;
    let found = path.symlink_metadata()?;
    if !found.is_file() {
        return Ok(Box::new(file));
    }
    let size = rotation.size.unwrap_or(100 << 20);
    let keep = rotation.keep.unwrap_or(4);
    Ok(Box::new(Rotating { path: path.into(), file: Some(file), written: found.len(), is_mid_line: false, size, keep }))
}

impl Rotating {
    fn numbered(&self, number: u16) -> PathBuf {
        if number == 0 { self.path.clone() } else { self.path.with_added_extension(number.to_string()) }
    }

    fn rotate(&mut self) -> io::Result<()> {
        let unless_absent =
            |error: io::Error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) };
        fs::remove_file(self.numbered(self.keep)).or_else(unless_absent)?;
        for number in (0..self.keep).rev() {
            fs::rename(self.numbered(number), self.numbered(number + 1)).or_else(unless_absent)?;
        }
        (self.file, self.written) = (None, 0);
        Ok(())
    }
}

impl Write for Rotating {
    /// Takes the whole lines that fit, or else one line in a file of its own.
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        let room = usize::try_from(self.size.saturating_sub(self.written)).unwrap_or(usize::MAX);
        let length = match memchr::memrchr(b'\n', &lines[..room.min(lines.len())]) {
            Some(end) => end + 1,
            None if self.written > 0 && !self.is_mid_line => return self.rotate().and_then(|()| self.write(lines)),
            None => memchr::memchr(b'\n', lines).map_or(lines.len(), |end| end + 1),
        };
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(append_to(&self.path)?),
        };
        let length = file.write(&lines[..length])?;
        self.written += length as u64;
        self.is_mid_line = lines[..length].last().is_some_and(|last| *last != b'\n');
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_end_at_whole_lines_and_only_the_newest_stay() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("j.jsonl"), "old\n").unwrap();
        let mut journal = open(&folder.path().join("j.jsonl"), Rotation { size: Some(8), keep: Some(2) }).unwrap();
        journal.write_all(b"one\ntwo\nsix\nlonger than a file\nten\n").unwrap();
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(["j.jsonl.2", "j.jsonl.1", "j.jsonl"].map(read), ["two\nsix\n", "longer than a file\n", "ten\n"]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 3);
    }
}
