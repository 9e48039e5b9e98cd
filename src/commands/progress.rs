//! The progress bar, which appears on a terminal once a run proves to be long.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const FIRST_DRAW: Duration = Duration::from_millis(500);
const REDRAW: Duration = Duration::from_millis(100);
const STEPS: u64 = 10_000;

pub struct Status {
    /// From 0 to 1.
    pub done: f64,
    pub message: String,
}

pub struct Progress {
    /// None if it is never to be drawn.
    next_draw: Option<Instant>,
    bar: Option<ProgressBar>,
    /// None once the warning has been given.
    next_look: Option<Instant>,
}

impl Progress {
    pub fn new(quiet: bool) -> Self {
        let visible = !quiet && io::stderr().is_terminal();
        Self {
            next_draw: visible.then(|| Instant::now() + FIRST_DRAW),
            bar: None,
            next_look: Some(Instant::now()),
        }
    }

    /// Logs the first warning that `notice` gives, above the bar.
    pub fn warn_once(&mut self, notice: impl FnOnce() -> Option<String>) {
        if self.next_look.is_none_or(|next| Instant::now() < next) {
            return;
        }
        self.next_look = Some(Instant::now() + FIRST_DRAW);
        if let Some(notice) = notice() {
            self.next_look = None;
            self.bar
                .clone()
                .unwrap_or_else(ProgressBar::hidden)
                .suspend(|| tracing::warn!("{notice}"));
        }
    }

    pub fn show(&mut self, status: impl FnOnce() -> Option<Status>) {
        let Some(next_draw) = self.next_draw.as_mut().filter(|next| Instant::now() >= **next)
        else {
            return;
        };
        *next_draw = Instant::now() + REDRAW;
        let Some(status) = status() else { return };
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% ETA {eta:<3} {msg}");
            let bar = ProgressBar::new(STEPS).with_style(style.expect("the template is valid"));
            bar.with_finish(ProgressFinish::AndClear)
        });
        bar.set_position((status.done.clamp(0.0, 1.0) * STEPS as f64) as u64);
        bar.set_message(status.message);
    }
}
