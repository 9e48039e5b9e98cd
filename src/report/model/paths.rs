//! Source files, as they are named in any checkout.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const PACKAGE_FOLDERS: [&str; 2] = ["/site-packages/", "/dist-packages/"];

/// Where the source files of a run are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Checkout {
    /// The real paths of its top. The hosts of a job may each have their own.
    pub roots: BTreeSet<String>,
    /// Paths that lead into it through a symbolic link, each with its real path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<String, String>,
}

impl Checkout {
    pub fn at<P: AsRef<Path>>(roots: impl IntoIterator<Item = P>) -> Self {
        let roots = roots.into_iter().map(|root| root.as_ref().to_string_lossy().into_owned());
        Self { roots: roots.collect(), links: BTreeMap::new() }
    }

    pub fn is_unknown(&self) -> bool {
        self.roots.is_empty()
    }

    pub fn add(&mut self, other: Self) {
        self.roots.extend(other.roots);
        self.links.extend(other.links);
    }

    /// A file's path with the known links followed, and without `.` and `..`.
    fn real_path(&self, file: &str) -> PathBuf {
        let file = Path::new(file);
        let follow = |(link, real)| Some(Path::new(real).join(file.strip_prefix(link).ok()?));
        let followed = self.links.iter().find_map(follow);
        let parts = followed.as_deref().unwrap_or(file).components();
        let mut path = PathBuf::new();
        for part in parts.filter(|part| *part != Component::CurDir) {
            if part != Component::ParentDir || path.ends_with("..") || !path.pop() {
                path.push(part);
            }
        }
        path
    }

    pub fn contains(&self, file: &str) -> bool {
        let path = self.real_path(file);
        self.roots.iter().any(|root| path.starts_with(root))
    }

    /// The path from the nearest of the roots that holds the file.
    pub fn within(&self, file: &str) -> Option<String> {
        let path = self.real_path(file);
        let rests = self.roots.iter().filter_map(|root| path.strip_prefix(root).ok());
        let rest = rests.min_by_key(|rest| rest.as_os_str().len());
        rest.or(path.is_relative().then_some(&path)).map(|rest| rest.to_string_lossy().into_owned())
    }

    /// The same, or else the path within an installed package, or else the file's name.
    pub fn relative(&self, file: &str) -> String {
        let installed = PACKAGE_FOLDERS.iter().find_map(|folder| file.rsplit_once(folder));
        installed
            .map(|(_, rest)| rest.to_owned())
            .or_else(|| self.within(file))
            .unwrap_or_else(|| file.rsplit('/').next().unwrap_or(file).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_of_the_checkouts_place_is_left() {
        let mut checkout = Checkout::at(["/a", "/a/b"]);
        checkout.links.insert("/home/link".into(), "/a/b/src".into());
        for (file, name) in [
            ("/a/b/./tests/x.py", "tests/x.py"),
            ("/a/b/build/../src/x.cu", "src/x.cu"),
            ("/a/b/.venv/lib/python3.12/site-packages/torch/x.py", "torch/x.py"),
            ("/home/link/gpu/x.cu", "src/gpu/x.cu"),
            ("/ab/x.py", "x.py"),
            ("./tests/x.py", "tests/x.py"),
        ] {
            assert_eq!(checkout.relative(file), name);
        }
    }
}
