//! Whose code a file is, going by where it lies.

const INSTALLED_UNDER: [&str; 13] = [
    "/usr/bin/",
    "/usr/lib",
    "/usr/include/",
    "/usr/local/lib",
    "/usr/local/cuda",
    "/usr/local/nvidia/",
    "/usr/local/src/conda/",
    "/lib",
    "/opt/nvidia/",
    "/rustc/",
    "<frozen ",
    // Python code that torch.fx and attrs generate.
    "<eval_with_key>",
    "<attrs generated ",
];
const INSTALLED_WITHIN: [&str; 14] = [
    "/site-packages/",
    "/dist-packages/",
    "/lib/python",
    "/lib64/python",
    "/lib/julia/",
    "/share/julia/",
    "/.julia/artifacts/",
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

/// Whether an executable or library is a part of Python or Julia itself.
pub fn is_interpreter(module: &str) -> bool {
    let name = module.rsplit('/').next().unwrap_or(module);
    module.contains("/lib-dynload/")
        || name == "julia"
        || ["python", "libpython", "libffi", "libjulia"].iter().any(|start| name.starts_with(start))
}

/// Whether a library is Julia's Base, compiled.
pub fn is_julia_base(module: &str) -> bool {
    module.ends_with("/julia/sys.so")
}
