//! The driver's result codes.

pub type Code = u32;
pub type Result<T = ()> = std::result::Result<T, Code>;

pub const SUCCESS: Code = 0;
pub const INVALID_VALUE: Code = 1;
pub const OUT_OF_MEMORY: Code = 2;
pub const NOT_INITIALIZED: Code = 3;
pub const STUB_LIBRARY: Code = 34;
pub const DEVICE_UNAVAILABLE: Code = 46;
pub const NO_DEVICE: Code = 100;
pub const INVALID_DEVICE: Code = 101;
pub const INVALID_CONTEXT: Code = 201;
pub const INVALID_HANDLE: Code = 400;
pub const ILLEGAL_STATE: Code = 401;
pub const NOT_FOUND: Code = 500;
pub const NOT_READY: Code = 600;
pub const CONTEXT_IS_DESTROYED: Code = 709;
pub const HOST_MEMORY_NOT_REGISTERED: Code = 713;
pub const LAUNCH_FAILED: Code = 719;
pub const NOT_SUPPORTED: Code = 801;
pub const SYSTEM_DRIVER_MISMATCH: Code = 803;
pub const STREAM_CAPTURE_UNSUPPORTED: Code = 900;
pub const STREAM_CAPTURE_INVALIDATED: Code = 901;
pub const CAPTURED_EVENT: Code = 907;
/// No CUDA release defines this one.
pub const UNDEFINED: Code = 12345;

pub fn of(result: Result) -> Code {
    result.err().unwrap_or(SUCCESS)
}
