//! What to write in place of the PyTorch and CuPy operations that synchronize.

const CURES: [(&[&str], &str); 8] = [
    (
        &[
            "item",
            "tolist",
            "float_scalar",
            "integral_scalar",
            "index_scalar",
            "__float__",
            "__int__",
            "__format__",
        ],
        "Keep the value on the GPU, as in `total += loss.detach()`, and read it once after the loop.",
    ),
    (
        &["bool_scalar", "is_nonzero", "__bool__", "__nonzero__", "equal", "allclose"],
        "An `if` needs the value on the host. Choose on the GPU with `where`, or check only every so many steps.",
    ),
    (
        &["cpu", "numpy", "get", "asnumpy"],
        "Copy into pinned memory, with `non_blocking=True` in PyTorch or `blocking=False` in CuPy, and wait for an event before reading it.",
    ),
    (
        &["to", "cuda", "copy_", "set"],
        "Pin the host's side of the copy, as with `DataLoader(pin_memory=True)`, and pass `non_blocking=True`.",
    ),
    (
        &["tensor", "as_tensor", "new_tensor", "array", "asarray"],
        "Make the array once, outside the loop, or on the GPU with `full` or `arange`.",
    ),
    (
        &[
            "nonzero",
            "argwhere",
            "where",
            "masked_select",
            "unique",
            "bincount",
            "repeat_interleave",
        ],
        "The result's size depends on the data. Keep the shape fixed with a mask and `where(mask, a, b)`, or give the size, as `output_size=` does.",
    ),
    (
        &["getitem", "setitem", "__getitem__", "__setitem__"],
        "A boolean mask, or an index or value on the host, makes indexing wait. Use `where` or `masked_fill`, and keep indices on the GPU.",
    ),
    (
        &["empty_cache", "free_all_blocks"],
        "Leave the allocator its cache, at least within the loop.",
    ),
];

/// For the library function through which a wait came.
pub fn of(through: &str) -> Option<&'static str> {
    CURES.iter().find(|(names, _)| names.contains(&through)).map(|cure| cure.1)
}

pub const GENERAL: &str = "Keep the result on the GPU, use the library's asynchronous form, or move the call out of the loop.";
