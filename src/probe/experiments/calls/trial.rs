//! One prepared call: what to do inside the window, and what to undo after it.

use crate::abi::Code;
use crate::cuda::{self, Context};
use crate::probe::experiments::hold::{Timing, Window};
use crate::probe::worker::protocol::Failure;

type Action<T = ()> = Box<dyn FnOnce() -> cuda::Result<T>>;

#[derive(Default)]
pub struct Trial {
    lead_in: Option<Action>,
    /// The call itself, which returns its own undoing.
    call: Option<Action<Action>>,
    undo: Option<Action>,
    unsupported: bool,
}

impl Trial {
    pub fn of(call: impl FnOnce() -> cuda::Result + 'static) -> Result<Self, Failure> {
        Self::with_undo(call, Ok)
    }

    pub fn with_undo<T: 'static>(
        call: impl FnOnce() -> cuda::Result<T> + 'static,
        undo: impl FnOnce(T) -> cuda::Result + 'static,
    ) -> Result<Self, Failure> {
        let call = || call().map(|made| Box::new(|| undo(made)) as Action);
        Ok(Self { call: Some(Box::new(call)), ..Self::default() })
    }

    /// Adds a step that must happen inside the window, but is not the call being measured.
    pub fn after(self, lead_in: impl FnOnce() -> cuda::Result + 'static) -> Self {
        Self { lead_in: Some(Box::new(lead_in)), ..self }
    }

    pub(super) fn or_unsupported(prepared: Result<Self, Failure>) -> Result<Self, Failure> {
        match prepared {
            Err(Failure::Driver(error)) if is_missing(error) => {
                Ok(Self { unsupported: true, ..Self::default() })
            }
            other => other,
        }
    }

    pub fn is_unsupported(&self) -> bool {
        self.unsupported
    }

    /// Makes the call, unless it is unsupported or the latch has let go already.
    pub fn make(&mut self, window: &Window) -> cuda::Result<Option<Timing>> {
        if let Some(lead_in) = self.lead_in.take() {
            window.time(lead_in).0?;
        }
        let Some(call) = self.call.take_if(|_| window.is_held()) else { return Ok(None) };
        let (result, timing) = window.time(call);
        self.note(result)?;
        Ok(Some(timing).filter(|_| !self.unsupported))
    }

    fn note(&mut self, result: cuda::Result<Action>) -> cuda::Result {
        match result {
            Ok(undo) => self.undo = Some(undo),
            Err(error) if is_missing(error) => self.unsupported = true,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Runs after the window. A call that was not made is made now, since it may be a free.
    pub fn clean_up(mut self) -> cuda::Result {
        if let Some(call) = self.call.take() {
            self.note(call())?;
        }
        Context::synchronize()?;
        self.undo.map_or(Ok(()), |undo| undo())
    }
}

fn is_missing(error: cuda::Error) -> bool {
    matches!(error.code, Code::NOT_SUPPORTED | Code::UNSUPPORTED_LIMIT)
}
