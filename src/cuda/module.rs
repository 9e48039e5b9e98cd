//! Modules, libraries and launches. All of them hold the project's own kernels.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{CUfunction, CUlibrary, CUmodule};

use super::api::{self, fetch};
use super::{Result, Stream};

/// The kernels of `kernels/streamdiag.cu`.
pub const PTX: &str = include_str!("../../kernels/streamdiag.ptx");

#[derive(Clone, Copy, Debug)]
pub struct Module(CUmodule);

/// Code that the driver may load into a context only when it is first launched.
#[derive(Clone, Copy, Debug)]
pub struct Library(CUlibrary);

#[derive(Clone, Copy, Debug)]
pub struct Function(CUfunction);

// SAFETY: a handle is only a name, and the driver is thread-safe.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Module {
    pub fn embedded() -> Result<Self> {
        let image = CString::new(PTX).expect("PTX is text");
        // SAFETY: the image is a C string.
        fetch(|module| unsafe { api::cuModuleLoadData(module, image.as_ptr().cast()) }).map(Self)
    }

    /// `path` names a copy of [`PTX`].
    pub fn from_file(path: &CStr) -> Result<Self> {
        // SAFETY: the path is a C string.
        fetch(|module| unsafe { api::cuModuleLoad(module, path.as_ptr()) }).map(Self)
    }

    pub fn unload(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuModuleUnload(self.0) }
    }

    pub fn function(self, name: &CStr) -> Result<Function> {
        // SAFETY: the name is a C string.
        fetch(|function| unsafe { api::cuModuleGetFunction(function, self.0, name.as_ptr()) })
            .map(Function)
    }
}

impl Library {
    /// `path` names a copy of [`PTX`].
    pub fn from_file(path: &CStr) -> Result<Self> {
        // SAFETY: the path is a C string, and both lists of options are empty.
        fetch(|library| unsafe {
            api::cuLibraryLoadFromFile(
                library,
                path.as_ptr(),
                null_mut(),
                null_mut(),
                0,
                null_mut(),
                null_mut(),
                0,
            )
        })
        .map(Self)
    }

    pub fn function(self, name: &CStr) -> Result<Function> {
        // SAFETY: the name is a C string.
        let kernel =
            fetch(|kernel| unsafe { api::cuLibraryGetKernel(kernel, self.0, name.as_ptr()) })?;
        // `cuLaunchKernel` takes a library's kernel in place of a function.
        Ok(Function(kernel.cast()))
    }
}

impl Function {
    /// Launches one thread. No kernel of ours takes more than three 64-bit arguments.
    #[inline]
    pub(super) fn launch(self, stream: Stream, mut arguments: [u64; 3]) -> Result {
        let mut pointers =
            arguments.each_mut().map(|argument| (&raw mut *argument).cast::<c_void>());
        // SAFETY: the pointers are to live arguments, which the driver copies before it returns.
        unsafe {
            api::cuLaunchKernel(
                self.0,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                stream.0,
                pointers.as_mut_ptr(),
                null_mut(),
            )
        }
    }
}
