// Kernel launches: one block at a time, one fiber for each of its threads.
// A thread runs until it waits for its warp or its block, and may hand in a number there. Threads that have
// returned take no part in a barrier, as on a GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>

#include "fibers.h"

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {

constexpr unsigned WARP_SIZE = 32, MOST_THREADS = 1024;
constexpr std::size_t MOST_SHARED_BYTES = 99 * 1024; // for one block on an RTX 30 or 40

enum class State { Ready, AtWarpBarrier, AtBlockBarrier, Returned };

struct Thread {
    dim3 index;
    State state;
    double handed_in; // holds a float or a 32-bit integer exactly
};

// What the warp handed in at its last barrier. A warp runs on before any other, so one of these is enough.
struct WarpExchange {
    uint32_t present; // a bit for each lane
    double values[WARP_SIZE];
    uint32_t reduced_lanes; // the first lane of a group reduces, and the others reuse `reduced`
    double reduced;
};

inline Fiber fibers[MOST_THREADS];
inline Thread threads[MOST_THREADS];
inline unsigned block_size, running;
inline std::function<void()> kernel_call;
inline WarpExchange warp;
inline double sum_before[MOST_THREADS + 1]; // [t]: what the threads below t handed in at the block's barrier
alignas(16) inline char shared_memory[MOST_SHARED_BYTES];

inline void wait(State barrier, double value = 0) {
    threads[running].state = barrier;
    threads[running].handed_in = value;
    fibers[running].suspend();
}

// Waits for the block, and adds up the values of its first `count` threads.
inline double block_sum(double value, unsigned count) {
    wait(State::AtBlockBarrier, value);
    return sum_before[count];
}

inline bool release_warp(unsigned first, unsigned end) {
    warp.present = warp.reduced_lanes = 0;
    for (unsigned t = first; t < end; t++) {
        if (threads[t].state != State::AtWarpBarrier) continue;
        threads[t].state = State::Ready;
        warp.values[t - first] = threads[t].handed_in;
        warp.present |= 1u << (t - first);
    }
    return warp.present != 0;
}

inline bool release_block() {
    bool released = false;
    for (unsigned t = 0; t < block_size; t++) {
        const bool waiting = threads[t].state == State::AtBlockBarrier;
        sum_before[t + 1] = sum_before[t] + (waiting ? threads[t].handed_in : 0);
        if (waiting) threads[t].state = State::Ready;
        released |= waiting;
    }
    return released;
}

// Until each of its threads has returned or waits for the block.
inline void run_warp(unsigned first, unsigned end) {
    do {
        for (running = first; running < end; running++) {
            if (threads[running].state != State::Ready) continue;
            threadIdx = threads[running].index;
            fibers[running].resume();
        }
    } while (release_warp(first, end));
}

inline void run_thread() {
    kernel_call();
    wait(State::Returned);
}

inline void run_block(std::size_t shared_bytes) {
    std::memset(shared_memory, 0xff, shared_bytes); // NaN, so that reading before writing shows
    for (unsigned t = 0; t < block_size; t++) {
        threads[t].state = State::Ready;
        fibers[t].restart(run_thread);
    }
    do {
        for (unsigned first = 0; first < block_size; first += WARP_SIZE)
            run_warp(first, std::min(first + WARP_SIZE, block_size));
    } while (release_block());
}

// kernel<<<grid, block, bytes, stream>>>(arguments) is Launch(grid, block, bytes, stream)(kernel)(arguments).
class Launch {
  public:
    Launch(dim3 grid, dim3 block, std::size_t shared_bytes = 0, int /*stream*/ = 0)
        : grid(grid), block(block), shared_bytes(shared_bytes) {}

    template <class Kernel> auto operator()(Kernel kernel) const {
        return [*this, kernel](auto... arguments) { run([&] { kernel(arguments...); }); };
    }

  private:
    void run(std::function<void()> call) const {
        block_size = block.x * block.y * block.z;
        if (block_size > MOST_THREADS) throw std::runtime_error("a block has more than 1024 threads");
        if (shared_bytes > MOST_SHARED_BYTES) throw std::runtime_error("a block needs too much shared memory");
        kernel_call = call;
        gridDim = grid;
        blockDim = block;
        for (unsigned t = 0; t < block_size; t++)
            threads[t].index = {t % block.x, t / block.x % block.y, t / (block.x * block.y)};
        for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++)
            for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
                for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) run_block(shared_bytes);
    }

    dim3 grid, block;
    std::size_t shared_bytes;
};

} // namespace emulation
