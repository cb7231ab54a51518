// Fibers: functions with a stack of their own, which hand the processor to each other.
// swapcontext would do, but it makes a system call at every switch, and a backward pass switches millions
// of times. This switch is for the System V convention on x86-64.
#pragma once

#include <cstddef>

// Pushes the six registers that a call must preserve, stores the stack pointer in *from, and resumes `to`.
extern "C" void emulation_switch(void **from, void *to);
asm(R"(
    .pushsection .text
    .globl emulation_switch
    .hidden emulation_switch
emulation_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace emulation {

class Fiber {
  public:
    // The next resume() calls `entry`, which must never return.
    void restart(void (*entry)()) {
        // A function expects its stack 8 bytes off a multiple of 16, as a call leaves it.
        void **return_address = reinterpret_cast<void **>(stack + STACK_BYTES) - 2;
        *return_address = reinterpret_cast<void *>(entry);
        own = return_address - SAVED_REGISTERS;
    }

    void resume() { emulation_switch(&caller, own); }
    void suspend() { emulation_switch(&own, caller); }

  private:
    static constexpr int SAVED_REGISTERS = 6;
    // Not a power of two, or the tops of all stacks would compete for the same cache lines.
    static constexpr std::size_t STACK_BYTES = 65536 + 64;

    alignas(16) char stack[STACK_BYTES];
    void *own, *caller;
};

} // namespace emulation
