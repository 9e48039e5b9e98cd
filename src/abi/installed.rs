//! Whose code a file is, going by where it lies.

const INSTALLED_UNDER: [&str; 9] = [
    "/usr/lib",
    "/usr/include/",
    "/usr/local/lib",
    "/usr/local/cuda",
    "/usr/local/nvidia/",
    "/lib",
    "/opt/nvidia/",
    "/rustc/",
    "<frozen ",
];
const INSTALLED_WITHIN: [&str; 11] = [
    "/site-packages/",
    "/dist-packages/",
    "/lib/python",
    "/lib64/python",
    "/include/c++/",
    "/.cargo/",
    "/libcuda",
    "/libnccl",
    "/tmpxft_",
    // Code that a compiler wrote for the program.
    "/torchinductor_",
    "/.triton/",
];

/// Whether it was installed, and not written by the program's author.
pub fn is_installed(path: &str) -> bool {
    INSTALLED_UNDER.iter().any(|start| path.starts_with(start))
        || INSTALLED_WITHIN.iter().any(|part| path.contains(part))
}

/// Whether an executable or library is a part of Python itself.
pub fn is_interpreter(module: &str) -> bool {
    let name = module.rsplit('/').next().unwrap_or(module);
    module.contains("/lib-dynload/")
        || ["python", "libpython", "libffi"].iter().any(|start| name.starts_with(start))
}
