//! Whose code a file is, going by where it lies.

/// A place where code is installed.
struct Rule {
    /// The names of folders or of a file, from the root if it starts with a slash. A name may end in
    /// `*`, which stands for anything, or in `#`, which stands for a version.
    pattern: &'static str,
    landmarks: &'static [&'static str],
}

const fn rule(pattern: &'static str) -> Rule {
    Rule { pattern, landmarks: &[] }
}

const RULES: &[Rule] = &[
    rule("/usr/bin"),
    rule("/usr/lib"),
    rule("/usr/lib#"),
    rule("/usr/libexec"),
    rule("/usr/include"),
    rule("/usr/local/lib"),
    rule("/usr/local/lib#"),
    rule("/usr/local/cuda"),
    rule("/usr/local/cuda-#"),
    rule("/usr/local/nvidia"),
    rule("/usr/local/src/conda"),
    rule("/lib"),
    rule("/lib#"),
    rule("/opt/nvidia"),
    rule("/rustc"),
    // The kernel's code for reading the clock, in which a thread that spins is often found.
    rule("[vdso]"),
    rule("site-packages"),
    rule("dist-packages"),
    rule(".julia/artifacts"),
    rule(".cargo"),
    rule("libcuda.so*"),
    rule("libcudart.so*"),
    rule("libcudart-*"),
    rule("libcudadebugger.so*"),
    rule("libcudacxx/include"),
    rule("libnccl.so*"),
    rule("libnccl-net*"),
    Rule { pattern: "lib/python#", landmarks: &["os.py", "os.pyc"] },
    Rule { pattern: "lib64/python#", landmarks: &["os.py", "os.pyc"] },
    Rule { pattern: "lib/julia", landmarks: &["sys.so"] },
    Rule { pattern: "share/julia", landmarks: &["base", "stdlib"] },
    Rule { pattern: "include/c++/*", landmarks: &["vector"] },
    Rule { pattern: "include/crt", landmarks: &["host_defines.h"] },
    Rule { pattern: "include/cuda_*", landmarks: &["../cuda_runtime_api.h"] },
    // Code that Python has built in, or that torch.fx and attrs generate.
    rule("<frozen *"),
    rule("<eval_with_key>*"),
    rule("<attrs generated *"),
    // Code that a compiler wrote for the program.
    rule("tmpxft_*"),
    rule(".triton"),
    Rule { pattern: "torchinductor_*", landmarks: &["triton", "fxgraph", "locks"] },
];

/// A start of a path that looks like a place where code is installed.
pub struct Installation<'a> {
    pub path: &'a str,
    /// If a project may have a folder of this name too: files of which a real installation has one.
    pub landmarks: &'static [&'static str],
}

pub fn installations(path: &str) -> impl Iterator<Item = Installation<'_>> {
    let starts = [0].into_iter().chain(path.match_indices('/').map(|(index, _)| index + 1));
    starts.flat_map(move |start| {
        let rest = &path[start..];
        let may_match =
            move |rule: &&Rule| rule.pattern.as_bytes().first() == rest.as_bytes().first();
        RULES.iter().filter(may_match).filter_map(move |rule| {
            let end = start + matched_length(rule.pattern, rest)?;
            Some(Installation { path: &path[..end], landmarks: rule.landmarks })
        })
    })
}

/// How much of the start of a path the pattern matches.
fn matched_length(pattern: &str, path: &str) -> Option<usize> {
    let (mut names, mut length) = (path.split('/'), 0);
    for wanted in pattern.split('/') {
        length += names.next().filter(|name| is_match(wanted, name))?.len() + 1;
    }
    Some(length - 1)
}

fn is_match(pattern: &str, name: &str) -> bool {
    let rest = || name.strip_prefix(&pattern[..pattern.len() - 1]);
    match pattern.as_bytes().last() {
        Some(b'*') => rest().is_some(),
        Some(b'#') => rest().is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())),
        _ => name == pattern,
    }
}

/// Whether it was installed, and not written by the program's author, going by its path alone.
pub fn is_installed(path: &str) -> bool {
    installations(path).next().is_some()
}

/// Whether an executable or library is a part of Python or Julia itself.
pub fn is_interpreter(module: &str) -> bool {
    const NAMES: [&str; 8] = [
        "python",
        "python#",
        "libpython#",
        "libffi.so*",
        "libffi-*",
        "julia",
        "libjulia.so*",
        "libjulia-*",
    ];
    let name = module.rsplit('/').next().unwrap_or(module);
    module.contains("/lib-dynload/") || NAMES.iter().any(|pattern| is_match(pattern, name))
}

/// Whether a library is Julia's Base, compiled.
pub fn is_julia_base(module: &str) -> bool {
    module.ends_with("/julia/sys.so")
}
