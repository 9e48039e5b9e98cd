//! The environment variables that change what the probes see.

use std::collections::BTreeMap;

use crate::report::model::{Cause, Finding, Kind};

pub type Environment = BTreeMap<String, String>;

pub const LAUNCH_BLOCKING: &str = "CUDA_LAUNCH_BLOCKING";
pub const MAX_CONNECTIONS: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
pub const MODULE_LOADING: &str = "CUDA_MODULE_LOADING";
pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

const DEFAULT_CONNECTIONS: usize = 8;

/// The variables that change stream behaviour: name, default, and the effect of another value.
const BEHAVIOUR: &[(&str, &str, &str)] = &[
    (LAUNCH_BLOCKING, "0", "Every launch waits for its kernel."),
    (MAX_CONNECTIONS, "8", "It sets how many streams can make progress independently."),
    (
        "CUDA_DEVICE_MAX_COPY_CONNECTIONS",
        "8",
        "It sets how many copies can be queued independently.",
    ),
    (
        MODULE_LOADING,
        "LAZY",
        "It decides whether a load or a first launch waits for running kernels.",
    ),
    (
        "CUDA_SCALE_LAUNCH_QUEUES",
        "1x",
        "It sets how many launches a stream takes before one blocks.",
    ),
    ("CUDA_INJECTION64_PATH", "", "A tool is injected into the driver, and may serialize kernels."),
    ("CUDA_MPS_PIPE_DIRECTORY", "", "Work may pass through an MPS server."),
];

/// The variables that only need naming.
const OTHERS: &[&str] =
    &[VISIBLE_DEVICES, "CUDA_DEVICE_ORDER", "CUDA_CACHE_DISABLE", "CUDA_DISABLE_PTX_JIT"];

/// Every variable that a report names.
pub fn variables() -> impl Iterator<Item = &'static str> {
    BEHAVIOUR.iter().map(|variable| variable.0).chain(OTHERS.iter().copied())
}

pub fn findings(environment: &Environment) -> impl Iterator<Item = Finding> {
    BEHAVIOUR.iter().filter_map(|&(name, default, effect)| {
        let value =
            environment.get(name).filter(|v| !v.is_empty() && !v.eq_ignore_ascii_case(default))?;
        let finding =
            Finding::warning(Kind::Environment, format!("{name}={value} is set")).detail(effect);
        Some(
            finding
                .remedy("Unset it to see the driver's default behaviour.")
                .evidence("variable", name),
        )
    })
}

/// The changes to an environment that restore the driver's defaults. Injected tools and MPS stay,
/// since the GPU may not be reachable without them.
pub fn defaults() -> BTreeMap<String, Option<String>> {
    let tunable = BEHAVIOUR.iter().filter(|(_, default, _)| !default.is_empty());
    // Drivers before CUDA 12.2 load eagerly unless they are told otherwise.
    tunable
        .map(|&(name, default, _)| (name.into(), (name == MODULE_LOADING).then(|| default.into())))
        .collect()
}

pub fn launches_block(environment: &Environment) -> bool {
    environment.get(LAUNCH_BLOCKING).is_some_and(|value| !matches!(value.trim(), "" | "0"))
}

/// How many kernels, each on its own stream, can be relied on to run at once.
pub fn overlap(environment: &Environment) -> usize {
    let connections = environment.get(MAX_CONNECTIONS).and_then(|value| value.trim().parse().ok());
    if launches_block(environment) {
        1
    } else {
        connections.unwrap_or(DEFAULT_CONNECTIONS).clamp(1, DEFAULT_CONNECTIONS)
    }
}

/// For a latch that cannot be held, since its launch waits for it.
pub fn launch_blocking_finding() -> Finding {
    Finding::setup(
        Cause::LaunchBlocking,
        format!("{LAUNCH_BLOCKING} makes the launch of the latch block"),
    )
    .call("cuLaunchKernel")
    .detail(
        "The launch returned only once the latch let go, so no call could be made while it held.",
    )
    .detail("That is the environment's doing, and no fault of the GPU.")
    .remedy(format!("Unset {LAUNCH_BLOCKING}."))
}
