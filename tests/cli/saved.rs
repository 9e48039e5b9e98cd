//! The saved reports that later releases must open, and scratch copies of them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Outcome, Running, tool};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

pub fn fixtures() -> Vec<PathBuf> {
    let paths = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|end| end == "json")).collect()
}

/// It is not held to today's schema, which may ask for fields that were added later.
pub fn load(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn fixture(name: &str) -> Value {
    load(&Path::new(FOLDER).join(format!("{name}.json")))
}

/// A copy with one value replaced.
#[track_caller]
pub fn with(report: &Value, pointer: &str, value: impl Into<Value>) -> Value {
    let mut report = report.clone();
    *report.pointer_mut(pointer).expect(pointer) = value.into();
    report
}

/// A folder to run the binary in.
pub struct Scratch(pub TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn save(&self, name: &str, report: &Value) -> &Self {
        self.write(name, format!("{report:#}\n"))
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        Running::start(tool(arguments).current_dir(&self.0)).finish()
    }
}
