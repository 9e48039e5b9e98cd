//! Source files, as they are named in any checkout.

use std::path::{Component, Path, PathBuf};

const PACKAGE_FOLDERS: [&str; 2] = ["/site-packages/", "/dist-packages/"];

/// The path from the nearest of the folders that holds the file.
pub fn within(file: &str, folders: &[&Path]) -> Option<String> {
    let mut path = PathBuf::new();
    for part in Path::new(file).components().filter(|part| *part != Component::CurDir) {
        if part != Component::ParentDir || path.ends_with("..") || !path.pop() {
            path.push(part);
        }
    }
    let rests = folders.iter().filter_map(|folder| path.strip_prefix(folder).ok());
    let rest = rests.min_by_key(|rest| rest.as_os_str().len());
    rest.or(path.is_relative().then_some(&path)).map(|rest| rest.to_string_lossy().into_owned())
}

/// The same, or else the path within an installed package, or else the file's name.
pub fn relative(file: &str, folders: &[&Path]) -> String {
    let installed = PACKAGE_FOLDERS.iter().find_map(|folder| file.rsplit_once(folder));
    installed
        .map(|(_, rest)| rest.to_owned())
        .or_else(|| within(file, folders))
        .unwrap_or_else(|| file.rsplit('/').next().unwrap_or(file).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_of_the_checkouts_place_is_left() {
        let folders = ["/a", "/a/b"].map(Path::new);
        for (file, name) in [
            ("/a/b/./tests/x.py", "tests/x.py"),
            ("/a/b/build/../src/x.cu", "src/x.cu"),
            ("/a/b/.venv/lib/python3.12/site-packages/torch/x.py", "torch/x.py"),
            ("/ab/x.py", "x.py"),
            ("./tests/x.py", "tests/x.py"),
        ] {
            assert_eq!(relative(file, &folders), name);
        }
    }
}
