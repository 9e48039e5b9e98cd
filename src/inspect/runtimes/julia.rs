//! Julia. Its frames are native ones, and it describes those that it generates as it would to GDB.

use std::collections::HashMap;

use super::{Runtime, gdb_jit};
use crate::abi::installed;
use crate::evidence::{Frame, Language, Origin};
use crate::inspect::GENERATED;
use crate::inspect::files::Files;
use crate::inspect::space::Space;
use crate::inspect::symbols::{self, Place};

/// What the symbols of compiled methods start with. Their ends are numbers.
const METHOD_PREFIXES: [&str; 3] = ["julia_", "japi1_", "japi3_"];

#[derive(Default)]
pub struct Julia {
    descriptor: Option<u64>,
    index: gdb_jit::Index,
    /// Julia never frees code, so an address keeps its meaning.
    known: HashMap<u64, Vec<Frame>>,
}

impl Runtime for Julia {
    fn generated(&mut self, space: &Space, files: &mut Files, address: u64) -> Option<Vec<Frame>> {
        if let Some(frames) = self.known.get(&address) {
            return Some(frames.clone());
        }
        if self.descriptor.is_none() {
            space.file_names().any(|name| name.starts_with("libjulia")).then_some(())?;
            let has_llvm = |name: &str| name.starts_with("libLLVM") || name.starts_with("libjulia");
            self.descriptor = symbols::exported(space, files, has_llvm, gdb_jit::DESCRIPTOR);
        }
        if !self.index.has(address) {
            self.index.update(space, self.descriptor?)?;
        }
        let frame = |(function, file, line): Place| {
            let unnamed = Frame::unnamed(GENERATED.into(), address);
            as_julia(Frame { function, file, line, ..unnamed })
        };
        let mut frames: Vec<_> =
            self.index.places(space, address)?.into_iter().map(frame).collect();
        // What has no lines is a wrapper between two calling conventions.
        if frames.is_empty() {
            let unnamed = Frame::unnamed(GENERATED.into(), address);
            frames.push(Frame { origin: Origin::Interpreter, ..unnamed });
        }
        Some(self.known.entry(address).or_insert(frames).clone())
    }

    /// Base and precompiled packages are shared libraries.
    fn claim(&self, frame: &mut Frame) {
        let in_base = frame.module.as_deref().is_some_and(installed::is_julia_base);
        let function = frame.function.as_deref().unwrap_or_default();
        if frame.language != Language::Native {
        } else if frame.file.as_deref().is_some_and(|file| file.ends_with(".jl"))
            || (in_base && method_name(function).is_some())
        {
            *frame = as_julia(frame.clone());
        } else if in_base {
            frame.origin = Origin::Interpreter;
        }
    }
}

fn as_julia(frame: Frame) -> Frame {
    let function = frame.function.as_deref().map(|name| method_name(name).unwrap_or(name.into()));
    let file = frame.file.as_deref().map(|file| file.trim_start_matches("./").to_owned());
    let origin = file.as_deref().map_or(Origin::Library, origin);
    Frame { language: Language::Julia, origin, function, file, ..frame }
}

/// `wait` for `julia_wait_1234`, or for `julia_wait_1234.1`, which is a copy for another processor.
fn method_name(symbol: &str) -> Option<String> {
    let numbered = METHOD_PREFIXES.iter().find_map(|prefix| symbol.strip_prefix(prefix))?;
    let (name, number) = numbered.rsplit_once('_')?;
    // In a library, these stand for the two signs that are common in names.
    let name = name.replace("NOT.", "!").replace("YY.", "#");
    number.starts_with(|c: char| c.is_ascii_digit()).then_some(name)
}

fn origin(file: &str) -> Origin {
    // Only Base's files have no folder. Code from the REPL or from `-e` has no file.
    let is_base = !file.starts_with('/') && file.ends_with(".jl");
    // A depot can be anywhere. It keeps each version of a package under five letters and digits.
    let parts: Vec<_> = file.split('/').collect();
    let is_package = parts.windows(4).any(|parts| {
        parts[0] == "packages" && parts[2].len() == 5 && ["src", "lib", "ext"].contains(&parts[3])
    });
    if is_base || is_package { Origin::Library } else { Origin::of(file) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_authors_files_are_the_users() {
        for file in ["/home/a/run.jl", "/home/a/.julia/dev/Model/src/Model.jl", "REPL[3]"] {
            assert_eq!(origin(file), Origin::User, "{file}");
        }
        for file in [
            "strings/io.jl",
            "/depot/packages/CUDA/x8d2s/lib/cudadrv/libcuda.jl",
            "/build/usr/share/julia/stdlib/v1.12/Test/src/Test.jl",
        ] {
            assert_eq!(origin(file), Origin::Library, "{file}");
        }
    }

    #[test]
    fn a_method_is_named_as_it_was_written() {
        assert_eq!(method_name("julia_copy_toNOT._1234.1").as_deref(), Some("copy_to!"));
        assert_eq!(method_name("julia_set_up"), None);
    }
}
