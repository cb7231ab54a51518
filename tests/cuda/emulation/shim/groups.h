// Cooperative groups: the grid, the block, and some or all lanes of a warp.
#pragma once

#include <bit>

#include "launch.h"

namespace cooperative_groups {

template <class T> using plus = std::plus<T>;

template <class T> struct greater {
    T operator()(T a, T b) const { return std::max(a, b); }
};

struct grid_group {
    uint64_t thread_rank() const {
        const uint64_t block = (uint64_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        return block * emulation::block_size + emulation::running;
    }
};

struct thread_block {
    dim3 group_index() const { return blockIdx; }
    dim3 thread_index() const { return threadIdx; }
    unsigned thread_rank() const { return emulation::running; }
    unsigned size() const { return emulation::block_size; }
    void sync() const { emulation::wait(emulation::State::AtBlockBarrier); }
};

struct lane_group {
    uint32_t lanes = ~0u;

    unsigned thread_rank() const {
        const uint32_t below = (1u << emulation::running % emulation::WARP_SIZE) - 1;
        return std::popcount(lanes & below);
    }
    bool any(bool predicate) const;
};

template <int> using thread_block_tile = lane_group;

inline grid_group this_grid() { return {}; }
inline thread_block this_thread_block() { return {}; }
inline lane_group coalesced_threads() { return {}; } // a barrier finds out which lanes are still there

template <unsigned Size> lane_group tiled_partition(const thread_block &) {
    static_assert(Size == emulation::WARP_SIZE, "only whole warps are emulated");
    return {};
}

// The lanes that give the same label.
inline lane_group labeled_partition(const lane_group &group, int64_t label) {
    using namespace emulation;
    wait(State::AtWarpBarrier, label);
    uint32_t alike = 0;
    for (unsigned lane = 0; lane < WARP_SIZE; lane++) alike |= uint32_t(warp.values[lane] == label) << lane;
    return {alike & group.lanes & warp.present};
}

template <class T, class Operation> T reduce(const lane_group &group, T value, Operation operation) {
    using namespace emulation;
    wait(State::AtWarpBarrier, value);
    const uint32_t lanes = group.lanes & warp.present;
    if (lanes != warp.reduced_lanes) {
        T total = warp.values[std::countr_zero(lanes)];
        for (uint32_t rest = lanes & (lanes - 1); rest; rest &= rest - 1) // drops the lowest bit
            total = operation(total, T(warp.values[std::countr_zero(rest)]));
        warp.reduced_lanes = lanes;
        warp.reduced = total;
    }
    return warp.reduced;
}

inline bool lane_group::any(bool predicate) const { return reduce(*this, int(predicate), greater<int>()); }

} // namespace cooperative_groups
