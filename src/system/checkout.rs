//! The user's checkout, and the symbolic links that lead into it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};

/// A network file system may never answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// The top of the git checkout that a folder is in.
pub fn repository(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.join(".git").exists())
}

/// The same, or else the folder itself.
pub fn root_of(folder: &Path) -> PathBuf {
    repository(folder).unwrap_or(folder).into()
}

/// The real path of the checkout that this process runs in.
pub fn own_root() -> Option<PathBuf> {
    env::current_dir().ok().as_deref().map(root_of)
}

/// That path, and the one by which the shell came there, which compilers record.
pub fn own_paths() -> Vec<PathBuf> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let Some(root) = own_root() else { return Vec::new() };
    let (logical, wanted) =
        (PathBuf::from(env::var_os("PWD").unwrap_or_default()), identity(&root));
    let alias = logical.ancestors().find(|folder| wanted.is_some() && identity(folder) == wanted);
    [root].into_iter().chain(alias.map(Path::to_owned)).collect()
}

/// For the files that are in one of `roots` only by way of a symbolic link: the first folder on
/// each one's path that is really within a root, and its real path.
pub fn links(files: BTreeSet<PathBuf>, roots: Vec<PathBuf>) -> BTreeMap<PathBuf, PathBuf> {
    let is_within = move |path: &Path| roots.iter().any(|root| path.starts_with(root));
    let outside = files.iter().filter(|file| file.is_absolute() && !is_within(file));
    // A folder sorts before all that is in it.
    let paths = BTreeSet::from_iter(outside.flat_map(|file| file.ancestors()).map(Path::to_owned));
    let search = move || {
        let mut links = BTreeMap::<PathBuf, PathBuf>::new();
        for path in paths {
            if links.last_key_value().is_none_or(|(link, _)| !path.starts_with(link))
                && let Some(real) = path.canonicalize().ok().filter(|real| is_within(real))
            {
                links.insert(path, real);
            }
        }
        links
    };
    within_patience(search).unwrap_or_default()
}

/// The checkouts that these processes run in.
pub fn roots_of_processes(pids: Vec<u32>) -> Vec<PathBuf> {
    let root = |pid| Some(root_of(&fs::read_link(format!("/proc/{pid}/cwd")).ok()?));
    within_patience(move || pids.into_iter().filter_map(root).collect()).unwrap_or_default()
}

fn within_patience<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || sender.send(work())).ok()?;
    receiver.recv_timeout(PATIENCE).ok()
}
