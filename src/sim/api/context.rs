//! Contexts: their life, and which one is current.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use super::{Out, device, put};
use crate::abi::Code;
use crate::abi::scenario::Scenario;
use crate::config::CONFIG;
use crate::engine::{Driver, Stalls, call, getter};
use crate::fault;
use crate::result::Result;
use crate::world::{CURRENT, Id};

/// Creating or destroying a context takes this long, for one thread at a time.
const CONTEXT_COST: Duration = Duration::from_millis(20);

/// A primary context is brought up and down by one thread at a time.
static PRIMARY_TURN: Mutex<()> = Mutex::new(());

fn pay_for_context(driver: &mut Driver) {
    static TURN: Mutex<()> = Mutex::new(());
    driver.unlocked(|| {
        let _turn = TURN.lock();
        thread::sleep(CONTEXT_COST);
    });
}

fn bring_up(driver: &mut Driver, id: Id, device: i32) -> Result {
    device::exists(device)?;
    match CONFIG.scenario_on(device) {
        Some(Scenario::ExclusiveMode | Scenario::ProhibitedMode) => {
            return Err(Code::DEVICE_UNAVAILABLE);
        }
        Some(Scenario::OutOfMemory) => return Err(Code::OUT_OF_MEMORY),
        Some(Scenario::InitHang) => driver.unlocked(fault::hang),
        _ => pay_for_context(driver),
    }
    if driver.context(id).legacy.is_none() {
        let legacy = driver.add_stream(id, true);
        let context = driver.context(id);
        context.device = device;
        context.legacy = Some(legacy);
    }
    Ok(())
}

fn bring_down(driver: &mut Driver, id: Id) -> Result {
    let ops = driver.pending_in(id);
    // A context that has failed is destroyed all the same.
    let _ = driver.wait_for(id, &ops, Stalls::Everybody);
    driver.tear_down(id);
    pay_for_context(driver);
    Ok(())
}

/// A primary context keeps its handle across resets.
fn primary(driver: &mut Driver, device: i32) -> Id {
    let fresh = driver.new_id();
    *driver.primaries.entry(device).or_insert(fresh)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(out: Out<Id>, device: i32) -> Code {
    let _turn = PRIMARY_TURN.lock();
    call(|driver| {
        let id = primary(driver, device);
        if driver.context(id).legacy.is_none() {
            bring_up(driver, id, device)?;
        }
        driver.context(id).retains += 1;
        put(out, id)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Code {
    let _turn = PRIMARY_TURN.lock();
    call(|driver| {
        let id = primary(driver, device);
        let retains = &mut driver.context(id).retains;
        *retains = retains.checked_sub(1).ok_or(Code::INVALID_CONTEXT)?;
        if *retains == 0 { bring_down(driver, id) } else { Ok(()) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxReset_v2(device: i32) -> Code {
    let _turn = PRIMARY_TURN.lock();
    call(|driver| {
        let id = primary(driver, device);
        bring_down(driver, id)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxSetFlags_v2(device: i32, _flags: u32) -> Code {
    call(|_| device::exists(device))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<u32>) -> Code {
    getter(|world| {
        let context = world.primaries.get(&device).and_then(|id| world.contexts.get(id));
        put(flags, 0)
            .and(put(active, context.is_some_and(|context| context.legacy.is_some()).into()))
    })
}

/// A context gets a new default stream whenever it is brought up, so that serves as its id.
#[unsafe(no_mangle)]
extern "C" fn cuCtxGetId(context: Id, out: Out<Id>) -> Code {
    getter(|world| {
        let context = if context == 0 {
            world.current()?
        } else {
            world.check_handle(context).map(|()| context)?
        };
        put(
            out,
            world
                .contexts
                .get(&context)
                .and_then(|context| context.legacy)
                .ok_or(Code::INVALID_CONTEXT)?,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(out: Out<Id>, _flags: u32, device: i32) -> Code {
    call(|driver| {
        let id = driver.new_id();
        bring_up(driver, id, device)?;
        CURRENT.with_borrow_mut(|stack| stack.push(id));
        put(out, id)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy_v2(id: Id) -> Code {
    call(|driver| {
        driver.check_handle(id)?;
        CURRENT.with_borrow_mut(|stack| stack.pop_if(|top| *top == id));
        bring_down(driver, id)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(id: Id) -> Code {
    getter(|world| {
        if id != 0 {
            world.check_handle(id)?;
        }
        CURRENT.with_borrow_mut(|stack| {
            stack.pop();
            stack.extend((id != 0).then_some(id));
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(out: Out<Id>) -> Code {
    call(|_| put(out, CURRENT.with_borrow(|stack| stack.last().copied().unwrap_or(0))))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(id: Id) -> Code {
    call(|driver| {
        driver.check_handle(id).and(driver.usable(id))?;
        CURRENT.with_borrow_mut(|stack| stack.push(id));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(out: Out<Id>) -> Code {
    call(|_| {
        let id = CURRENT.with_borrow_mut(|stack| stack.pop()).ok_or(Code::INVALID_CONTEXT)?;
        out.map_or(Ok(()), |out| put(Some(out), id))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Code {
    call(|driver| {
        let current = driver.current()?;
        driver.break_captures(|_, context, _| context == current)?;
        driver.wait_for_context(Stalls::Nobody)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetLimit(out: Out<usize>, _limit: u32) -> Code {
    call(|driver| driver.current().and_then(|_| put(out, 1024)))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetLimit(_limit: u32, _value: usize) -> Code {
    call(|driver| driver.wait_for_context(Stalls::Everybody))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCacheConfig(_config: u32) -> Code {
    call(|driver| driver.current().map(drop))
}

/// The resources are not read. As on the real driver, the handle is also that of its context.
#[unsafe(no_mangle)]
extern "C" fn cuGreenCtxCreate(out: Out<Id>, _resources: usize, device: i32, _flags: u32) -> Code {
    let mut primary = 0;
    match cuDevicePrimaryCtxRetain(Some(&mut primary), device) {
        Code::SUCCESS => call(|driver| {
            let id = driver.new_id();
            let legacy = Some(driver.add_stream(id, true));
            let context = driver.context(id);
            (context.device, context.legacy, context.primary) = (device, legacy, Some(primary));
            put(out, id)
        }),
        failure => failure,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxFromGreenCtx(out: Out<Id>, green: Id) -> Code {
    getter(|world| world.check_handle(green).and_then(|()| put(out, green)))
}

#[unsafe(no_mangle)]
extern "C" fn cuGreenCtxStreamCreate(out: Out<Id>, green: Id, _flags: u32, _priority: i32) -> Code {
    call(|driver| {
        driver.check_handle(green).and_then(|()| put(out, driver.add_stream(green, false)))
    })
}

/// Its work goes on.
#[unsafe(no_mangle)]
extern "C" fn cuGreenCtxDestroy(green: Id) -> Code {
    let mut device = 0;
    let code = call(|driver| {
        driver.check_handle(green)?;
        let own = driver.streams.values_mut().filter(|stream| stream.context == green);
        own.for_each(|stream| stream.destroyed = true);
        let context = driver.context(green);
        (device, context.legacy) = (context.device, None);
        Ok(())
    });
    if code == Code::SUCCESS { cuDevicePrimaryCtxRelease_v2(device) } else { code }
}
