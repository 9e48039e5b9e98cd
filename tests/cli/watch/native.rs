//! Running the scenes of the C programs that include `scene.h`.

use super::*;

pub const KILL: &str = "--hang-timeout 1 --kill-on-hang";

/// A file of `tests/programs`, compiled in a folder of its own.
pub struct Native {
    pub scratch: Scratch,
    source: String,
}

impl Native {
    pub fn new(name: &str) -> Self {
        Self::with_flags(name, "")
    }

    pub fn with_flags(name: &str, flags: &str) -> Self {
        let scratch = Scratch::new();
        scratch.compile(name, &format!("-pthread -lcuda {flags}"));
        Self { scratch, source: format!("tests/programs/{name}") }
    }

    pub fn start(&self, options: &str, scene: &str) -> Running {
        let options = format!("--simulate {options}");
        Running::start(&mut self.scratch.watch(&options, &["./program", scene]))
    }

    #[track_caller]
    pub fn run(&self, options: &str, scene: &str, status: i32) -> Value {
        self.start(options, scene).finish().expect(status);
        self.scratch.report()
    }

    /// Waits until the report that is saved during the run is like this.
    #[track_caller]
    pub fn await_report(&self, is_it: impl Fn(&Value) -> bool) {
        until("the saved report", || is_it(&self.scratch.report()).then_some(()));
    }

    #[track_caller]
    pub fn await_finding(&self, is_it: impl Fn(&Value) -> bool) {
        self.await_report(|report| list(&report["findings"]).iter().any(&is_it));
    }

    pub fn release(&self) {
        self.scratch.write("release", "");
    }

    #[track_caller]
    pub fn expect_at(&self, holder: &Value, mark: &str) {
        expect_at(holder, &self.source, mark);
    }

    #[track_caller]
    pub fn expect_exact_root(&self, finding: &Value, what: &str, mark: &str) {
        let root = &finding["root"];
        assert!(root["what"] == what && root["exact"] == true, "{root:#}");
        self.expect_at(root, mark);
    }
}
