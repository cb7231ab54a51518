// The sums and sorts of NVIDIA's CUB library that gsplat calls.
#pragma once

#include <numeric>
#include <vector>

#include "launch.h"

namespace cub {

template <class T, int> struct BlockReduce {
    struct TempStorage {};
    explicit BlockReduce(TempStorage &) {}
    T Sum(T value) { return emulation::block_sum(value, emulation::block_size); }

    template <class Operation> T Reduce(T value, Operation operation) { // only the first thread gets the result
        static T values[emulation::MOST_THREADS];
        values[emulation::running] = value;
        emulation::wait(emulation::State::AtBlockBarrier);
        return emulation::running ? value : std::accumulate(values + 1, values + emulation::block_size, value, operation);
    }
};

template <class T, int> struct BlockScan {
    struct TempStorage {};
    explicit BlockScan(TempStorage &) {}
    void ExclusiveSum(T value, T &sum) { sum = emulation::block_sum(value, emulation::running); }
};

template <class T> struct DoubleBuffer {
    T *buffers[2];
    int selector = 0; // the buffer that holds the data
    DoubleBuffer(T *current, T *alternate) : buffers{current, alternate} {}
    T *Current() const { return buffers[selector]; }
};

// Like a radix sort, these are stable and see only the bits from `begin_bit` to `end_bit` of a key.
// A call without scratch memory only asks how much is needed.
struct DeviceSegmentedRadixSort {
    template <class Key, class Value>
    static void SortPairs(void *scratch, std::size_t &scratch_bytes, DoubleBuffer<Key> &keys,
                          DoubleBuffer<Value> &values, int64_t count, int segments, const int64_t *begins,
                          const int64_t *ends, int begin_bit, int end_bit, int /*stream*/) {
        scratch_bytes = 1;
        if (!scratch) return;
        const Key *old_keys = keys.Current();
        const Value *old_values = values.Current();
        auto digits = [&](int64_t i) {
            return uint64_t(old_keys[i]) << (64 - end_bit) >> (64 - end_bit + begin_bit);
        };
        std::vector<int64_t> order(count);
        std::iota(order.begin(), order.end(), 0);
        for (int segment = 0; segment < segments; segment++)
            std::stable_sort(order.begin() + begins[segment], order.begin() + ends[segment],
                             [&](int64_t a, int64_t b) { return digits(a) < digits(b); });
        keys.selector ^= 1;
        values.selector ^= 1;
        for (int64_t i = 0; i < count; i++) {
            keys.Current()[i] = old_keys[order[i]];
            values.Current()[i] = old_values[order[i]];
        }
    }
};

struct DeviceRadixSort {
    template <class Key, class Value>
    static void SortPairs(void *scratch, std::size_t &scratch_bytes, DoubleBuffer<Key> &keys,
                          DoubleBuffer<Value> &values, int64_t count, int begin_bit, int end_bit, int stream) {
        const int64_t begin = 0;
        DeviceSegmentedRadixSort::SortPairs(scratch, scratch_bytes, keys, values, count, 1, &begin, &count,
                                            begin_bit, end_bit, stream);
    }

    template <class Key, class Value>
    static void SortPairs(void *scratch, std::size_t &scratch_bytes, Key *keys_in, Key *keys_out,
                          Value *values_in, Value *values_out, int64_t count, int begin_bit, int end_bit,
                          int stream) {
        DoubleBuffer<Key> keys(keys_in, keys_out);
        DoubleBuffer<Value> values(values_in, values_out);
        SortPairs(scratch, scratch_bytes, keys, values, count, begin_bit, end_bit, stream);
    }
};

} // namespace cub
