//! The function, file and line at an address, and whose code that is.

use std::collections::HashMap;
use std::path::Path;

use addr2line::Loader;
use object::{Object, ObjectSymbol, SymbolKind};

use super::unwind::{self, Address, FileId};
use crate::launch::libraries::SHIM_NAME;
use crate::report::model::{Frame, Language, Origin};

const MOST_FILES: usize = 256;

/// Code under these was installed, and not written by the program's author.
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
const INSTALLED_WITHIN: [&str; 8] = [
    "/site-packages/",
    "/dist-packages/",
    "/lib/python",
    "/lib64/python",
    "/include/c++/",
    "/.cargo/",
    "/libcuda",
    "/tmpxft_",
];
/// The CUDA runtime is often linked into the program itself.
const RUNTIME_PREFIXES: [&str; 4] = ["cuda", "__cuda", "libcudart", "__device_stub"];

#[derive(Default)]
pub struct Symbols(HashMap<FileId, Table>);

#[derive(Default)]
struct Table {
    bytes: Option<memmap2::Mmap>,
    /// Each function's start, size and index, and whether the index is among the dynamic symbols.
    functions: Vec<(u64, u64, object::SymbolIndex, bool)>,
    lines: Option<Loader>,
}

impl Table {
    fn open(path: &Path) -> Option<Self> {
        let bytes = unwind::map(path)?;
        let elf = object::File::parse(&*bytes).ok()?;
        let all = elf
            .symbols()
            .map(|symbol| (symbol, false))
            .chain(elf.dynamic_symbols().map(|symbol| (symbol, true)));
        let functions =
            all.filter(|(symbol, _)| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
        let mut functions: Vec<_> = functions
            .map(|(symbol, dynamic)| (symbol.address(), symbol.size(), symbol.index(), dynamic))
            .collect();
        functions.sort_unstable_by_key(|function| function.0);
        // The interpreter's lines are never shown, and there are a great many.
        let wants_lines = elf.has_debug_symbols() && !is_interpreter(&path.to_string_lossy());
        let lines = wants_lines.then(|| Loader::new(path).ok()).flatten();
        Some(Self { bytes: Some(bytes), functions, lines })
    }

    /// The nearest symbol is the wrong one in a stripped library, so the address must lie within it.
    fn function_at(&self, address: u64) -> Option<String> {
        use object::ObjectSymbolTable;
        let below = self.functions.partition_point(|function| function.0 <= address);
        let &(_, _, index, dynamic) =
            self.functions[..below].last().filter(|it| address - it.0 < it.1)?;
        let elf = object::File::parse(&**self.bytes.as_ref()?).ok()?;
        let table = if dynamic { elf.dynamic_symbol_table() } else { elf.symbol_table() }?;
        let name = table.symbol_by_index(index).ok()?.name().ok()?;
        Some(addr2line::demangle_auto(name.into(), None).into_owned())
    }
}

impl Symbols {
    /// The frames at an address, innermost first: several where functions were inlined.
    pub fn frames(&mut self, Address { file, address }: &Address) -> Vec<Frame> {
        let module = file.0.to_string_lossy().into_owned();
        if module.ends_with(SHIM_NAME) {
            return Vec::new();
        }
        if self.0.len() > MOST_FILES {
            self.0.clear();
        }
        let table =
            self.0.entry(file.clone()).or_insert_with(|| Table::open(&file.0).unwrap_or_default());
        let frame = |function: Option<String>, file: Option<&str>, line| Frame {
            language: Language::Native,
            origin: native_origin(&module, function.as_deref(), file),
            function,
            file: file.map(Into::into),
            line,
            module: Some(module.clone()),
            address: Some(*address),
        };
        let mut frames = Vec::new();
        if let Some(mut inlined) =
            table.lines.as_ref().and_then(|lines| lines.find_frames(*address).ok())
        {
            while let Ok(Some(found)) = inlined.next() {
                let function = found.function.as_ref().and_then(|name| name.demangle().ok());
                let function = function.map(Into::into).or_else(|| table.function_at(*address));
                let (file, line) = found.location.map(|at| (at.file, at.line)).unwrap_or_default();
                frames.push(frame(function, file, line));
            }
        }
        if frames.is_empty() {
            frames.push(frame(table.function_at(*address), None, None));
        }
        frames
    }
}

pub fn origin(path: &str) -> Origin {
    let is_installed = INSTALLED_UNDER.iter().any(|start| path.starts_with(start))
        || INSTALLED_WITHIN.iter().any(|part| path.contains(part));
    if is_installed { Origin::Library } else { Origin::User }
}

fn is_interpreter(module: &str) -> bool {
    let name = module.rsplit('/').next().unwrap_or(module);
    module.contains("/lib-dynload/")
        || ["python", "libpython", "libffi"].iter().any(|start| name.starts_with(start))
}

fn native_origin(module: &str, function: Option<&str>, file: Option<&str>) -> Origin {
    if is_interpreter(module) {
        return Origin::Interpreter;
    }
    let is_runtime = match (file, function) {
        (Some(file), _) => origin(file) == Origin::Library || file.contains("/include/cuda_"),
        (None, Some(function)) => {
            function == "_start" || RUNTIME_PREFIXES.iter().any(|start| function.starts_with(start))
        }
        (None, None) => true,
    };
    if is_runtime { Origin::Library } else { origin(module) }
}
