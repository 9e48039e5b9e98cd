// The kernels of gpu-streamdiag. Each runs as one thread and ends by itself.
//
// They talk to the host through mapped pinned memory, whose layout
// src/cuda/kernels.rs and src/sim/kernel.rs mirror. After an edit, run
// scripts/generate to rebuild streamdiag.ptx.

typedef unsigned long long u64;

// Nanoseconds on the device's clock, which does not follow the SM's frequency.
static __device__ __forceinline__ u64 device_now() {
    u64 ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

// Tickets only grow, so a cell serves many launches without being reset.
struct LatchCell {
    u64 release;  // host: latches with a ticket up to this one may end
    u64 padding[15];
    u64 started;  // device: the ticket of the last latch that started
    u64 ended;    // device: 2 * ticket, plus 1 if that latch expired
};

// Holds its stream until the host releases it, or timeout_ns has passed.
extern "C" __global__ void latch(volatile LatchCell* cell, u64 ticket, u64 timeout_ns) {
    const u64 began = device_now();
    cell->started = ticket;
    __threadfence_system();

    u64 expired = 0;
    while (cell->release < ticket) {
        if (device_now() - began >= timeout_ns) {
            expired = 1;
            break;
        }
    }
    cell->ended = 2 * ticket + expired;
    __threadfence_system();
}

struct StampCell {
    u64 began_ns;
    u64 ended_ns;
    u64 ticket;
};

// Runs for work_ns, then stores when it ran and its ticket.
extern "C" __global__ void stamp(StampCell* cell, u64 ticket, u64 work_ns) {
    const u64 began = device_now();
    u64 now = began;
    while (now - began < work_ns) {
        now = device_now();
    }
    asm volatile("st.volatile.v2.u64 [%0], {%1, %2};" ::"l"(cell), "l"(began), "l"(now) : "memory");
    *(volatile u64*)&cell->ticket = ticket;
}

// Raises a device error, which ends the context's life.
extern "C" __global__ void fault() {
    __trap();
}
