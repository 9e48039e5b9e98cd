//! What can be learnt about a driver without calling it.

use std::fs;
use std::path::Path;

use crate::report::model::Driver;

impl Driver {
    /// The driver whose library is this file.
    pub fn at(library: &Path) -> Self {
        let file_name = library.file_name().unwrap_or_default().to_string_lossy();
        let module_version = fs::read_to_string("/sys/module/nvidia/version").ok();
        Self {
            library: library.display().to_string(),
            version: file_name.strip_prefix("libcuda.so.").filter(|v| v.len() > 3).map(Into::into),
            kernel_module_version: module_version.map(|version| version.trim().to_owned()),
            cuda_version: None,
        }
    }
}
