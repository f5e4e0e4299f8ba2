//! Shows a program the machine's files read-only, with its volumes among them.
//!
//! A mount needs its folder to exist, and a user may not make one in `/etc` or `/var/run`. So each folder on the way
//! there is replaced by one in memory, which has all of the original's entries mounted in it.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{chroot, symlink};
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind_recursive, mount_change};

use super::Mount;
use crate::lab::namespaces::make_read_only;

const KERNEL_FOLDERS: [&str; 2] = ["/dev", "/proc"];

/// Makes `root` the process's root. It has to be in a mount namespace of its own.
pub fn enter(root: &Path, mounts: &[Mount]) -> io::Result<()> {
    let working_folder = std::env::current_dir()?;
    let mut mounts: Vec<Mount> = mounts
        .iter()
        .map(|mount| Mount { target: without_links(&mount.target), source: mount.source.clone() })
        .collect();
    // One volume can lie inside another.
    mounts.sort_by(|one, other| one.target.cmp(&other.target));
    let needs_folder = |mount: &&Mount| mount.source.is_none() || !mount.target.exists();
    let writable: Vec<&Path> = mounts.iter().filter(needs_folder).map(|mount| &*mount.target).collect();
    mount(c"tmpfs", root, c"tmpfs", MountFlags::NOSUID, c"mode=755,size=1g")?;
    // It lies in one of the folders that are mounted in it.
    mount_change(root, MountPropagationFlags::UNBINDABLE)?;
    mirror(Path::new("/"), root, &writable)?;
    for Mount { target, source } in &mounts {
        let place = root.join(target.strip_prefix("/").unwrap_or(target));
        let mounted = source.as_ref().map_or_else(|| fs::create_dir_all(&place), |source| bind(source, &place));
        mounted.map_err(|error| io::Error::other(format!("{}: {error}", target.display())))?;
    }
    chroot(root)?;
    std::env::set_current_dir(working_folder)
}

/// As far as the path exists. `/var/run` is often a link.
fn without_links(path: &Path) -> PathBuf {
    let resolved = |start: &Path| {
        Some(start.canonicalize().ok()?.components().chain(path.strip_prefix(start).ok()?.components()).collect())
    };
    path.ancestors().find_map(resolved).unwrap_or_else(|| path.into())
}

fn mirror(original: &Path, copy: &Path, writable: &[&Path]) -> io::Result<()> {
    // What the user cannot list stays hidden.
    for entry in fs::read_dir(original).into_iter().flatten().flatten() {
        let (path, place) = (entry.path(), copy.join(entry.file_name()));
        if let Ok(destination) = fs::read_link(&path) {
            symlink(destination, place)?;
        } else if path.is_dir() && writable.iter().any(|wanted| wanted.starts_with(&path)) {
            fs::create_dir(&place)?;
            mirror(&path, &place, writable)?;
        } else if let Err(error) = share(&path, &place)
            && path.exists()
        {
            return Err(error);
        }
    }
    Ok(())
}

/// What a program clears away in its container must not be lost on the machine.
fn share(original: &Path, place: &Path) -> io::Result<()> {
    bind(original, place)?;
    if !KERNEL_FOLDERS.iter().any(|folder| original.starts_with(folder)) {
        make_read_only(&CString::new(place.as_os_str().as_encoded_bytes())?)?;
    }
    Ok(())
}

fn bind(source: &Path, place: &Path) -> io::Result<()> {
    if source.metadata()?.is_dir() {
        fs::create_dir_all(place)?;
    } else if !place.exists() {
        place.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create(place)?;
    }
    Ok(mount_bind_recursive(source, place)?)
}
